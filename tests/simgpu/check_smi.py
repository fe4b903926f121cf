"""Checks the simulated NVML library and nvidia-smi: ./run --count 2 -- python check_smi.py

The checks run in child processes, each with a card, options and a state folder of its own.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

if not os.environ.get("SIMGPU_STATE"):
    sys.exit("check_smi.py changes clocks, so it runs only on the simulator: start it through simgpu/run")

import pynvml as nv

# name, capability, architecture, cores, bus bits, base MHz, top SM MHz, memory clocks
CARDS = {
    "h100": ("NVIDIA H100 80GB HBM3", (9, 0), 9, 16896, 5120, 1590, 1980, [2619, 1593]),
    "a100": ("NVIDIA A100-SXM4-40GB", (8, 0), 7, 6912, 5120, 1095, 1410, [1215]),
    "rtx4090": ("NVIDIA GeForce RTX 4090", (8, 9), 8, 16384, 384, 2235, 3105, [10501, 10251, 5001, 810, 405]),
    "t4": ("Tesla T4", (7, 5), 6, 2560, 256, 585, 1590, [5001, 405]),
}
MIB = 1 << 20
SM, MEM = nv.NVML_CLOCK_SM, nv.NVML_CLOCK_MEM


def smi(*arguments, code=0):
    done = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True, timeout=10)
    assert done.returncode == code, (arguments, done)
    return done.stdout


def query(fields, gpu="0"):
    return smi("-i", gpu, f"--query-gpu={fields}", "--format=csv,noheader,nounits").strip().split(", ")


def state(key):
    return [board[key] for board in json.loads(smi("--simgpu-state"))]


def changes():
    return Path(os.environ["SIMGPU_STATE"], "changes.log").read_text().splitlines()


def error(function, *arguments):
    try:
        function(*arguments)
    except nv.NVMLError as failure:
        return failure.value
    return nv.NVML_SUCCESS


def start():
    """Returns both handles, once sure that nvidia-smi and NVML are the simulator's."""
    uuids = state("uuid")
    nv.nvmlInit()
    gpus = [nv.nvmlDeviceGetHandleByIndex(i) for i in range(nv.nvmlDeviceGetCount())]
    assert [nv.nvmlDeviceGetUUID(gpu) for gpu in gpus] == uuids and len(set(uuids)) == 2
    return gpus


def check_identity(card, gpu):
    name, capability, architecture, cores, bus_bits, *_ = CARDS[card]
    uuid, bus = nv.nvmlDeviceGetUUID(gpu), nv.nvmlDeviceGetPciInfo(gpu).busId
    assert nv.nvmlDeviceGetName(gpu) == name
    assert nv.nvmlDeviceGetCudaComputeCapability(gpu) == capability
    assert nv.nvmlDeviceGetArchitecture(gpu) == architecture
    assert nv.nvmlDeviceGetNumGpuCores(gpu) == cores
    assert nv.nvmlDeviceGetMemoryBusWidth(gpu) == bus_bits
    assert nv.nvmlDeviceGetIndex(nv.nvmlDeviceGetHandleByUUID(uuid)) == nv.nvmlDeviceGetMinorNumber(gpu) == 1
    assert nv.nvmlDeviceGetIndex(nv.nvmlDeviceGetHandleByPciBusId(bus[4:].lower())) == 1
    assert error(nv.nvmlDeviceGetHandleByIndex, 2) == nv.NVML_ERROR_INVALID_ARGUMENT
    assert error(nv.nvmlDeviceGetHandleByUUID, uuid[4:]) == nv.NVML_ERROR_NOT_FOUND
    assert error(nv.nvmlDeviceGetName, None) == nv.NVML_ERROR_INVALID_ARGUMENT
    assert nv.nvmlErrorString(nv.NVML_ERROR_NO_PERMISSION) == "Insufficient Permissions"
    assert nv.nvmlSystemGetNVMLVersion().endswith(nv.nvmlSystemGetDriverVersion())
    assert nv.nvmlSystemGetCudaDriverVersion() == nv.nvmlSystemGetCudaDriverVersion_v2() == 13000
    assert nv.nvmlDeviceGetCurrPcieLinkGeneration(gpu) >= 3 and nv.nvmlDeviceGetMaxPcieLinkWidth(gpu) == 16
    assert nv.nvmlDeviceGetComputeMode(gpu) == nv.NVML_COMPUTEMODE_DEFAULT
    assert nv.nvmlDeviceGetCurrentEccMode(gpu) == (card != "rtx4090")
    if card in ("h100", "a100"):
        assert nv.nvmlDeviceGetMigMode(gpu) == [0, 0] and query("mig.mode.current") == ["Disabled"]
    else:
        assert error(nv.nvmlDeviceGetMigMode, gpu) == nv.NVML_ERROR_NOT_SUPPORTED
        assert query("mig.mode.current") == ["[N/A]"]

    assert smi("-L").splitlines()[1] == f"GPU 1: {name} (UUID: {uuid})"
    assert query("index", uuid) == query("index", bus) == ["1"]
    assert smi(f"--id={uuid},0", "--query-gpu=index", "--format=csv,noheader").split() == ["1", "0"]
    assert smi("-i", "2", "-L", code=6) == "No devices were found\n"
    summary = smi()
    assert summary.count(name) == 2 and "No running processes found" in summary
    assert {len(line) for line in summary.splitlines()[1:] if line} == {91}


