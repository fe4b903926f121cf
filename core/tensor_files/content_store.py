"""Reads PyTorch's content store, which keeps values in `storages/<hash>`.

The tensors are named and described by the files under `tensors/`, or else by a minifier's script.

PyTorch's `ContentStoreReader` is not used, because it misses these promises:

- Memory: it loads a whole storage for any part of it.
- Safety: it follows `../` in a name out of the store, and a minifier's tensors can be had only by running the script.
- Damage: it does not notice a flipped bit.
"""

import ast
import functools
import re
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from gpubench.tensor_files.bad_files import read_index, report_read_errors
from gpubench.tensor_files.shapes import ITEM_BYTES, Shape, contiguous_stride, validate_sizes
from gpubench.tensor_files.stored import Source, StoredTensor, StridedView
from gpubench.tensor_files.torch_file import read_archive

_KIND = "content store"
_SCRIPT_NAMES = ("repro.py", "minifier_launcher.py")
# Matches `buf0 = reader.storage('5f3a', 64)`, and gives the variable and the hash.
_STORAGE_LINE = re.compile(r"^\s+(buf\d+) = reader\.storage\('([0-9a-f]+)'", re.MULTILINE)
# Matches `reader.tensor(buf0, (4, 8), dtype=torch.float16)  # arg0_1`, and gives the call, the variable and the name.
_TENSOR_LINE = re.compile(r"^\s+(reader\.tensor\((buf\d+),.*\))  # (.+)$", re.MULTILINE)


def is_content_store(folder: Path) -> bool:
    """Tells whether the folder is laid out as a content store."""
    return (folder / "storages").is_dir()


def content_store_files(folder: Path) -> list[Path]:
    """Returns the paths that reading the store may open."""
    scripts = [folder.parent / name for name in _SCRIPT_NAMES]
    return [*folder.glob("storages/*"), *folder.glob("tensors/**/*"), *scripts]


def open_content_store(folder: Path) -> Source:
    """Lists the names under `tensors/`, or if there are none, the arguments in a minifier's script."""
    # A name is only ever looked up in this listing, so it cannot lead out of the store.
    root = folder / "tensors"
    tensors = {}
    for file in sorted(root.rglob("*")):
        if file.is_file() and file.name != ".DS_Store":
            tensors[file.relative_to(root).as_posix()] = functools.partial(_read_tensor_file, folder, file)
    if tensors:
        return Source(folder, _KIND, tensors)
    return Source.from_tensors(folder, _KIND, _read_minifier_arguments(folder))


def _read_tensor_file(folder: Path, file: Path) -> StoredTensor:
    """Reads a file under `tensors/`, which holds a tuple of the type, hash, offset, shape, stride and flags."""
    with report_read_errors(file):
        return _describe_tensor(folder, file, *read_archive(file).content)


def _describe_tensor(
    folder: Path, file: Path, dtype: str, storage_hash: str, offset: int, shape: Shape, stride: Shape, flags: Any
) -> StoredTensor:
    """Checks what `file` says about a tensor and converts it, without opening the tensor's storage."""
    if not re.fullmatch("[0-9a-f]+", storage_hash) or dtype not in ITEM_BYTES:
        raise ValueError("it does not name a storage and a type")
    shape, stride = validate_sizes(shape), validate_sizes(stride)
    conj, neg = bool(flags.get("conj")), bool(flags.get("neg"))
    storage_file = folder / "storages" / storage_hash

    def locate() -> StridedView:
        with report_read_errors(storage_file):
            archive = read_archive(storage_file)
            return StridedView(archive.locate_storage(archive.content), dtype, shape, stride, offset, conj, neg)

    return StoredTensor.in_one_chunk(file, dtype, shape, stride, locate)


def _read_minifier_arguments(folder: Path) -> dict[str, StoredTensor]:
    """Returns the arguments in the first minifier's script beside the store that has any."""
    for script_name in _SCRIPT_NAMES:
        script = folder.parent / script_name
        if script.is_file():
            with report_read_errors(script):
                if tensors := _parse_script(folder, script):
                    return tensors
    return {}


def _parse_script(folder: Path, script: Path) -> dict[str, StoredTensor]:
    """Describes the tensors that a minifier's script would load. The script is parsed, and never run."""
    text = decode_source(read_index(script))
    hashes = dict(_STORAGE_LINE.findall(text))
    tensors = {}
    for code, variable, name in _TENSOR_LINE.findall(text):
        call = ast.parse(code, mode="eval").body
        if variable not in hashes or not isinstance(call, ast.Call):  # its values were not saved
            continue
        literals = [ast.literal_eval(argument) for argument in call.args[1:]]
        shape = literals[0]
        stride = literals[1] if len(literals) > 1 else contiguous_stride(shape)
        options = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
        dtype = options.get("dtype", "float32").removeprefix("torch.")
        offset = int(options.get("storage_offset", 0))
        flags = {flag: options.get(flag) == "True" for flag in ("conj", "neg")}
        tensors[name.strip()] = _describe_tensor(folder, script, dtype, hashes[variable], offset, shape, stride, flags)
    return tensors
