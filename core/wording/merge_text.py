"""Puts into words the problems and the notes of `gpubench merge`."""

from collections.abc import Sequence

from gpubench.storage.merge import CutShort, DroppedFailures, Duplicates, MergeFinding, PointListsDiffer, SourcesDiffer
from gpubench.storage.merge_conflicts import Conflict, ConflictKind
from gpubench.storage.merge_parts import MissingParts
from gpubench.text import params_text, pluralize
from gpubench.wording.completeness_text import describe_completeness

_MOST_NAMES = 5
_MOST_PARTS = 20
_CONFLICT_LABELS: dict[ConflictKind, str] = {
    "code": "the code",
    "setting": "the setting {name}",
    "device": "the device",
    "lock": "the clock lock",
    "threads": "the number of threads",
    "version": "the version of {name}",
    "triton-build": "the Triton build",
    "flag": "the flag {name}",
}


def describe_merge_finding(finding: MergeFinding) -> str:
    """Returns the sentence for one problem or note."""
    match finding:
        case MissingParts(parts, part_count):
            names = _list_first([f"{part}/{part_count}" for part in parts], _MOST_PARTS)
            return f"Part {names} is missing." if len(parts) == 1 else f"Parts {names} are missing."
        case PointListsDiffer():
            return (
                "The runs did not list the same points in the same order, so some may be in none. Did the files change?"
            )
        case CutShort(name, completeness):
            subject = "The merged run is not whole" if name is None else f"{name} was cut short"
            return f"{subject}: {describe_completeness(completeness)}."
        case Conflict():
            return _describe_conflict(finding)
        case Duplicates():
            return _describe_duplicates(finding)
        case SourcesDiffer(files):
            return f"The runs had different code in {_list_first(files, _MOST_NAMES)}, so their rows may not compare."
        case DroppedFailures(results):
            return f"The duplicates that were left out hold {pluralize(results, 'failed result')}."


def _describe_conflict(conflict: Conflict) -> str:
    parts = []
    for value, run_names in conflict.values:
        if conflict.kind == "lock" and isinstance(value, list):
            value = ["none" if mhz is None else f"{mhz} MHz" for mhz in value]
        parts.append(f"{_value_text(value)} in {_list_first(run_names, _MOST_NAMES)}")
    return f"The runs differ in {_CONFLICT_LABELS[conflict.kind].format(name=conflict.name)}: {'; '.join(parts)}."


def _describe_duplicates(duplicates: Duplicates) -> str:
    names = []
    for row, run_name in duplicates.kept:
        point = f"{row.benchmark or row.file} {params_text(row.params)}".strip()
        names.append(f"{point} (from {run_name})")
    return f"Duplicates of {pluralize(len(names), 'point')} were left out. Kept: {_list_first(names, _MOST_NAMES)}."


def _value_text(value: object) -> str:
    if isinstance(value, dict):
        text = ",".join(f"{name}={_value_text(each)}" for name, each in value.items())
    elif isinstance(value, list):
        text = ",".join(map(str, value))
    else:
        text = "" if value is None else str(value)
    return text or "none"


def _list_first(names: Sequence[str], most: int) -> str:
    """Lists the first names, and counts the rest."""
    text = ", ".join(names[:most])
    if len(names) > most:
        text += f" and {len(names) - most:,} more"
    return text
