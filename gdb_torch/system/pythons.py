"""The user's Python, the one with torch. It need not be the one that gdb-torch is installed in."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys

from ..errors import Error
from . import paths

_FIND_TORCH = "import importlib.util as u, sys; u.find_spec('torch') and print(sys.executable)"


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--python",
        metavar="PATH",
        help="the Python with torch (default: the active environment's, else gdb-torch's own)",
    )


def choose(options: argparse.Namespace, required: bool = True) -> str:
    """The first that has torch: the one named, an activated environment's, ours, that on PATH."""
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    implied = [active and os.path.join(active, "bin", "python"), sys.executable, "python3"]
    for name in [options.python] if options.python else filter(None, implied):
        python = paths.executable(name)
        if python is None:
            if options.python:
                raise Error(f"{name}: command not found")
            continue
        found = subprocess.run([python, "-c", _FIND_TORCH], cwd="/", capture_output=True)
        if found.stdout.strip():
            return os.fsdecode(found.stdout).rstrip("\n")
    python = paths.executable(options.python or sys.executable) or sys.executable
    if not required:
        return python
    raise Error(
        f"{python} has no torch. Install it with: {python} -m pip install torch, "
        "or name a Python that has it with --python"
    )


def run(python: str, module: str, *arguments: str) -> str:
    """The output of a module of gdb_torch.target.probes in that Python."""
    finished = subprocess.run(
        [python, str(paths.LOADER), f"target.probes.{module}", *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if finished.returncode:
        said = finished.stderr.strip().splitlines()
        raise Error(f"{python} failed: {said[-1] if said else f'status {finished.returncode}'}")
    return finished.stdout
