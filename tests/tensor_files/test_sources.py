"""Tests that sources are recognised and listed."""

import json
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from click.testing import CliRunner
from input_helpers import TENSORS, WRITERS, random_bits, same_bits, write_safetensors, write_torch

from gpubench.cli.commands.inputs import command
from gpubench.errors import UsageError
from gpubench.inputs.activation import activate_inputs
from gpubench.inputs.shard import Shard
from gpubench.inputs.tensors import load_tensor
from gpubench.tensor_files.sources import check_source, files_of, list_source

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage")


@pytest.mark.parametrize("kind", WRITERS)
def test_odd_tensors_are_listed_and_loaded(kind, tmp_path):
    tensors = {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3)}
    if kind != "legacy":
        tensors["fp4"] = random_bits([4, 6], torch.float4_e2m1fn_x2)
    path = WRITERS[kind](tmp_path / "source", tensors)
    listed = {one.name: (one.shape, f"torch.{one.dtype}", one.bytes) for one in list_source(path).tensors}
    assert listed == {name: (one.shape, str(one.dtype), one.nbytes) for name, one in tensors.items()}
    with activate_inputs(str(path), "cpu"):
        assert all(same_bits(load_tensor(name), one) for name, one in tensors.items())
        if "fp4" in tensors:
            assert same_bits(load_tensor("fp4", shard=Shard(1, 1, 2)), tensors["fp4"][:, 3:])


def test_a_folder_of_links_as_in_a_hugging_face_snapshot(tmp_path):
    safetensors.torch.save_file({"w": torch.ones(2)}, tmp_path / "blob")
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "model.safetensors").symlink_to(tmp_path / "blob")
    (snapshot / "config.json").write_text(json.dumps({}))
    assert [one.name for one in list_source(snapshot).tensors] == ["w"]


def test_what_is_no_source_says_so(tmp_path):
    (tmp_path / "lfs").write_text("version https://git-lfs.github.com/spec/v1")
    (tmp_path / "config").write_text("{}")
    write_torch(tmp_path / "none", {"step": 1})
    causes = {
        "lfs": "git lfs pull",
        "config": "not an index",
        "none": "no named",
        "gone": "No such",
        "": "not a source",
    }
    for name, cause in causes.items():
        with pytest.raises(UsageError, match=cause):
            check_source(tmp_path / name)


def test_the_command_lists_names_as_text(tmp_path):
    path = str(write_safetensors(tmp_path / "a", {"=w\x1b[2J": torch.ones(2, 3).bfloat16()}))
    shown = {form: CliRunner().invoke(command, [path, "--format", form]).stdout for form in ("table", "json", "csv")}
    assert json.loads(shown["json"])["tensors"] == [
        {"name": "=w\x1b[2J", "shape": [2, 3], "dtype": "bfloat16", "bytes": 12}
    ]
    assert "=w\\x1b[2J  [2, 3]  bfloat16  12 B" in shown["table"]
    assert "'=w\\x1b[2J" in shown["csv"]


def test_listing_imports_no_torch(tmp_path):
    paths = [str(write(tmp_path / kind, TENSORS)) for kind, write in WRITERS.items()]
    script = (
        "import sys; from gpubench.cli.commands.inputs import command\n"
        "from gpubench.inputs.activation import activate_inputs\n"
        "for path in sys.argv[1:]: command([path], standalone_mode=False)\n"
        "with activate_inputs(None, 'cpu'): assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True, check=True)
    assert done.stdout.count("[16, 16]") == len(paths)


@pytest.mark.parametrize("kind", WRITERS)
def test_the_files_of_a_source_are_enough_to_read_it(kind, tmp_path):
    path = WRITERS[kind](tmp_path / "source", {"w": torch.ones(4, 4)})
    beside = (path if path.is_dir() else path.parent) / "results.csv"
    beside.touch()
    needed = files_of(str(path))
    for file in tmp_path.rglob("*"):
        if file.is_file() and file not in needed:
            file.unlink()
    assert not beside.exists()
    with activate_inputs(str(path), "cpu"):
        assert load_tensor("w").sum() == 16


def test_what_is_no_source_has_no_other_files(tmp_path):
    (tmp_path / "broken.json").write_text('{"weight_map": ')
    assert files_of(str(tmp_path / "broken.json")) == [tmp_path / "broken.json"]
    assert [files_of(path) for path in (str(tmp_path), str(tmp_path / "missing"), "\0", "x" * 5000)] == [[]] * 4


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_that_an_editor_saved_is_read(encoding, tmp_path):
    safetensors.torch.save_file({"w": torch.ones(2)}, tmp_path / "part")
    (tmp_path / "index").write_text(json.dumps({"weight_map": {"w": "part"}}), encoding=encoding)
    assert [tensor.name for tensor in list_source(tmp_path / "index").tensors] == ["w"]
