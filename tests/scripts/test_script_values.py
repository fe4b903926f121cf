"""`-p` reads the values of a script's sweep as it reads those of a benchmark."""

import pytest

from gpubench.errors import UsageError
from gpubench.records.settings import Settings
from gpubench.scripts.filters import ScriptFilter
from gpubench.testing import Benchmark


def choose(x_vals=(1, 2), **params):
    """Returns the arguments of each cell that is chosen, and the notices."""
    sweep = Benchmark(["n"], x_vals, "block", [1, 1024, 2048], ["a", "b", "c"], "sweep", {"m": 1})
    chooser = ScriptFilter(Settings(params=params))
    cells = [cell.arguments for row in chooser.choose_cells(print, sweep, {}) for cell in row]
    return cells, chooser.notices


def test_suffixes_ranges_and_fractions_are_read():
    cells, (notice,) = choose(n=["1k..2k*2"], m=["2.5"], block=["a", "2k"])
    assert cells == [{"n": n, "block": block, "m": 2.5} for n in (1024, 2048) for block in (1, 2048)]
    assert "2.5 gives it a fraction" in notice


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"n": ["2.048"]}, "could mean two numbers"),
        ({"block": ["1", "024"]}, "starts with a zero"),
        ({"n": ["1..10**6"], "m": ["1..10**6"]}, "1,000,000,000,000 points"),
        ({"x_vals": range(10**12)}, "1,000,000,000,000 points"),
    ],
)
def test_doubtful_values_and_too_many_points_are_refused(options, said):
    with pytest.raises(UsageError, match=said):
        choose(**options)
