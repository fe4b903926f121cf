"""Reads a folder from `torch.distributed.checkpoint`: a pickled `.metadata`, and one `torch.save` for each chunk.

PyTorch's own reader is not used, because it misses these promises:

- Memory: it loads the whole of every chunk that a shard touches.
- Safety: it passes `.metadata` to `pickle.load`, which runs any code that the file names.
- Damage: it reports neither a flipped bit nor a region that no chunk covers.
"""

import functools
import io
from pathlib import Path
from typing import Any

from gpubench.errors import UsageError
from gpubench.tensor_files.bad_files import join_inside, read_index, report_read_errors
from gpubench.tensor_files.pickles import DataUnpickler, SavedTensor
from gpubench.tensor_files.shapes import ITEM_BYTES, Shape, validate_sizes
from gpubench.tensor_files.stored import Chunk, Source, StoredTensor, StridedView
from gpubench.tensor_files.torch_file import read_archive

# Maps a tensor's name and a chunk's corner to the chunk's `relative_path`, `offset` and `length`.
_ChunkLocations = dict[tuple[str, Shape], dict[str, Any]]


def find_metadata_files(folder: Path) -> list[Path]:
    """Returns the folder's `.metadata`, or else those of ranks that saved without collectives and wrote one each."""
    shared = folder / ".metadata"
    if shared.is_file():
        return [shared]
    return sorted(folder.glob("__*.metadata"))


def open_checkpoint(folder: Path) -> Source:
    """Describes the checkpoint's tensors from its metadata alone."""
    tensors: dict[str, StoredTensor] = {}
    for file in find_metadata_files(folder):
        with report_read_errors(file):
            metadata = DataUnpickler(io.BytesIO(read_index(file)), file).load().state
            locations = _index_chunk_locations(metadata["storage_data"])
            for name, entry in metadata["state_dict_metadata"].items():
                if type(entry).__name__ == "TensorStorageMetadata":  # other entries are pickles, and are never read
                    tensors[str(name)] = _describe_tensor(file, name, entry.state, locations, tensors.get(name))
    return Source.from_tensors(folder, "distributed checkpoint", tensors)


def _index_chunk_locations(storage_data: dict[Any, Any]) -> _ChunkLocations:
    locations = {}
    for index, location in storage_data.items():
        name, corner = index.state["fqn"], tuple(index.state.get("offset") or ())
        locations[name, corner] = location.state
    return locations


def _describe_tensor(
    file: Path, name: str, entry: Any, locations: _ChunkLocations, earlier: StoredTensor | None
) -> StoredTensor:
    """Converts one tensor's metadata. `earlier` has the chunks that other ranks' metadata files gave for it."""
    properties = entry["properties"].state
    shape = validate_sizes(entry["size"])
    dtype = properties["dtype"] if isinstance(properties, dict) else properties[0]
    ranks_disagree = earlier is not None and (earlier.dtype, earlier.shape) != (dtype, shape)
    if dtype not in ITEM_BYTES or ranks_disagree:
        raise ValueError(f"the type or shape of {name} makes no sense")
    chunks = list(earlier.chunks) if earlier else []
    for chunk in entry["chunks"]:
        corner, sizes = validate_sizes(chunk.state["offsets"]), validate_sizes(chunk.state["sizes"])
        if any(first + size > limit for first, size, limit in zip(corner, sizes, shape, strict=True)):
            raise ValueError(f"a chunk of {name} lies outside it")
        if location := locations.get((name, corner)):
            data_file = join_inside(file.parent, location["relative_path"], file)
            chunks.append(Chunk(corner, sizes, functools.partial(_locate_chunk, data_file, location, dtype, sizes)))
    return StoredTensor(dtype, shape, file, chunks)


def _locate_chunk(file: Path, location: dict[str, Any], dtype: str, shape: Shape) -> StridedView:
    """Finds a chunk's values in its data file, and checks that it has the type and shape that the metadata gave."""
    if transforms := location.get("transform_descriptors"):
        raise UsageError(f"{file} was saved through the extensions {transforms}. Save the checkpoint without them.")
    with report_read_errors(file):
        archive = read_archive(file, location["offset"], location["length"])
        saved = archive.content
        if not isinstance(saved, SavedTensor) or (saved.dtype, saved.shape) != (dtype, shape):
            raise ValueError("a chunk is not what the checkpoint's metadata describes")
        return archive.locate_tensor(saved)
