"""Finding a debugger whose Python works."""

from __future__ import annotations

import glob
import os
import subprocess
import sys
from typing import Iterator

from ..errors import Error
from . import paths

# The user's PYTHONHOME and PYTHONPATH are meant for their Python, not for the debugger's.
OWN_PYTHON = ["-eiex", "set python ignore-environment on"]

# A broken installation still passes `print(1)`.
_PROBE = "python import gdb.printing, sys; print('usable', sys.version_info >= (3, 8) and hasattr(gdb, 'with_parameter'))"  # noqa: E501


def has_gpu() -> bool:
    """Whether this machine has an NVIDIA GPU that CUDA_VISIBLE_DEVICES does not hide."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and bool(glob.glob("/dev/nvidia[0-9]*") or os.path.exists("/dev/dxg"))


def problem(debugger: str) -> str | None:
    """Start the debugger, and return why gdb-torch cannot run in it, or None if it can."""
    try:
        probe = subprocess.run(
            [debugger, "-nx", "-batch", *OWN_PYTHON, "-ex", _PROBE],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
        )
    except OSError as error:
        return str(error.strerror)
    except subprocess.TimeoutExpired:
        return "it did not start within a minute"
    if "usable True" in probe.stdout:
        return None
    if "usable False" in probe.stdout or "-eiex" in probe.stderr:
        return "it is too old: gdb 12.1 and Python 3.8 are needed"
    complaints = probe.stderr.strip().splitlines()
    return f"it has no working Python ({complaints[-1] if complaints else 'it said nothing'})"


def is_cuda_gdb(debugger: str) -> bool:
    """Whether the program's name, or the name that it links to, is that of cuda-gdb."""
    return "cuda-gdb" in os.path.basename(debugger) + os.path.basename(os.path.realpath(debugger))


def cuda_debuggers() -> Iterator[str]:
    """The path of every installed cuda-gdb: those on PATH first, then those in CUDA toolkits."""
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    homes += sorted(glob.glob("/usr/local/cuda-*"), reverse=True)
    folders = [*os.get_exec_path(), *(os.path.join(home, "bin") for home in homes if home)]
    seen = set()
    for folder in folders:
        path = paths.executable("cuda-gdb", folder)
        if path and os.path.realpath(path) not in seen:
            seen.add(os.path.realpath(path))
            yield path


CUDA_GDB_FIX = (
    "install a Python 3.8 to 3.12 with its shared library (apt install libpython3-dev), "
    "or run: conda install -c conda-forge 'cuda-gdb=*=py*'"
)
GDB_FIX = "install it with: sudo apt install gdb (or: conda install -c conda-forge gdb)"


def choose(requested: str | None, may_use_gpu: bool = True) -> str:
    """The path of the debugger to use. Raises Error, with the fix, if none works.

    Unless one is requested, it is cuda-gdb where there is a GPU and its Python works, and otherwise
    gdb.
    """
    if requested:
        cause = problem(requested)
        if cause:
            raise Error(f"cannot use the debugger {requested}: {cause}")
        return paths.executable(requested) or requested
    gdb = paths.executable("gdb")
    on_gpu = may_use_gpu and has_gpu()
    candidates = [*cuda_debuggers(), gdb] if on_gpu else [gdb, *cuda_debuggers()]
    refusals: list[str] = []
    for debugger in candidates:
        if debugger is None:
            continue
        cause = problem(debugger)
        if cause is None:
            if on_gpu and debugger == gdb:
                why = f"{refusals[0]}; {CUDA_GDB_FIX}" if refusals else "cuda-gdb was not found"
                print(f"gdb-torch: using gdb, which cannot stop in kernels: {why}", file=sys.stderr)
            return debugger
        refusals.append(f"{debugger}: {cause}")
    reasons = "".join(f" ({refusal})" for refusal in refusals)
    raise Error(f"no usable gdb was found{reasons}; {GDB_FIX}")
