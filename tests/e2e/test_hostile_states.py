"""gdb-torch run copes with awkward paths, and leaves nothing behind when killed."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np

from tests.support.environment import GDB, GDB_TORCH, OWN_PYTHON
from tests.support.processes import debug, ex_options, exits_soon


def test_awkward_paths_and_no_terminal(tmp_path, probe):
    folder = tmp_path / """l'été "à" $HOME"""
    folder.mkdir()
    shutil.copy(probe, folder / "prôbe 1.so")
    (folder / "a b.py").write_text(
        "import ctypes, torch; t = torch.arange(3)\n"
        "ctypes.CDLL('./prôbe 1.so').show((ctypes.c_void_p * 1)(t._cdata), 1)\n"
    )
    commands = ex_options("up", 'torch-tensor-save t "d\'ici à.npy"', "torch-bt")
    options = {"cwd": folder, "start_new_session": True, "preexec_fn": lambda: os.close(0)}
    environment = {**os.environ, "LC_ALL": "C", "TERM": "", "TMPDIR": str(folder)}
    finished = debug(
        "-b", "stop_here", *commands, script=folder / "a b.py", env=environment, **options
    )
    assert finished.returncode == 0 and "unavailable" not in finished.stdout, finished.stdout
    assert re.search(r"<module> .*a b\.py:2", finished.stdout), finished.stdout
    assert np.load(folder / "d'ici à.npy").tolist() == [0, 1, 2]


def test_nothing_outlives_a_killed_debugger(tmp_path):
    options = ["--batch", "--debugger", GDB, "--hang-after", "100", "--report", tmp_path]
    script = (
        "import gdb_torch, time; gdb_torch.breakpoint(); print('ON', flush=True); time.sleep(100)"
    )
    command = [
        *GDB_TORCH,
        "run",
        *options,
        *ex_options("torch-bt", "continue"),
        "--",
        OWN_PYTHON,
        "-c",
        script,
    ]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, text=True
    ) as debugger:
        assert "ON\n" in debugger.stdout
        tasks = Path(f"/proc/{debugger.pid}/task").glob("*/children")
        children = [pid for task in tasks for pid in task.read_text().split()]
        debugger.kill()
    assert len(children) >= 3 and all(
        map(exits_soon, children)
    )  # The program, the worker, the watcher.
