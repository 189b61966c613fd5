"""gdb-torch init edits gdb's start-up files safely, and can undo its edit."""

import os

import pytest

from tests.support.environment import GDB_TORCH
from tests.support.processes import run, succeed


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return tmp_path


def test_it_edits_the_file_that_gdb_reads_and_can_be_undone(home):
    mine = b"set height 77\n# caf\xe9\n"
    (home / ".config/gdb").mkdir(parents=True)
    (home / "dotfile").write_bytes(mine)
    (home / ".config/gdb/gdbinit").symlink_to(home / "dotfile")
    (home / ".gdbinit").write_text("# gdb prefers the other file\n")
    succeed(*GDB_TORCH, "init")
    once = (home / "dotfile").read_bytes()
    assert "already set up" in succeed(*GDB_TORCH, "init")
    assert once == mine + os.fsencode(succeed(*GDB_TORCH, "init", "--print"))
    assert once.endswith((home / ".cuda-gdbinit").read_bytes())
    said = succeed("gdb", "-batch", "-ex", "help splat-inspect", "-ex", "show auto-load safe-path")
    assert "Usage: splat-inspect" in said and "site-packages" in said

    with open(home / "dotfile", "ab") as file:
        file.write(b"set width 66\n")
    succeed(*GDB_TORCH, "init", "--remove")
    assert (home / "dotfile").read_bytes() == mine + b"set width 66\n"
    assert (home / ".config/gdb/gdbinit").is_symlink()
    assert (home / ".gdbinit").read_text() == "# gdb prefers the other file\n"


@pytest.mark.parametrize("folder", ["/", "/usr/..", "/*"])
def test_it_never_trusts_everything(home, folder):
    finished = run(*GDB_TORCH, "init", "--trust", folder)
    assert finished.returncode == 2 and "refusing to trust" in finished.stdout
    assert not any(home.iterdir())


def test_half_a_block_is_not_guessed_at(home):
    text = "# >>> gdb-torch >>>\nset height 77\n"
    (home / ".gdbinit").write_text(text)
    assert run(*GDB_TORCH, "init").returncode == 2
    assert (home / ".gdbinit").read_text() == text
