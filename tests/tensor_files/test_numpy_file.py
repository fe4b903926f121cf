"""NumPy's files give the values that were saved, and nothing in them is unpickled."""

import tracemalloc

import numpy as np
import pytest
import torch

import gpubench
from gpubench.errors import UsageError
from gpubench.inputs.activation import activate_inputs
from gpubench.tensor_files.sources import list_source

GRID = np.arange(24).reshape(2, 3, 4)
ARRAYS = {
    "plain": GRID.astype("f4"),
    "fortran": np.asfortranarray(GRID.astype("f2")),
    "big": GRID.astype(">i4"),
    "big_complex": np.asfortranarray((GRID + 0.5j).astype(">c8")),
    "big_double_complex": (GRID - 2j).astype(">c16"),
    "mask": GRID % 3 == 0,
    "scalar": np.array(2.5, ">f8"),
    "empty": np.zeros((0, 3), "u2"),
}


class Trap:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def save_folder(path, **arrays):
    path.mkdir()
    for name, array in arrays.items():
        np.save(path / f"{name}.npy", array)


def load(path, name, **keywords):
    with activate_inputs(str(path), "cpu"):
        return gpubench.load_tensor(name, **keywords)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, save_folder])
def test_arrays_and_their_shards_are_read_as_saved(save, tmp_path):
    path = tmp_path / "arrays.npz"
    save(path, **ARRAYS)
    assert {tensor.name for tensor in list_source(path).tensors} == set(ARRAYS)
    for name, array in ARRAYS.items():
        expected = torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))
        torch.testing.assert_close(load(path, name), expected, rtol=0, atol=0, check_stride=array.size > 0)
        if array.ndim == 3:
            shard = load(path, name, shard=gpubench.Shard(dim=2, rank=1, world=2))
            torch.testing.assert_close(shard, expected[..., 2:], rtol=0, atol=0)


def test_a_lone_array_is_named_after_its_file_and_a_shard_reads_little(tmp_path):
    np.lib.format.open_memmap(tmp_path / "up.weight.npy", "w+", "f4", (4096, 4096))[-1] = 7
    load(tmp_path / "up.weight.npy", "up.weight", shard=gpubench.Shard(dim=0, rank=0, world=4096))  # for its imports
    tracemalloc.start()
    try:
        shard = load(tmp_path / "up.weight.npy", "up.weight", shard=gpubench.Shard(dim=0, rank=4095, world=4096))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert shard.unique().tolist() == [7]
    assert peak < 2**20


@pytest.mark.parametrize(
    ("array", "kind"),
    [(np.array([Trap()]), "object"), (np.array(["a"]), "string"), (np.zeros(2, "i4,f4"), "structured")],
)
def test_arrays_of_other_things_are_refused_and_leave_the_rest_readable(array, kind, tmp_path):
    np.save(tmp_path / "odd.npy", array)
    np.savez(tmp_path / "both.npz", odd=array, fine=np.ones(1))
    for path in ("odd.npy", "both.npz"):
        with pytest.raises(UsageError, match=f"has the type {kind}, which torch lacks"):
            load(tmp_path / path, "odd")
    assert load(tmp_path / "both.npz", "fine").tolist() == [1]


@pytest.mark.parametrize(
    ("save", "name"), [(np.save, "arr_0.npy"), (np.savez, "a.npz"), (np.savez_compressed, "a.npz")]
)
def test_a_file_that_is_cut_short_is_refused(save, name, tmp_path):
    save(tmp_path / name, GRID)
    content = (tmp_path / name).read_bytes()
    for length in (7, 40, len(content) - 1):
        (tmp_path / name).write_bytes(content[:length])
        with pytest.raises(UsageError, match="corrupt or truncated"):
            load(tmp_path / name, "arr_0")


def test_a_flipped_bit_in_an_archive_is_found(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.zeros(2**16, "u1"))
    content = bytearray((tmp_path / "a.npz").read_bytes())
    content[2**15] ^= 1
    (tmp_path / "a.npz").write_bytes(content)
    with pytest.raises(UsageError, match="checksum"):
        load(tmp_path / "a.npz", "x")
