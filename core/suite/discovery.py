"""Finds benchmark files without running them."""

import ast
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from gpubench.errors import UsageError

_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages")
_PROJECT_MARKS = (".git", "pyproject.toml", "setup.py")


class SourceFile(NamedTuple):
    """Names one file to run."""

    path: str  # absolute
    name: str  # relative to the project, as results give it
    is_script: bool  # it has no gpubench.benchmark, and is run as __main__

    @property
    def root(self) -> Path:
        """Returns the project's folder, to which `name` is relative."""
        return Path(self.path).parents[len(Path(self.name).parts) - 1]


def find_files(arguments: Iterable[str]) -> list[SourceFile]:
    """Returns each file that is named, and those files of each named folder that use `gpubench.benchmark`."""
    paths: list[Path] = []
    for argument in arguments:
        path = Path(os.path.abspath(argument))
        if os.path.isdir(path):
            found = [file for file in _python_files(path) if uses_benchmark(file)]
            if not found:
                raise UsageError(f"no file under {argument} uses gpubench.benchmark. Name a file, or another folder.")
            paths += found
        elif not os.path.exists(path):
            raise UsageError(f"{argument} does not exist. Name a Python file, or a folder of them.")
        elif path.suffix != ".py" or not path.is_file():
            raise UsageError(f"{argument} is not a Python file. Name a .py file, or a folder of them.")
        else:
            paths.append(path)
    for path in paths:
        parse(path)  # to report a syntax error before any worker starts
    root = project_root(Path(os.path.commonpath([path.parent for path in paths])))
    return [
        SourceFile(str(path), path.relative_to(root).as_posix(), not uses_benchmark(path))
        for path in dict.fromkeys(paths)
    ]


def project_root(folder: Path) -> Path:
    """Returns the enclosing repository or project, or else the working folder if it holds `folder`, or else that."""
    for mark in _PROJECT_MARKS:
        for candidate in (folder, *folder.parents):
            if (candidate / mark).exists():
                return candidate
    return Path.cwd() if folder.is_relative_to(Path.cwd()) else folder


def parse(path: Path) -> ast.Module:
    """Returns the file's syntax tree, or raises a UsageError that names the faulty line."""
    shown = os.path.relpath(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the import repeats them
            return ast.parse(path.read_bytes(), str(path))
    except SyntaxError as error:
        line = f"\n    {error.text.strip()}" if error.text else ""
        raise UsageError(f"{shown}:{error.lineno or 1}: {type(error).__name__}: {error.msg}{line}") from None
    except (RecursionError, MemoryError):  # which is how Python's parser gives up
        raise UsageError(f"{shown} is nested too deeply for Python to read. Split its longest expression.") from None
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {shown} as Python: {error}") from None


def uses_benchmark(path: Path) -> bool:
    """Returns whether the file's source refers to `gpubench.benchmark`, under any alias."""
    try:
        source = path.read_bytes()
    except OSError:
        return False
    if b"gpubench" not in source:
        return False
    try:
        nodes = list(ast.walk(parse(path)))
    except UsageError:  # it is taken if it looks like a benchmark, so that its error is shown
        return re.search(rb"@[\w.]*benchmark\b", source) is not None
    modules, functions = set(), set()
    for node in nodes:
        if isinstance(node, ast.Import):
            modules |= {alias.asname or "gpubench" for alias in node.names if alias.name.split(".")[0] == "gpubench"}
        elif isinstance(node, ast.ImportFrom) and node.module == "gpubench":
            functions |= {alias.asname or "benchmark" for alias in node.names if alias.name in ("benchmark", "*")}
    return any(
        (isinstance(node, ast.Name) and node.id in functions)
        or (isinstance(node, ast.Attribute) and node.attr == "benchmark" and ast.unparse(node.value) in modules)
        for node in nodes
    )


def _python_files(folder: Path) -> Iterator[Path]:
    """Yields the Python files under the folder in order, but none in hidden folders or virtual environments."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name in _SKIPPED_FOLDERS or Path(parent, name, "pyvenv.cfg").exists())
        )
        yield from filter(os.path.isfile, (Path(parent, name) for name in sorted(files) if name.endswith(".py")))
