"""Tests that a file is replaced whole or not at all, and that a destination is checked before any work."""

import errno
import os
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from gpubench.errors import OutputIsInput, UsageError
from gpubench.files import check_destinations, replacing, working_folder_restored, write_file


@pytest.fixture(autouse=True)
def earlier_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out.csv").write_text("earlier")


def python(program):
    prelude = "import os, resource, signal; from pathlib import Path; from gpubench.files import *\n"
    return subprocess.run([sys.executable, "-c", prelude + program], capture_output=True, text=True, check=False)


def test_a_full_disk_leaves_the_earlier_file_and_no_draft():
    done = python("resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); write_file(Path('out.csv'), bytes(1000))")
    assert "cannot write out.csv: File too large" in done.stderr
    assert (Path("out.csv").read_text(), os.listdir()) == ("earlier", ["out.csv"])


def test_a_kill_leaves_the_earlier_file():
    done = python("with replacing(Path('out.csv')) as file: file.write(b'new'); file.flush(); os.kill(os.getpid(), 9)")
    assert (done.returncode, Path("out.csv").read_text()) == (-9, "earlier")


def test_a_link_is_followed_and_the_permissions_stay():
    os.symlink("out.csv", "link.csv")
    os.chmod("out.csv", 0o640)
    write_file(Path("link.csv"), b"new")
    assert Path("link.csv").is_symlink()
    assert (Path("out.csv").read_text(), stat.S_IMODE(os.stat("out.csv").st_mode)) == ("new", 0o640)


def test_a_new_file_gets_the_usual_permissions_and_may_have_the_longest_name():
    path = Path("new", "a" * 255)
    write_file(path, b"new")
    assert path.stat().st_mode == Path("out.csv").stat().st_mode


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe.json")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe.json").read_bytes()))
    reader.start()
    check_destinations([Path("pipe.json")])
    write_file(Path("pipe.json"), b"new")
    reader.join()
    assert received == [b"new"]
    assert Path("pipe.json").is_fifo()


def test_a_file_that_is_a_mount_point_is_written_in_place(monkeypatch):
    def busy(*_):
        raise OSError(errno.EBUSY, "busy")

    monkeypatch.setattr(os, "replace", busy)
    with replacing(Path("out.csv")) as file:
        file.write(b"new")
    assert (Path("out.csv").read_text(), os.listdir()) == ("new", ["out.csv"])


@pytest.mark.parametrize("name", ["out.csv", "./out.csv", "soft.csv", "hard.csv", "here/out.csv"])
def test_a_file_that_is_read_is_refused_under_any_name(name):
    os.symlink("out.csv", "soft.csv")
    os.link("out.csv", "hard.csv")
    os.symlink(".", "here")
    with pytest.raises(OutputIsInput, match="is being read"):
        check_destinations([Path(name)], read=["missing.csv", os.path.abspath("out.csv")])


def test_two_outputs_may_not_be_one_file_even_if_it_is_new():
    os.symlink("new.json", "link.json")
    with pytest.raises(UsageError, match="for two outputs"):
        check_destinations([Path("new.json"), Path("link.json")])


@pytest.mark.parametrize("name", ["out.csv/a.csv", "loop.csv", "a" * 300, ".", "/proc/a.csv", "dangling.csv"])
def test_a_place_that_cannot_be_written_to_is_refused(name):
    os.symlink("loop.csv", "loop.csv")
    os.symlink("/proc/none/a.csv", "dangling.csv")
    with pytest.raises(UsageError, match="cannot be written to"):
        check_destinations([Path(name)])


def test_checking_makes_nothing():
    check_destinations([Path("new/folder/a.csv"), Path("out.csv")], read=["other.csv"])
    assert (Path("out.csv").read_text(), os.listdir()) == ("earlier", ["out.csv"])


def test_the_working_folder_is_put_back_from_one_that_is_gone(tmp_path):
    with working_folder_restored():
        os.mkdir("gone")
        os.chdir("gone")
        os.rmdir("../gone")
    assert Path.cwd() == tmp_path
