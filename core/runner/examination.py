"""`doctor` and `selftest`, seen from the supervisor."""

import tempfile

from ..errors import GpubenchError
from ..hardware.capabilities import PROBES, Finding
from ..results.records import Settings
from ..results.settings import checked
from ..results.verdict import Verdict
from .protocol import Description, Found, Load, Probe, SelfTest, Trials
from .station import Station


def examine(device: str | None) -> tuple[Description, list[Finding]]:
    # An empty cache makes Triton really compile, and leaves the user's own as it was.
    with (
        tempfile.TemporaryDirectory() as cache,
        Station(Load([], checked(Settings(device=device))), variables={"TRITON_CACHE_DIR": cache}) as station,
    ):
        station.plan()
        return station.describe(), [_probe(station, name) for name in PROBES]


def _probe(station: Station, capability: str) -> Finding:
    try:
        return station.ask(Probe(capability), Found, f"trying {capability}").finding
    except GpubenchError as error:  # it may have crashed the worker
        return Finding(capability, False, str(error))


def selftest(device: str | None) -> tuple[Description, list[Verdict]]:
    with Station(Load([], checked(Settings(device=device)))) as station:
        station.plan()
        return station.describe(), station.ask(SelfTest(), Trials, "testing itself").trials
