"""The untimed calls before timing: compile, watch what a provider does, and check its output."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..analysis.warnings import MUTATES_INPUTS, unchecked
from ..analysis.work import Count
from ..checks.closeness import tolerance_of
from ..checks.outcome import NotComparable, Outcome, difference
from ..checks.reachable import reachable_tensors
from ..checks.snapshot import restorer
from ..checks.trial import Poison, Trial
from ..results.records import Caveat, Settings
from ..suite.case import Case
from ..suite.skipping import Skipped
from ..timing.backend import Backend
from ..work.count import count_work
from ..work.observe import Watcher
from .counting import count_provider
from .failures import describe_error
from .inspection import inspect_call
from .isolation import seed_everything
from .provider import Provider

_SHORT_OF_MEMORY = (
    "there is no room for copies of its inputs, so changed inputs are not put back either. Use a smaller size"
)
_STALE = "the output stays the same when the arguments change, so it is stale"


@dataclass
class _Standard:
    """What a provider should produce."""

    name: str  # as a result's `checked_against` gives it
    outcome: Outcome
    tolerance: float
    produce: Callable[[], Outcome] | None  # again, from whatever the arguments now hold
    is_reference: bool


@dataclass
class Vetting:
    """Of the providers of one point, in order."""

    backend: Backend
    seed: int
    settings: Settings
    watchers: Sequence[Watcher]
    counts_work: bool
    _first: _Standard | None = None
    _references: dict[Case, _Standard | str] = field(default_factory=dict)  # or why there is none
    _reference_counts: dict[Case, Count] = field(default_factory=dict)

    def vet(self, provider: Provider) -> None:
        with provider.attempt("checking"):
            short_of_memory = False
            try:
                self._with_copies(provider)
            except torch.OutOfMemoryError:
                short_of_memory = True  # and only now are the copies freed
            if short_of_memory:
                self._first = None
                self._references.clear()
                provider.call_once()
                provider.prepare()
                inspect_call(provider, provider.run, self.backend)
                provider.warn(unchecked(_SHORT_OF_MEMORY))

    def _with_copies(self, provider: Provider) -> None:
        case = provider.case
        compare = not self.settings.no_check and case.check is not False
        provider.prepare()
        trial = Trial(provider.function, case)

        def inspected(*watchers: Watcher) -> Any:
            return self._seeded(
                provider, lambda: inspect_call(provider, provider.run, self.backend, *self.watchers, *watchers)
            )()

        # An autotuner calls its kernel many times over, so the first call's output is not the one to judge.
        first_changes = trial.first_call(provider.run)
        trial.take_in_new_tensors()
        outcome = trial.outcome(lambda: inspected(*[Poison()] * compare))
        if trial.keep_one_time_changes(first_changes):
            outcome = trial.outcome(lambda: inspected(*[Poison()] * compare))
        del first_changes
        changed = trial.changed
        if any(path.endswith(".grad") for span in changed for path in span.tensors):
            provider.restore = restorer(changed)
        if trial.reads_what_it_changes(self._seeded(provider, provider.run), outcome):
            provider.restore = restorer(changed)
            if case.reset is None:
                provider.warn(MUTATES_INPUTS)
        if compare:
            self._judge(provider, trial, outcome)
        del outcome
        if self.counts_work:
            self._count(provider, trial)

    def _count(self, provider: Provider, trial: Trial) -> None:
        case = provider.case

        def undoing(count: Callable[[], Count], everything: bool = False) -> Count:
            with trial.undone(everything):
                found: Count = self._seeded(provider, count)()
            return found

        if case.reference and case not in self._reference_counts:
            reference = provider.bound(case.reference)
            with contextlib.suppress(Skipped):
                self._reference_counts[case] = undoing(lambda: count_work(reference), everything=True)
        count_provider(provider, undoing, self._reference_counts.get(case), self.settings.estimate_work)

    def _seeded(self, provider: Provider, run: Callable[[], Any]) -> Callable[[], Any]:
        def call() -> Any:
            seed_everything(self.seed, self.backend.device)
            provider.reset()
            return run()

        return call

    def _judge(self, provider: Provider, trial: Trial, outcome: Outcome) -> None:
        tolerance = _default_tolerance(provider)
        standard = self._reference(provider) if provider.case.reference else self._first
        if standard is None:
            if not outcome.is_empty:
                self._first = _Standard(provider.name, outcome, tolerance, None, is_reference=False)
            return
        if isinstance(standard, str):
            provider.warn(unchecked(standard))
            return
        tolerance = max(tolerance, standard.tolerance)
        try:
            if outcome.is_empty and not standard.is_reference:
                raise NotComparable("it returns nothing and writes nothing that can be seen")
            found = difference(outcome, standard.outcome, provider.case, tolerance)
            if found is None and self._is_stale(provider, trial, outcome, standard, tolerance):
                found = _STALE
        except NotComparable as reason:
            provider.warn(unchecked(f"{provider.name} cannot be compared with {standard.name}, since {reason}"))
            return
        for row in provider.rows:
            row.checked_against = standard.name
            if found and standard.is_reference:
                row.status, row.message = "wrong", f"{found}."
        if found and not standard.is_reference:
            advice = "Give the Case a reference= to learn which is right, or set rtol= or check=False."
            provider.warn(Caveat("differs", f"{provider.name} against {standard.name}: {found}. {advice}"))

    def _reference(self, provider: Provider) -> _Standard | str:
        case = provider.case
        if case not in self._references:
            assert case.reference is not None
            reference, run = case.reference, self._seeded(provider, provider.bound(case.reference))

            def produce() -> Outcome:
                return Trial(reference, case).outcome(run, lenient=True)

            self._references.clear()  # under a provider axis each has its own, and the last is done with
            try:
                self._references[case] = _Standard("the reference", produce(), 0.0, produce, is_reference=True)
            except torch.OutOfMemoryError:
                self._references[case] = "the reference ran out of memory. Use a smaller size"
            except (Exception, Skipped) as error:
                self.backend.synchronize()  # a fault on the device is no small matter
                self._references[case] = f"the reference failed with {describe_error(error)}"
        return self._references[case]

    def _is_stale(
        self, provider: Provider, trial: Trial, outcome: Outcome, standard: _Standard, tolerance: float
    ) -> bool:
        """A cached result is right for these inputs, and the same for any others."""
        case = provider.case
        arguments = reachable_tensors({"args": case.args, "kwargs": case.kwargs}).values()
        # A retained forward pass is rightly kept from one call to the next.
        if standard.produce is None or any(tensor.requires_grad for tensor in arguments):
            return False
        # Halved arguments may be invalid ones, which is no fault of the provider's.
        with trial.halved_arguments() as any_changed, contextlib.suppress(Exception):
            if any_changed:
                again = trial.outcome(self._seeded(provider, provider.run))
                unmoved = (
                    difference(again, outcome, Case(provider.function, output=case.output, rtol=0, atol=0), 0) is None
                )
                return unmoved and difference(again, standard.produce(), case, tolerance) is not None
        return False


def _default_tolerance(provider: Provider) -> float:
    case = provider.case
    tensors = reachable_tensors({"args": case.args, "kwargs": case.kwargs}) or reachable_tensors(
        {"": provider.function}
    )
    kinds: list[object] = [
        tensor.dtype for tensor in tensors.values() if tensor.is_floating_point() or tensor.dim() > 1
    ]
    # TF32 is how fp32 inputs are multiplied by default in Triton. Any other narrowing has to be declared.
    return tolerance_of([*kinds, case.precision, "tf32" if provider.arithmetic.precision == "tf32" else None])
