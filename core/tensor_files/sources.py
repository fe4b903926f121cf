"""Recognises a source of tensors by its content, opens it, and finds names in it."""

import contextlib
import difflib
import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from gpubench.errors import UsageError
from gpubench.tensor_files.bad_files import corrupt_file_error, join_inside, read_json_index, report_read_errors
from gpubench.tensor_files.checkpoint import find_metadata_files, open_checkpoint
from gpubench.tensor_files.content_store import content_store_files, is_content_store, open_content_store
from gpubench.tensor_files.manifest import CAPTURE_KIND, MANIFEST_FILE, VALUES_FOLDER, open_capture
from gpubench.tensor_files.numpy_file import find_npy_files, is_npy, is_npz, open_npy, open_npy_folder, open_npz
from gpubench.tensor_files.safetensors_file import is_safetensors, open_safetensors
from gpubench.tensor_files.stored import Source, StoredTensor
from gpubench.tensor_files.torch_file import is_torch_file, open_torch_file

_KINDS = "safetensors, a torch.save file, .npy or .npz, a distributed checkpoint, a content store or a capture"
# In order of preference: a model's folder often has its weights in both formats, and files that are not weights.
_WEIGHT_FILES = (
    "*.safetensors.index.json",
    "*.safetensors",
    "*.index.json",
    "pytorch_model.bin",
    "*.pt",
    "*.pth",
    "*.npz",
)


class _WeightIndex(msgspec.Struct):
    """Holds a Hugging Face index, which gives the name of the file that has each tensor."""

    weight_map: dict[str, str]


class ListedTensor(msgspec.Struct):
    """Holds one row of `gpubench inputs`."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    bytes: int | None  # None if torch lacks the type


class Listing(msgspec.Struct):
    """Holds all that `gpubench inputs` shows about a source."""

    path: str
    kind: str
    bytes: int
    tensors: list[ListedTensor]


def check_source(path: str | os.PathLike[str]) -> None:
    """Raises UsageError unless `path` can be opened. It reads no values."""
    open_source(path)


def list_source(path: str | os.PathLike[str]) -> Listing:
    """Returns the name, shape, type and size of every tensor in a source. It reads no values."""
    source = open_source(path)
    tensors = []
    for name, describe in source.tensors.items():
        stored = describe()
        tensors.append(ListedTensor(name, stored.shape, stored.dtype, stored.nbytes))
    total_bytes = sum(tensor.bytes or 0 for tensor in tensors)
    return Listing(str(source.path), source.kind, total_bytes, tensors)


def find_tensor(source: Source, name: str) -> StoredTensor:
    """Returns the tensor with this name, or raises a UsageError that offers the nearest names."""
    if name in source.tensors:
        return source.tensors[name]()
    names = list(source.tensors)
    containing = [known for known in names if name.lower() in known.lower()]
    near = containing[:3] or difflib.get_close_matches(name, names)
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    raise UsageError(f"{source.path} has no tensor named {name!r}.{hint} `gpubench inputs` lists the names.")


def open_source(path: str | os.PathLike[str]) -> Source:
    """Opens a file or folder of any supported kind. The result is reused until the path is modified or replaced."""
    absolute = _absolute(path)
    with report_read_errors(absolute):
        status = absolute.stat()
        return _open_cached(absolute, (status.st_mtime_ns, status.st_size, status.st_ino))


def files_of(path: str) -> list[Path]:
    """Returns the existing files that reading the source at `path` may open. It reads no more than an index."""
    files = []
    with contextlib.suppress(UsageError, OSError, ValueError):  # opening the source reports these
        for file in _paths_of(_absolute(path)):
            if os.path.isfile(file):
                files.append(file)
    return list(dict.fromkeys(files))


def _paths_of(path: Path) -> Iterator[Path]:
    """Yields the paths of a source, which it recognises as `_open_file` and `_open_folder` do."""
    if not path.is_dir():
        yield path
        if _describes_its_folder(path):
            yield from _paths_of(path.parent)
        elif _is_index(_read_head(path)):
            yield from dict.fromkeys(_read_weight_map(path).values())
    elif (path / MANIFEST_FILE).is_file():
        yield path / MANIFEST_FILE
        yield from (path / VALUES_FOLDER).glob("*")
    elif metadata_files := find_metadata_files(path):
        yield from metadata_files
        yield from path.rglob("*.distcp")
    elif store := _find_content_store(path):
        yield from content_store_files(store)
    elif weights := _find_weights(path):
        yield from _paths_of(weights)
    else:
        yield from find_npy_files(path)


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


@functools.lru_cache(maxsize=8)
def _open_cached(path: Path, _version: object) -> Source:
    """Opens a source, and refuses one with no tensors, unless it is a capture, whose calls need have none."""
    source = _open_folder(path) if path.is_dir() else _open_file(path)
    if not source.tensors and source.kind != CAPTURE_KIND:
        raise UsageError(f"{path} ({source.kind}) has no named tensors. Name a source that has some.")
    return source


def _read_head(file: Path) -> bytes:
    """Returns enough of a file's first bytes to recognise its format."""
    with report_read_errors(file):
        if file.exists() and not file.is_file():
            raise UsageError(f"{file} is not a regular file. Name {_KINDS}.")
        with file.open("rb") as stream:
            return stream.read(64)


