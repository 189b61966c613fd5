"""Prepares a job for `--check` and `--watch`."""

from __future__ import annotations

import os
import re
import subprocess
from dataclasses import replace

from ..errors import Error
from ..ipc import board
from ..ipc.plan import AGENT, CHECKS, Checks
from . import program

_PROBE = "import sys; sys.modules['gdb_torch']"


def variables_for(checks: Checks) -> dict[str, str]:
    """The launchers of torchrun's ranks are given the board of the one that started torchrun."""
    outer = os.environ.get(CHECKS)
    path = Checks.from_json(outer).board if outer else new_board("--check")
    return {CHECKS: replace(checks, board=path).to_json()}


def new_board(option: str) -> str:
    try:
        return board.create()
    except OSError as error:
        raise Error(f"{option} cannot share memory with the program: {error.strerror}") from None


def refuse_unreachable(started: program.Program, environment: dict[str, str], option: str) -> None:
    """Raise Error if that Python would run with no check, and so seem to have passed one."""
    if not started.is_python:
        return
    flags = ""
    for word in started.argv[1:]:
        letters = re.match(r"-([bBdEiIOPqsSuvx]*)", word)
        if not letters:
            break
        flags += re.sub("[^EIS]", "", letters[1])
        if word[letters.end() :].startswith(("c", "m")):
            break
    python = [started.argv[0], *([f"-{flags}"] if flags else [])]
    variables = {**environment, **program.startup_variables(environment), AGENT: "1"}
    if subprocess.run([*python, "-c", _PROBE], env=variables, capture_output=True).returncode:
        name = f"python -{flags}" if flags else started.argv[0]
        raise Error(f"{name} does not load gdb-torch, so {option} cannot run")
