"""gdb-torch calibrate says so when the Python has no torch."""

import os
import sys

from tests.support.environment import GDB_TORCH
from tests.support.paths import ROOT
from tests.support.processes import run, succeed


def test_calibrate_needs_torch(tmp_path):
    succeed(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    env = {**os.environ, "PYTHONPATH": ""}
    finished = run(*GDB_TORCH, "calibrate", "--python", tmp_path / "bin/python", env=env, cwd=ROOT)
    assert finished.returncode == 2
    assert finished.stdout.startswith(f"gdb-torch: {tmp_path}/bin/python has no torch.")