def _open_file(file: Path) -> Source:
    """Opens a file that holds tensors, an index of such files, or the file that describes its folder."""
    if _describes_its_folder(file):
        return _open_folder(file.parent)
    if _is_index(_read_head(file)):
        return _open_index(file)
    return _open_tensor_file(file)


def _describes_its_folder(file: Path) -> bool:
    return file.name == MANIFEST_FILE or file in find_metadata_files(file.parent)


def _is_index(head: bytes) -> bool:
    """Tells whether a file's first bytes are the start of a JSON object."""
    return head.decode(json.detect_encoding(head), "replace").lstrip().startswith("{") and not is_safetensors(head)


def _open_tensor_file(file: Path) -> Source:
    """Opens a safetensors, NumPy or `torch.save` file."""
    head = _read_head(file)
    if is_safetensors(head):
        return open_safetensors(file)
    if is_npy(head):
        return open_npy(file)
    if is_npz(file, head):
        return open_npz(file)
    if is_torch_file(head):
        return open_torch_file(file)
    if head.startswith(b"version https://git-lfs"):
        raise UsageError(f"{file} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    raise UsageError(f"{file} is corrupt, or is not a source of tensors. Name {_KINDS}.")


def _open_folder(folder: Path) -> Source:
    """Opens a capture, a distributed checkpoint, a content store, a model's one file of weights, or `.npy` files."""
    if (folder / MANIFEST_FILE).is_file():
        return open_capture(folder)
    if find_metadata_files(folder):
        return open_checkpoint(folder)
    if store := _find_content_store(folder):
        return open_content_store(store)
    if weights := _find_weights(folder):
        return _open_file(weights)
    if find_npy_files(folder):
        return open_npy_folder(folder)
    if any(folder.glob("*.distcp")):
        raise UsageError(f"{folder} has no .metadata: the save did not finish, or a copy left hidden files out.")
    raise UsageError(f"{folder} is not a source of tensors. Name {_KINDS}.")


def _find_content_store(folder: Path) -> Path | None:
    """Returns the folder if it is a content store, or else the store that the minifier keeps in it."""
    return next(filter(is_content_store, (folder, folder / "checkpoints")), None)


def _find_weights(folder: Path) -> Path | None:
    """Returns the one file of weights in a model's folder. Raises UsageError if there are several of a kind."""
    for pattern in _WEIGHT_FILES:
        files = sorted(folder.glob(pattern))
        if len(files) > 1:
            raise UsageError(f"{folder} has {len(files)} files like {pattern}. Name one, such as {files[0]}.")
        if files:
            return files[0]
    return None


def _read_weight_map(index: Path) -> dict[str, Path]:
    """Returns the file that an index of weights gives for each tensor."""
    with report_read_errors(index):
        try:
            file_names = msgspec.json.decode(read_json_index(index), type=_WeightIndex).weight_map
        except msgspec.ValidationError as error:
            raise UsageError(f"{index} is JSON, but not an index of weights ({error}). Name {_KINDS}.") from error
    return {name: join_inside(index.parent, file_name, index) for name, file_name in file_names.items()}


def _open_index(index: Path) -> Source:
    """Opens an index of weights. Each file that it names is opened when one of its tensors is first wanted."""
    open_once = functools.cache(_open_tensor_file)

    def describe(name: str, file: Path) -> StoredTensor:
        source = open_once(file)
        if name not in source.tensors:
            raise corrupt_file_error(file, f"{index.name} says that it holds {name}, and it does not")
        return source.tensors[name]()

    tensors = {name: functools.partial(describe, name, file) for name, file in _read_weight_map(index).items()}
    return Source(index, "indexed weights", tensors)
