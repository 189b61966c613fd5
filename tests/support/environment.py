"""The debugger, the Pythons and the torch that are under test."""

import os
import sys
from pathlib import Path

import torch

from tests.support.paths import CACHE, ROOT

TORCH = Path(torch.__file__).parent
_NEWER_GDB = CACHE / "gdb/bin/gdb"  # `make test` installs it where the system's is too old.
GDB = os.environ.get("GDB_TORCH_TEST_GDB", str(_NEWER_GDB) if _NEWER_GDB.exists() else "gdb")
HAS_GPU = torch.cuda.is_available()
# gdb-torch's own interpreter. The debugged programs use the one that runs the tests.
OWN_PYTHON = os.environ.get("GDB_TORCH_TEST_PYTHON", sys.executable)
GDB_TORCH = [OWN_PYTHON, str(ROOT / "gdb_torch/loader.py"), "cli.main"]
