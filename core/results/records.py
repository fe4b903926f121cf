"""The plain data of a run. Field names are the stored format: add fields with defaults, and never rename one."""

from typing import Any, Literal

from msgspec import Struct, field, json

from ..inputs.context import Origin
from .kernel_facts import KernelFacts

FORMAT_VERSION = 1
DEFAULT_BUDGET_S = 1.0

Status = Literal["ok", "skipped", "wrong", "error", "crashed", "timeout"]
FAILED: tuple[Status, ...] = ("wrong", "error", "crashed", "timeout")
POWER_CAP = "power cap"  # the one throttle reason that a healthy card gives
Params = dict[str, Any]


class Peaks(Struct, kw_only=True):
    """A device's limits, with what they assume. A limit that is unknown is null or left out."""

    name: str
    clock_mhz: float | None = None  # what the tensor-core peaks assume
    vector_clock_mhz: float | None = None
    clock_source: str | None = None  # such as "datasheet boost clock" or "locked"
    source: str = ""  # where the figures come from, in a few words
    sm_count: int | None = None
    l2_bytes: int | None = None
    dram_bytes_per_s: float | None = None
    tensor_flops_per_s: dict[str, float] = {}
    vector_flops_per_s: dict[str, float] = {}
    notes: list[str] = []


class Device(Struct, kw_only=True):
    id: str  # "cpu" or "cuda:0", as results name it; where several machines took part, "node/cuda:0"
    name: str
    uuid: str | None = None
    cache_bytes: int | None = None  # a GPU's L2, or the CPU's last level
    threads: int | None = None
    sm_clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    locked_mhz: float | None = None
    peaks: Peaks | None = None


class Environment(Struct, kw_only=True):
    started: str = ""
    host: str = ""
    directory: str = ""  # what the settings' paths are relative to
    platform: str = ""
    versions: dict[str, str] = {}
    triton_fingerprint: str | None = None
    flags: dict[str, Any] = {}  # PyTorch's precision and attention switches, before any user's code ran
    devices: list[Device] = []


class Settings(Struct, kw_only=True):
    """What was asked for. Null and empty values leave the choice to the case, and then to the device."""

    paths: list[str] = []
    script_args: list[str] = []
    keywords: list[str] = []
    params: dict[str, list[str]] = {}
    providers: list[str] = []
    device: str | None = None
    timers: list[str] = []
    cache: str | None = None
    ci: float = 1.0
    budget_s: float | None = None  # DEFAULT_BUDGET_S, or what a script gives `do_bench`
    warmup_s: float | None = None  # at least
    samples: int | None = None
    timeout_s: float = 300.0
    lock_clocks: str | None = None
    baseline: str | None = None
    mode: Literal["time", "check", "once", "set-up"] = "time"  # how far each provider is taken
    no_check: bool = False
    sustained_s: float | None = None
    breakdown: bool = False
    trace: bool = False
    estimate_work: bool = False
    inputs: str | None = None
    points_file: str | None = None
    repeat: int = 1
    each: bool = False
    split: str | None = None  # "I/N"
    ray: str | None = None


class Header(Struct, kw_only=True):
    version: int = FORMAT_VERSION
    environment: Environment = field(default_factory=Environment)
    settings: Settings = field(default_factory=Settings)
    points: int | None = None  # how many were planned, which tells a finished run from one that was cut short


class Caveat(Struct):
    code: str
    message: str


class Roofline(Struct, kw_only=True):
    compute: float | None = None
    memory: float | None = None
    bound: Literal["compute", "memory"] | None = None
    peak_flops_per_s: float | None = None
    peak_bytes_per_s: float | None = None
    unit: Literal["tensor", "vector"] | None = None
    clock_mhz: float | None = None  # the SM clock that the compute peak assumes
    in_cache: bool = False  # warm and small enough to stay in the cache, so DRAM sets no limit


