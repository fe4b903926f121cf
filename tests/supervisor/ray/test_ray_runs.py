import contextlib
import json
import os
import signal
import subprocess
import sys
from collections import Counter

import psutil
import pytest
from helpers import wait_until
from ray_network import HEAD, kill, loopback_only

from gpubench.storage.runfile import read_run
from gpubench.wording.completeness_text import describe_missing

QUICK = ("--samples", 3, "-o", "run.jsonl")
# Each set-up signs in, and then waits for as long as the file `hold` is there.
HELD = """
import os, pathlib, time, gpubench

FOLDER = pathlib.Path({folder!r})

@gpubench.benchmark(n=range(6))
def job(n):
    (FOLDER / f"at-{{os.environ.get('NODE')}}-{{n}}").touch()
    while (FOLDER / "hold").exists() and n >= 2:
        time.sleep(0.05)
    return {{"x": lambda: n, "y": lambda: n}}
"""


@pytest.fixture
def network():
    with loopback_only() as network:
        yield network


def inside(network, *launcher):
    return {"launcher": [*network.launcher, *launcher], "env": network.variables}


@contextlib.contextmanager
def held_run(project, network, *options, launcher=()):
    project.write("bench.py", HELD.format(folder=str(project.root)))
    project.write("hold", "")
    with project.start(
        "run", "bench.py", *QUICK, *options, start_new_session=True, **inside(network, *launcher)
    ) as run:
        try:
            yield run
        finally:
            run.kill()


def wait_for_points(project, run, pattern):
    wait_until(lambda: list(project.root.glob(pattern)) or run.poll() is not None)
    assert run.poll() is None, run.stderr.read()


def whole_node(node):
    return [node, *node.children(recursive=True)]


def leftovers(network):
    return [*network.processes(), *network.folder.glob("gpubench-*")]


@pytest.mark.parametrize(
    ("options", "status", "said"),
    [
        (["local", "--pdb"], 2, "--pdb needs a worker in this terminal"),
        (["auto", "--device", "0,1"], 2, "Ray chooses the cards"),
        (["nonsense"], 2, "write local, auto, HOST:PORT"),
        (["127.0.0.1:9"], 1, "no Ray answers at 127.0.0.1:9: Connection refused"),
        (["local", "--device", "all"], 1, "CUDA sees no NVIDIA GPU"),
    ],
)
def test_what_is_not_there_is_refused(project, network, options, status, said):
    project.write("bench.py", HELD.format(folder=str(project.root)))
    done = project.gpubench("run", "bench.py", "--ray", *options, **inside(network, "env", "CUDA_VISIBLE_DEVICES="))
    assert done.returncode == status
    assert said in done.stderr
    assert not leftovers(network)


def test_a_missing_extra_is_named(project, monkeypatch):
    from gpubench.errors import UsageError
    from gpubench.records.settings import Settings
    from gpubench.supervisor.run import Supervisor

    monkeypatch.setitem(sys.modules, "ray", None)
    supervisor = Supervisor(Settings(paths=[str(project.write("bench.py", ""))], ray="local"))
    supervisor.prepare([])
    with pytest.raises(UsageError, match=r"gpubench\[ray\].*pip install '\.\[ray\]'"):
        supervisor.pool()


