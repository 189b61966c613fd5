"""The user's Python, the one with torch. It need not be the one that gdb-torch is installed in."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys

from ..errors import Error
from . import paths

_FIND_TORCH = "import importlib.util as u, sys; u.find_spec('torch') and print(sys.executable)"


class ProbeFailed(Error):
    """A probe has ended with an error in the user's Python."""

    def __init__(self, python: str, cause: str) -> None:
        super().__init__(f"{python} failed: {cause}")
        self.cause = cause


def add_option(parser: argparse.ArgumentParser) -> None:
    """Add the --python option, which `choose` reads."""
    parser.add_argument(
        "--python",
        metavar="PATH",
        help="the Python with torch (default: the active environment's, else gdb-torch's own)",
    )


def _default_candidates() -> list[str]:
    candidates = []
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if active:
        candidates.append(os.path.join(active, "bin", "python"))
    if sys.executable:
        candidates.append(sys.executable)
    return [*candidates, "python3"]


def choose(options: argparse.Namespace, required: bool = True) -> str:
    """The path of the Python that has torch.

    If --python names one, no other is tried. Otherwise the order is that of the activated
    environment, our own, and the one on PATH. If none has torch this raises Error or, when torch is
    not `required`, returns the named Python or our own.
    """
    candidates = [options.python] if options.python else _default_candidates()
    for name in candidates:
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
    """Run a module of `target/probes` there and return its output, or raise ProbeFailed."""
    finished = subprocess.run(
        [python, str(paths.LOADER), f"target.probes.{module}", *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if finished.returncode:
        complaints = finished.stderr.strip().splitlines()
        cause = complaints[-1] if complaints else f"status {finished.returncode}"
        raise ProbeFailed(python, cause)
    return finished.stdout