class Speedup(Struct, kw_only=True):
    baseline: str
    ratio: float  # the baseline's time over this one's
    ci: tuple[float, float] | None
    verdict: Literal["baseline", "faster", "slower", "same", "inconclusive"]


class CardState(Struct, kw_only=True):
    sm_clock_mhz: float | None = None  # the median of the readings under load
    sm_clock_range_mhz: tuple[float, float] | None = None
    memory_clock_mhz: float | None = None
    throttle_reasons: list[str] = []
    power_w: float | None = None
    temperature_c: float | None = None
    other_processes: int | None = None  # that have a context on the card, working or not
    busy: bool | None = None  # another program showed signs of work


class Sustained(Struct, kw_only=True):
    seconds: float
    time_s: float
    watts: float | None = None
    joules: float | None = None  # per call
    card: CardState | None = None


class KernelShare(Struct):
    name: str
    count: float  # launches per call
    time_s: float  # per call
    share: float


class Activity(Struct):
    """A kernel, copy or fill."""

    name: str
    stream: int
    start_s: float  # after the call's first activity began
    duration_s: float


class ScriptValue(Struct, kw_only=True):
    """What a triton.testing script made of the time."""

    value: float | str | None
    low: float | None = None
    high: float | None = None
    label: str = ""


class Result(Struct, kw_only=True):
    file: str
    benchmark: str
    params: Params
    provider: str
    status: Status
    message: str | None = None
    device: str
    timer: str
    cache: str
    repeat: int = 0
    median_s: float | None = None
    ci_s: tuple[float, float] | None = None
    host_s: float | None = None
    floor_s: float | None = None
    tick_s: float | None = None  # the smallest step of a sample
    calls_per_sample: int | None = None
    flops: float | None = None
    bytes: float | None = None
    work_source: str | None = None
    work_note: str | None = None  # why there is no count
    precision: str | None = None
    roofline: Roofline = field(default_factory=Roofline)
    speedup: Speedup | None = None  # worked out for each view, since the baseline is the reader's choice
    headroom: str | None = None  # what bounds it, in a line; worked out for each view too
    disagreement: str | None = None  # between timers; worked out for each view too
    warnings: list[Caveat] = []
    checked_against: str | None = None  # "the reference", or a provider's name
    flags: dict[str, Any] = {}  # those that differ from the environment's
    card: CardState | None = None
    host_load: float | None = None
    peak_memory_bytes: int | None = None
    sustained: Sustained | None = None
    script: ScriptValue | None = None
    kernels: list[KernelShare] | None = None
    triton: list[KernelFacts] = []
    inputs: list[Origin] = []
    weight: float | None = None  # how often a captured model made this call
    rounds_s: list[float] | None = None  # under --against, the median of each turn
    timeline: list[Activity] | None = None
    # Results arrive out of order, and a reader must be able to tell that a point is whole.
    point_index: int = 0
    provider_index: int = 0
    point_results: int = 1
    samples_s: list[float] = []

    def __rich_repr__(self) -> Any:
        return ((name, getattr(self, name)) for name in self.__struct_fields__ if name != "samples_s")

    def __repr__(self) -> str:
        return f"Result({', '.join(f'{name}={value!r}' for name, value in self.__rich_repr__())})"

    @property
    def point_key(self) -> str:
        return point_key(self.file, self.benchmark, self.params)

    @property
    def flops_per_s(self) -> float | None:
        return self._rate(self.flops)

    @property
    def bytes_per_s(self) -> float | None:
        return self._rate(self.bytes)

    def _rate(self, work: float | None) -> float | None:
        return work / self.median_s if work and self.median_s and self.median_s > 0 else None


class Run(Header, kw_only=True):
    results: list[Result] = []


def is_cpu(device: str) -> bool:
    return device.rpartition("/")[2] == "cpu"


def point_key(file: str, benchmark: str, params: Params) -> str:
    """Equal for one point in any process and any run."""
    return json.encode([file, benchmark, sorted(params.items())]).decode()
