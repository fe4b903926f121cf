"""Writes a sweep's data frame, CSV and plot, under the names that Triton gives them."""

import html
import math
import numbers
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from gpubench.files import replacing
from gpubench.testing.sweep import Benchmark


class CellValue(NamedTuple):
    """Holds what a sweep's function returned for one cell: a value, and perhaps its bounds."""

    value: Any
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, returned: Any) -> "CellValue":
        """Reads a returned number, tensor or sequence of three."""
        if hasattr(returned, "tolist"):
            returned = returned.tolist()
        if not isinstance(returned, tuple | list) or not returned:
            return cls(math.nan if returned is None else returned)
        bounds = sorted(as_number(bound) for bound in returned[1:])  # scripts give them in either order
        value = cls.of(returned[0]).value
        return cls(value, *bounds) if len(bounds) == 2 else cls(value)


def as_number(value: Any) -> float:
    """Returns a real number or a tensor of one as a float, and anything else as NaN."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    return float(value) if isinstance(value, numbers.Real) else math.nan


def make_folder(path: str) -> str:
    """Makes the folder and returns its path, or warns and returns "", which is no reason to measure nothing."""
    try:
        os.makedirs(path, exist_ok=True)
        if not os.access(path, os.W_OK):
            raise PermissionError(0, "Permission denied")
    except OSError as error:
        warnings.warn(f"nothing will be saved in {path}: {error.strerror}. Change save_path.", stacklevel=3)
        return ""
    return path


def write_index(folder: str, plot_names: Sequence[str]) -> None:
    """Writes the page that shows every plot in the folder."""
    images = [f'<img src="{quote(name.lstrip("/"))}.png" alt="{html.escape(name)}">\n' for name in plot_names if name]
    with replacing(Path(folder, "results.html")) as file:
        file.write(f"<html><body>\n{''.join(images)}</body></html>\n".encode())


class SweepTable:
    """Collects a sweep's values, with a row for each x and a column for each line."""

    def __init__(self, benchmark: Benchmark):
        self._benchmark = benchmark
        self._xs: list[list[Any]] = []
        self._rows: list[list[CellValue]] = []

    @property
    def _labels(self) -> list[str]:
        return [f"{name} ({self._benchmark.ylabel})" for name in self._benchmark.line_names]

    def add_row(self, x: dict[str, Any], returned: Sequence[Any]) -> None:
        """Adds what the function returned for each line at one x."""
        self._xs.append(list(x.values()))
        self._rows.append([CellValue.of(value) for value in returned])

    def frame(self, with_difference: bool) -> Any:
        """Returns the values as a pandas data frame."""
        import pandas

        rows = [[*x, *(figure.value for figure in row)] for x, row in zip(self._xs, self._rows, strict=True)]
        frame = pandas.DataFrame(rows, columns=[*self._benchmark.x_names, *self._labels])
        if with_difference and len(self._labels) == 2:
            frame["Diff"] = [as_number(second.value) - as_number(first.value) for first, second in self._rows]
        return frame

    def save(self, frame: Any, folder: str, precision: int) -> None:
        """Writes the data frame as CSV."""
        with replacing(self._path(folder, "csv")) as file:
            frame.to_csv(file, index=False, float_format=f"%.{precision}f")

    def plot(self, folder: str, show: bool) -> None:
        """Draws a curve for each line, saves the figure if there is a folder, and shows it if asked to."""
        from matplotlib import pyplot

        benchmark = self._benchmark
        xs = [x[0] for x in self._xs]
        numeric = not any(math.isnan(as_number(x)) for x in xs)
        places = [as_number(x) if numeric else str(x) for x in xs]
        with pyplot.rc_context({"figure.max_open_warning": 0}):
            figure, axes = pyplot.subplots()  # left open, as a script may go on to change or save it
        styles = list(benchmark.styles or ())
        for line, label in enumerate(self._labels):
            style = dict(zip(("color", "linestyle"), styles[line], strict=False)) if line < len(styles) else {}
            values = [as_number(row[line].value) for row in self._rows]
            lows = [as_number(row[line].low) for row in self._rows]
            highs = [as_number(row[line].high) for row in self._rows]
            (drawn,) = axes.plot(places, values, label=label, **style)
            axes.fill_between(places, lows, highs, color=drawn.get_color(), alpha=0.15)
        axes.set(xlabel=benchmark.xlabel or next(iter(benchmark.x_names)), ylabel=benchmark.ylabel)
        axes.legend()
        if benchmark.x_log and numeric:
            axes.set_xscale("log")
        if benchmark.y_log and any(as_number(cell.value) > 0 for row in self._rows for cell in row):
            axes.set_yscale("log")
        if folder:
            with replacing(self._path(folder, "png")) as file:
                figure.savefig(file, format="png")
        if show:
            pyplot.show()

    def _path(self, folder: str, ending: str) -> Path:
        path = Path(folder, f"{self._benchmark.plot_name.lstrip('/')}.{ending}")
        path.parent.mkdir(parents=True, exist_ok=True)  # a slash in the name makes a folder
        return path
