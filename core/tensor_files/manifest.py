"""Defines and reads the stored form of a capture: `capture.json`, and raw little-endian bytes in `values/<sha256>`.

Every later release must open it. Add fields with defaults, never rename a field or a tag, and raise FORMAT_VERSION for
a new kind of node.
"""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from gpubench.errors import UsageError
from gpubench.tensor_files.bad_files import read_json_index, report_read_errors
from gpubench.tensor_files.shapes import ITEM_BYTES
from gpubench.tensor_files.stored import ByteRange, Source, StoredTensor, StridedView

MANIFEST_FILE = "capture.json"
VALUES_FOLDER = "values"
CAPTURE_KIND = "capture"
FORMAT_VERSION = 1

Count = Annotated[int, Meta(ge=0)]


class TensorNode(Struct, tag="tensor"):
    """Stands for an argument that is a tensor."""

    index: Count  # into CallRecord.tensors; a tensor passed twice has one index


class SequenceNode(Struct, tag="sequence"):
    """Stands for an argument that is a tuple or a list."""

    items: "list[Node]"  # quoted whole, as Python 3.10 resolves no name inside list[...]
    is_list: bool = False


class DictNode(Struct, tag="dict"):
    """Stands for an argument that is a dict. It holds pairs, since a key need not be a string."""

    items: "list[tuple[Node, Node]]"


class NamedNode(Struct, tag="named"):
    """Stands for a value that JSON lacks. The kind `object` keeps only the name of the value's type."""

    kind: str  # float, dtype, triton_dtype, device or object
    text: str


Node = None | bool | int | float | str | TensorNode | SequenceNode | DictNode | NamedNode


class TensorRecord(Struct, kw_only=True, omit_defaults=True):
    """Holds a captured tensor's layout, and its place in a buffer."""

    dtype: str
    shape: tuple[Count, ...]
    stride: tuple[Count, ...]
    buffer: Count  # into CallRecord.buffers; tensors that alias share one
    offset: Count  # in bytes, from the buffer's start
    requires_grad: bool = False


class BufferRecord(Struct, kw_only=True):
    """Describes the captured bytes of one storage. It has no hash if they were not stored."""

    nbytes: Count
    lead: Count  # bytes to leave before it, which keep its alignment
    on_host: bool  # a CPU tensor among tensors on a device
    sha256: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")] | None = None
    crc32: int | None = None


class CallRecord(Struct, kw_only=True):
    """Holds the arguments of the first call with one signature, and the number of calls that had it."""

    label: str = ""
    count: Count = 0
    target: str
    args: list[Node]
    kwargs: dict[str, Node]
    state: dict[str, Node] = {}  # a module's parameters and buffers
    grid: tuple[int, ...] | None = None
    tensors: list[TensorRecord]
    buffers: list[BufferRecord]
    no_values: str | None = None  # why none were stored


class _ManifestVersion(Struct, kw_only=True):
    """Holds the one field that `capture.json` has in every version of the format."""

    gpubench_capture: int


class CaptureManifest(_ManifestVersion, kw_only=True):
    """Holds the whole of `capture.json`."""

    calls: list[CallRecord]


def read_manifest(folder: Path) -> CaptureManifest:
    """Reads the folder's `capture.json`, and refuses one from a later release."""
    file = folder / MANIFEST_FILE
    if not file.is_file():
        raise UsageError(f"{folder} holds no capture. Record one with `with gpubench.capture(target, folder):`.")
    with report_read_errors(file):
        data = read_json_index(file)
        version = msgspec.json.decode(data, type=_ManifestVersion).gpubench_capture
        if version > FORMAT_VERSION:
            raise UsageError(f"{file} has format {version}, from a later gpubench. Upgrade gpubench.")
        return msgspec.json.decode(data, type=CaptureManifest)


def locate_buffer(folder: Path, buffer: BufferRecord) -> ByteRange:
    """Returns where a buffer's bytes are stored."""
    return ByteRange(folder / VALUES_FOLDER / str(buffer.sha256), 0, buffer.nbytes, buffer.crc32)


def locate_tensor(folder: Path, call: CallRecord, index: int) -> StridedView:
    """Returns where one of a call's tensors is stored. Raises ValueError if it does not fit in its buffer."""
    tensor = call.tensors[index]
    storage = locate_buffer(folder, call.buffers[tensor.buffer])
    return StridedView(storage, tensor.dtype, tensor.shape, tensor.stride, tensor.offset // ITEM_BYTES[tensor.dtype])


def open_capture(folder: Path) -> Source:
    """Names each tensor by its call's number and its place in the call: `0.args.1`, `0.kwargs.mask`, `0.state.bias`."""
    file = folder / MANIFEST_FILE
    tensors = {}

    def add_tensors(name: str, node: Node, call: CallRecord) -> None:
        if isinstance(node, TensorNode):
            tensors[name] = StoredTensor.from_view(file, locate_tensor(folder, call, node.index))
        elif isinstance(node, SequenceNode):
            for position, child in enumerate(node.items):
                add_tensors(f"{name}.{position}", child, call)
        elif isinstance(node, DictNode):
            for key, child in node.items:
                add_tensors(f"{name}.{key}", child, call)

    with report_read_errors(file):
        for number, call in enumerate(read_manifest(folder).calls):
            if call.no_values is None:
                add_tensors(f"{number}.args", SequenceNode(call.args), call)
                add_tensors(f"{number}.kwargs", DictNode(list(call.kwargs.items())), call)
                add_tensors(f"{number}.state", DictNode(list(call.state.items())), call)
    return Source.from_tensors(folder, CAPTURE_KIND, tensors)
