"""`doctor` and `selftest`, seen from the supervisor."""

import tempfile
import time

from ..errors import GpubenchError
from ..experiments.meanings import QUESTIONS
from ..hardware.capabilities import PROBES, Finding
from ..results.records import Settings
from ..results.settings import checked
from ..results.verdict import Experiment, Verdict
from .protocol import Description, Found, Load, Observed, Probe, RunExperiment, SelfTest, Trials
from .station import Station

_EXPERIMENT_S = 90.0  # twice what the slowest needs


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


def run_experiment(name: str, device: str) -> Experiment:
    """Runs it in a fresh process, since CUPTI's faults depend on the sessions so far. A failure costs only this one."""
    began, question, readings = time.monotonic(), QUESTIONS[name], None
    try:
        with Station(Load([], Settings(device=device, timeout_s=_EXPERIMENT_S))) as station:
            station.plan()
            readings = station.ask(RunExperiment(name), Observed, "opening the device").readings
        outcome, meaning = question.meaning_of(readings)
    except GpubenchError as error:
        outcome, meaning = "unknown", f"It could not be run: {error}"
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:  # readings that surprise are worth the most
        outcome, meaning = "unknown", f"Its readings are not as expected ({error!r}). They are in the JSON."
    seconds = round(time.monotonic() - began, 1)
    return Experiment(
        name=name, question=question.text, outcome=outcome, meaning=meaning, seconds=seconds, readings=readings
    )
