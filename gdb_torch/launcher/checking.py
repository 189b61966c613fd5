"""Prepares a job for `--check` and `--watch`."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from typing import Any

from ..errors import Error
from ..ipc import board
from ..ipc.settings import Checks, Job, Settings, Watch
from . import program

_PROBE = "import sys; sys.modules['gdb_torch']"


def checks_for(options: dict[str, dict[str, Any]], command: list[str], launcher: int) -> Checks:
    """The launchers of torchrun's ranks are given the board of the one that started torchrun."""
    outer = Settings.of(os.environ).checks
    path = outer.job.board if outer else _new_board("--check")
    return Checks(options, shlex.join(command), Job(path, launcher))


def watch_for(report: str, name: str, is_late: bool, against: str) -> Watch:
    job = Job(_new_board("--watch"), os.getpid())
    return Watch(report or os.getcwd(), name, is_late, job, against)


def _new_board(option: str) -> str:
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
    settings = Settings(loads_agent=True)
    variables = {**environment, **program.startup_variables(environment, settings)}
    if subprocess.run([*python, "-c", _PROBE], env=variables, capture_output=True).returncode:
        name = f"python -{flags}" if flags else started.argv[0]
        raise Error(f"{name} does not load gdb-torch, so {option} cannot run")
