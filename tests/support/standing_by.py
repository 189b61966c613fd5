"""Runs a program under standby."""

import sys
import textwrap
from pathlib import Path

from tests.support.environment import GDB_TORCH
from tests.support.processes import ex_options, last_json, run

STANDBY = [*GDB_TORCH, "run", "--standby", "--batch"]


def stand_by(*options, script, **more):
    """`gdb-torch run --standby --batch` on Python code, on a script's path, or on a command."""
    if isinstance(script, str):
        script = [sys.executable, "-c", textwrap.dedent(script)]
    elif isinstance(script, Path):
        script = [sys.executable, script]
    finished = run(*STANDBY, *options, "--", *script, **more)
    print(finished.stdout)
    assert "internal error" not in finished.stdout and "Python Exception" not in finished.stdout
    return finished


def why(*options, script, **more):
    """The JSON of the failure, which must have ended the job with status 1. It has the text too."""
    finished = stand_by(*options, *ex_options("torch-why --json"), script=script, **more)
    assert finished.returncode == 1 and "could not be examined" not in finished.stdout
    return {**last_json(finished.stdout), "text": finished.stdout}