def check_readings(card, gpu):
    *_, base, top, memory_clocks = CARDS[card]
    steps = nv.nvmlDeviceGetSupportedGraphicsClocks(gpu, memory_clocks[0])
    assert nv.nvmlDeviceGetSupportedMemoryClocks(gpu) == memory_clocks
    assert steps == list(range(top, steps[-1] - 1, -15)) and base in steps
    assert error(nv.nvmlDeviceGetSupportedGraphicsClocks, gpu, 1) == nv.NVML_ERROR_NOT_FOUND
    assert nv.nvmlDeviceGetMinMaxClockOfPState(gpu, SM, nv.NVML_PSTATE_0) == (steps[-1], top)
    assert [nv.nvmlDeviceGetMaxClockInfo(gpu, kind) for kind in (SM, MEM)] == [top, memory_clocks[0]]
    assert nv.nvmlDeviceGetClockInfo(gpu, SM) == nv.nvmlDeviceGetClock(gpu, SM, nv.NVML_CLOCK_ID_CURRENT) == steps[-1]
    at_rest = (0, memory_clocks[0]) if card in ("h100", "a100") else (8, 405)
    assert (nv.nvmlDeviceGetPerformanceState(gpu), nv.nvmlDeviceGetClockInfo(gpu, MEM)) == at_rest
    for getter in (
        nv.nvmlDeviceGetApplicationsClock,
        nv.nvmlDeviceGetDefaultApplicationsClock,
        nv.nvmlDeviceGetMaxCustomerBoostClock,
    ):
        if card == "rtx4090":
            assert error(getter, gpu, SM) == nv.NVML_ERROR_NOT_SUPPORTED
        else:
            assert getter(gpu, SM) in (base, top)
    assert nv.nvmlDeviceGetCurrentClocksEventReasons(gpu) == nv.nvmlDeviceGetCurrentClocksThrottleReasons(gpu) == 1
    assert nv.nvmlDeviceGetSupportedClocksEventReasons(gpu) == 0x1FF

    least, most = nv.nvmlDeviceGetPowerManagementLimitConstraints(gpu)
    assert 0 < nv.nvmlDeviceGetPowerUsage(gpu) < least < most == nv.nvmlDeviceGetEnforcedPowerLimit(gpu)
    assert most == nv.nvmlDeviceGetPowerManagementLimit(gpu) == nv.nvmlDeviceGetPowerManagementDefaultLimit(gpu)
    celsius = nv.nvmlDeviceGetTemperatureV(gpu, nv.NVML_TEMPERATURE_GPU)
    assert celsius == nv.nvmlDeviceGetTemperature(gpu, nv.NVML_TEMPERATURE_GPU)
    assert 20 < celsius < nv.nvmlDeviceGetTemperatureThreshold(gpu, nv.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN)
    assert nv.nvmlDeviceGetUtilizationRates(gpu).gpu == 0
    assert nv.nvmlDeviceGetComputeRunningProcesses(gpu) == nv.nvmlDeviceGetGraphicsRunningProcesses(gpu) == []
    old, new = nv.nvmlDeviceGetMemoryInfo(gpu), nv.nvmlDeviceGetMemoryInfo(gpu, nv.nvmlMemory_v2)
    assert new.used == 0 < new.reserved == old.used == old.total - old.free and new.free == old.free

    assert query("clocks.max.sm,memory.total") == [str(top), str(new.total // MIB)]
    pairs = smi("-i", "0", "--query-supported-clocks=mem,gr", "--format=csv,noheader,nounits").splitlines()
    assert pairs == [f"{m}, {g}" for m in memory_clocks for g in nv.nvmlDeviceGetSupportedGraphicsClocks(gpu, m)]
    assert smi("base-clocks", "-i", "0") == f"GPU 0:\n    Graphics: {base}MHz\n"
    assert f": {top} MHz" in smi("-q", "-d", "CLOCK")


def check_memory_lock(card, gpu):
    said = smi("-i", "1", "-lmc", "5000,5000")
    if card in ("a100", "rtx4090"):
        snapped = 1215 if card == "a100" else 5001
        assert said.startswith('Memory clocks set to "(memClkMin 5000, memClkMax 5000)"')
        assert state("locked_memory_mhz") == [None, snapped] and nv.nvmlDeviceGetClockInfo(gpu, MEM) == snapped
        nv.nvmlDeviceResetMemoryLockedClocks(gpu)
        nv.nvmlDeviceSetMemoryLockedClocks(gpu, snapped, snapped)
        assert smi("-rmc") == "All done.\n"
    else:
        assert ("-deferred instead" if card == "h100" else "Treating as warning") in said and "set to" not in said
        smi("-lmc", "5000", "-eow", code=3)
        assert error(nv.nvmlDeviceSetMemoryLockedClocks, gpu, 5001, 5001) == nv.NVML_ERROR_NOT_SUPPORTED
    assert state("locked_memory_mhz") == [None, None]


def case_card():
    card, gpu = os.environ["SIMGPU_GPU"], start()[1]
    check_identity(card, gpu)
    check_readings(card, gpu)
    check_memory_lock(card, gpu)
    nv.nvmlShutdown()
    assert error(nv.nvmlDeviceGetCount) == nv.NVML_ERROR_UNINITIALIZED


def case_csv():
    start()
    fields = "--query-gpu=clocks.sm,power.limit,clocks_throttle_reasons.active,fan.speed"
    assert smi("-i", "0", fields, "--format=csv").splitlines() == [
        "clocks.current.sm [MHz], power.limit [W], clocks_event_reasons.active, fan.speed [%]",
        "345 MHz, 700.00 W, 0x0000000000000001, [N/A]",
    ]
    assert smi("--query-gpu=name,x", "--format=csv", code=2).strip() == 'Field "x" is not a valid field to query.'
    for arguments in (["--query-gpu=name"], ["--nonsense"], ["-i"], ["-L", "-rgc"], ["-lms", "0"]):
        smi(*arguments, code=2)
    command = ["nvidia-smi", "-i", "1", "--query-gpu=index", "--format=csv", "-lms", "5"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sampler:
        lines = [sampler.stdout.readline() for _ in range(3)]
        sampler.terminate()
    assert lines == ["index\n", "1\n", "1\n"]


def case_locks():
    first, second = start()
    bus = nv.nvmlDeviceGetPciInfo(second).busId
    said = smi("-i", "1", "-lgc", "1400").splitlines()
    assert said[0] == f'GPU clocks set to "(gpuClkMin 1400, gpuClkMax 1400)" for GPU {bus}'
    assert said[2].startswith("Warning: persistence mode is disabled") and said[3] == "All done."
    assert state("locked_sm_mhz") == [None, [1395, 1395]]
    assert (nv.nvmlDeviceGetClockInfo(second, SM), nv.nvmlDeviceGetMaxClockInfo(second, SM)) == (1395, 1980)
    assert nv.nvmlDeviceGetCurrentClocksEventReasons(second) == nv.nvmlClocksEventReasonGpuIdle
    nv.nvmlDeviceSetGpuLockedClocks(first, nv.NVML_CLOCK_LIMIT_ID_TDP, nv.NVML_CLOCK_LIMIT_ID_TDP)
    assert query("clocks.sm") == ["1590"]
    nv.nvmlDeviceResetGpuLockedClocks(second)
    assert "is not supported" in smi("-i", "0", "-lgc", "9,1", code=2)
    smi("-i", "0", "-lgc", "tdp,1500", code=2)
    smi("-i", "0", "-lgc", "fast", code=2)
    smi("-i", "0", "-lmcd", "1593", code=255)
    assert state("locked_sm_mhz") == [[1590, 1590], None]
    assert smi("-rgc") == "All done.\n" and state("locked_sm_mhz") == [None, None]
    assert smi("-i", "1", "-pm", "1").startswith("Enabled") and state("persistence") == [False, True]
    assert nv.nvmlDeviceGetPersistenceMode(second) == 1
    nv.nvmlDeviceSetPersistenceMode(second, 0)
    assert changes() == [
        "gpu=1 lock-sm 1400,1400 ok",
        "gpu=0 lock-sm tdp,tdp ok",
        "gpu=1 reset-sm ok",
        "gpu=0 lock-sm 9,1 invalid",
        "gpu=0 lock-sm tdp,1500 invalid",
        "gpu=0 lock-sm fast invalid",
        "gpu=0 -lmcd 1593 not-modelled",
        "gpu=0 reset-sm ok",
        "gpu=1 reset-sm ok",
        "gpu=1 persistence 1 ok",
        "gpu=1 persistence 0 ok",
    ]


def case_no_permission():
    gpu = start()[0]
    for arguments in (["-lgc", "900"], ["-rgc"]):
        assert smi(*arguments, code=4).splitlines() == [
            "The current user does not have permission to change clocks for GPU 00000000:1B:00.0.",
            "Terminating early due to previous errors.",
        ]
    assert "Insufficient Permissions" in smi("-pm", "1", code=4)
    assert error(nv.nvmlDeviceSetGpuLockedClocks, gpu, 900, 900) == nv.NVML_ERROR_NO_PERMISSION
    assert error(nv.nvmlDeviceSetPersistenceMode, gpu, 1) == nv.NVML_ERROR_NO_PERMISSION
    assert "Treating as warning" in smi("-i", "0", "-lmc", "5001")
    assert state("locked_sm_mhz") == [None, None] and state("persistence") == [False, False]
    assert [line.split()[-1] for line in changes()] == 5 * ["no-permission"] + ["not-supported"]


def case_busy():
    gpu = start()[0]
    (other,) = nv.nvmlDeviceGetComputeRunningProcesses(gpu)
    assert other.usedGpuMemory == nv.nvmlDeviceGetMemoryInfo(gpu, nv.nvmlMemory_v2).used == 2048 * MIB
    assert nv.nvmlDeviceGetUtilizationRates(gpu).gpu == 60 and nv.nvmlDeviceGetCurrentClocksEventReasons(gpu) == 0
    assert smi("-i", "0", "--query-compute-apps=pid,name,used_memory", "--format=csv").splitlines() == [
        "pid, process_name, used_gpu_memory [MiB]",
        f"{other.pid}, [Not Found], 2048 MiB",
    ]
    assert str(other.pid) in smi()
    began, energy = time.monotonic(), nv.nvmlDeviceGetTotalEnergyConsumption(gpu)
    time.sleep(0.3)
    milliwatts = (nv.nvmlDeviceGetTotalEnergyConsumption(gpu) - energy) / (time.monotonic() - began)
    assert 0.7 < milliwatts / nv.nvmlDeviceGetPowerUsage(gpu) < 1.01


def case_triton():
    from triton.testing import nvsmi, set_gpu_clock

    start()
    assert nvsmi(["clocks.current.sm", "clocks.max.memory"]) == [210, 1215]
    with set_gpu_clock(1350, 1215):
        assert state("locked_sm_mhz") == [[1350, 1350], None]
    assert state("locked_sm_mhz") == state("locked_memory_mhz") == [None, None]


def run(case, card, **options):
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ("SIMGPU_NO_PERMISSION", "SIMGPU_BUSY", "SIMGPU_THROTTLE_AFTER", "SIMGPU_QUIRKS")
    }
    with tempfile.TemporaryDirectory() as folder:
        environment.update(SIMGPU_STATE=folder, SIMGPU_GPU=card, SIMGPU_COUNT="2", **options)
        subprocess.run([sys.executable, __file__, case.__name__], env=environment, check=True)
    print("ok", case.__name__, card)


if __name__ == "__main__":
    if sys.argv[1:]:
        globals()[sys.argv[1]]()
    else:
        for key in CARDS:
            run(case_card, key, CUDA_VISIBLE_DEVICES="1")  # which NVML must ignore
        run(case_csv, "h100")
        run(case_locks, "h100")
        run(case_no_permission, "t4", SIMGPU_NO_PERMISSION="1")
        run(case_busy, "h100", SIMGPU_BUSY="1")
        run(case_triton, "a100")