def test_a_private_ray_reports_a_crash_once_and_renews_its_workers(project, network):
    project.write("random.py", "raise SystemExit('the standard module was meant')")
    project.write(
        "suite/bench.py",
        """
        import os, gpubench

        @gpubench.benchmark(n=[1, 2])
        def job(n):
            print("set up", n, "in", os.getpid(), "threads", os.environ.get("OMP_NUM_THREADS"))
            return {"good": lambda: n, **({"bad": os.abort} if n == 2 else {})}
        """,
    )
    torchless = "import sys; sys.path.pop(0); sys.modules['torch'] = None; from gpubench.cli.main import main; main()"
    options = [
        "suite/bench.py",
        "--ray",
        "local",
        "--device",
        "cpu",
        "--repeat",
        "2",
        "--samples",
        "3",
        "--format",
        "json",
    ]
    done = subprocess.run(
        [*network.launcher, sys.executable, "-c", torchless, "run", *options],
        cwd=project.root,
        env={**os.environ, **network.variables, "RAY_ADDRESS": "127.0.0.1:9"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stderr
    rows = json.loads(done.stdout)["results"]
    once = [(1, "good", "ok"), (2, "bad", "crashed"), (2, "good", "ok")]
    assert sorted((row["params"]["n"], row["provider"], row["status"]) for row in rows) == sorted(once * 2)
    assert {row["device"].partition("/")[2] for row in rows} == {"cpu"}
    firsts = [line for line in done.stderr.splitlines() if line.startswith("set up 1")]
    assert len(set(firsts)) == 2
    assert firsts[0].endswith(f"threads {os.environ.get('OMP_NUM_THREADS')}")
    assert not leftovers(network)
    assert network.attempts_to_leave() == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_private_ray_is_closed_to_others_and_ends_with_the_command(project, network, number):
    with held_run(project, network, "--ray", "local", "--device", "cpu") as run:
        wait_for_points(project, run, "at-*-2")
        assert network.listening()
        assert network.listening() <= {"127.0.0.1", "[::1]", "[::ffff:127.0.0.1]"}
        assert not [process for process in network.processes() if "dashboard.py" in " ".join(process.cmdline()[:3])]
        wait_until(lambda: len(read_run(project.root / "run.jsonl").run.results) == 4)
        os.killpg(run.pid, number)
        assert run.wait(120) == (-number if number == signal.SIGKILL else 128 + number)
        wait_until(lambda: not leftovers(network), 60 if number == signal.SIGKILL else 5)


def test_a_lost_node_costs_only_a_retry(project, network):
    head, other = network.start_node(), network.start_node()
    with held_run(project, network, "--ray", HEAD, "--device", "cpu") as run:
        for node in (0, 1):
            wait_for_points(project, run, f"at-{node}-[2-5]")
        (interrupted,) = (path.name[-1] for path in project.root.glob("at-1-[2-5]"))
        kill(whole_node(other))
        (project.root / "hold").unlink()
        _, stderr = run.communicate(timeout=200)
    assert run.returncode == 0, stderr
    assert "was lost. Its point is run again." in stderr, stderr
    stored = read_run(project.root / "run.jsonl").run
    held = Counter((row.params["n"], row.provider, row.status) for row in stored.results)
    assert held == Counter((n, name, "ok") for n in range(6) for name in "xy")
    assert describe_missing(stored) is None
    assert (project.root / f"at-0-{interrupted}").exists()
    assert len({device.id for device in stored.environment.devices}) == 2  # though they share a host name
    assert head.poll() is None


def test_the_project_reaches_a_node_that_cannot_see_it_and_losing_that_node_ends_the_run(project, network):
    hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(project.root)]
    network.start_node("--num-cpus=0")
    node = network.start_node(launcher=hidden)
    project.write("repo/.git/HEAD", "")
    project.write("repo/.gitignore", "*.txt\nsibling.py\n")
    project.write("repo/src/library/__init__.py", "SIZE = 5")
    project.write("repo/suite/sibling.py", "SIZE = int(open('size.txt').read())")
    project.write("repo/size.txt", "7")
    project.write("points.csv", "n\n10\n20\n")
    project.write(
        "repo/suite/bench.py",
        f"""
        import os, signal, gpubench, library, sibling

        assert not os.path.exists({str(project.root / "points.csv")!r})

        @gpubench.benchmark(n=[1])
        def job(n):
            if n == 20:
                os.kill(os.getppid(), signal.SIGKILL)
            return gpubench.Case(lambda: n, flops=n * sibling.SIZE * library.SIZE)
        """,
    )
    options = inside(network, "env", "-C", "repo", "PYTHONPATH=src")
    command = ("run", "suite", "--ray", HEAD, "--samples", 3, "--format", "json")
    done = project.gpubench(*command, "--points", "../points.csv", **options)
    assert done.returncode == 1, done.stderr
    assert done.stdout, done.stderr
    good, fatal = json.loads(done.stdout)["results"]
    assert (good["flops"], fatal["status"]) == (350, "crashed")
    assert "3 times" in fatal["message"]

    done = project.gpubench(*command, "--device", "all", **options)
    assert done.returncode == 1
    assert "has no GPU" in done.stderr

    signals = network.folder / "signals"
    signals.mkdir()
    project.write("held/bench.py", HELD.format(folder=str(signals)))
    (signals / "hold").touch()
    with project.start("run", "held", "--ray", HEAD, *QUICK, **inside(network)) as run:
        wait_until(lambda: (signals / "at-1-2").exists() or run.poll() is not None)
        kill(whole_node(node))
        _, stderr = run.communicate(timeout=200)
    assert run.returncode == 1, stderr
    assert "no working node with a CPU left" in stderr, stderr
    assert len(read_run(project.root / "run.jsonl").run.results) == 4


@pytest.mark.gpu
@pytest.mark.simulator
@pytest.mark.parametrize("killed", [False, True])
def test_each_card_gets_a_worker_and_a_lock_that_is_undone(project, network, simulator, killed):
    cards = simulator("--count", "2", "--state", str(project.root / "state"))

    def state():
        return json.loads(subprocess.check_output([*cards, "nvidia-smi", "--simgpu-state"]))

    def locked():
        return subprocess.check_output(
            [*cards, "nvidia-smi", "--query-gpu=clocks.sm", "--format=csv"], text=True
        ).count("1200")

    before = state()
    with held_run(project, network, "--ray", "local", "--each", "--lock-clocks", 1200, launcher=cards) as run:
        wait_for_points(project, run, "at-*-2")
        assert locked() == 2
        if killed:
            (driver,) = (
                child for child in psutil.Process(run.pid).children() if "ray.driver" in " ".join(child.cmdline())
            )
            kill([driver])
        else:
            (project.root / "hold").unlink()
        _, stderr = run.communicate(timeout=200)
    wait_until(lambda: not leftovers(network), 60)
    assert run.returncode == killed, stderr
    assert locked() == 0, stderr
    assert state() == before, stderr
    stored = read_run(project.root / "run.jsonl").run
    devices = stored.environment.devices
    assert [(device.id.partition("/")[2], device.locked_mhz) for device in devices] == [
        ("cuda:0", 1200),
        ("cuda:1", 1200),
    ]
    assert devices[0].uuid != devices[1].uuid
    if not killed:
        assert Counter(row.device for row in stored.results) == {device.id: 12 for device in devices}


@pytest.mark.gpu
@pytest.mark.simulator
def test_unlike_nodes_keep_their_own_roofs_and_a_lost_card_costs_only_a_retry(project, network, simulator):
    # Stands in for another installation on the second node.
    project.write("older/sitecustomize.py", "import gpubench; gpubench.__version__ = '0.0.1'")
    older = f"PYTHONPATH={project.root / 'older'}"
    network.start_node("--num-gpus=1", launcher=simulator("--gpu", "h100"))
    other = network.start_node("--num-gpus=1", launcher=[*simulator("--gpu", "t4"), "env", older])
    with held_run(project, network, "--ray", HEAD, launcher=("env", "CUDA_VISIBLE_DEVICES=")) as run:
        for node in (0, 1):
            wait_for_points(project, run, f"at-{node}-[2-5]")
        kill(whole_node(other))
        (project.root / "hold").unlink()
        _, stderr = run.communicate(timeout=200)
    assert run.returncode == 0, stderr
    assert "was lost" in stderr, stderr
    assert "0.0.1" in stderr, stderr
    stored = read_run(project.root / "run.jsonl").run
    assert sorted((row.params["n"], row.provider) for row in stored.results) == [(n, p) for n in range(6) for p in "xy"]
    assert len({(device.id, device.peaks.dram_bytes_per_s) for device in stored.environment.devices}) == 2
    assert len({device.name for device in stored.environment.devices}) == 2


@pytest.mark.gpu
@pytest.mark.simulator
def test_each_worker_takes_its_own_card_where_ray_hides_none(project, network, simulator):
    project.write("bench.py", HELD.format(folder=str(project.root)))
    cards = [*simulator("--count", "3"), "env", "CUDA_VISIBLE_DEVICES=2,1"]
    network.start_node("--num-gpus=2", launcher=[*cards, "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES=1"])
    done = project.gpubench("run", "bench.py", *QUICK, "--ray", HEAD, "--each", "-p", "n=0", **inside(network))
    assert done.returncode == 0, done.stderr
    uuids = subprocess.check_output([*cards, "nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], text=True)
    devices = read_run(project.root / "run.jsonl").run.environment.devices
    assert [device.uuid for device in devices] == uuids.split()[1:]


@pytest.mark.gpu
@pytest.mark.simulator
def test_two_workers_on_one_card_are_refused(project, network, simulator):
    project.write("bench.py", HELD.format(folder=str(project.root)))
    for _ in range(2):
        network.start_node("--num-gpus=1", launcher=simulator("--state", str(project.root / "state")))
    done = project.gpubench("run", "bench.py", *QUICK, "--ray", HEAD, "--each", **inside(network))
    assert done.returncode == 1, done.stderr
    assert "are one card" in " ".join(done.stderr.split()), done.stderr


@pytest.mark.gpu
@pytest.mark.simulator
def test_a_private_ray_uses_only_the_gpus_that_device_names(project, network, simulator):
    project.write("bench.py", HELD.format(folder=str(project.root)))
    gpus = [*simulator("--count", "3"), "env", "CUDA_VISIBLE_DEVICES=2,1"]
    options = ("--ray", "local", "--device", "1", "--each", "-p", "n=0")
    done = project.gpubench("run", "bench.py", *QUICK, *options, **inside(network, *gpus))
    assert done.returncode == 0, done.stderr
    uuids = subprocess.check_output([*gpus, "nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], text=True)
    (device,) = read_run(project.root / "run.jsonl").run.environment.devices
    assert device.uuid == uuids.split()[1]
