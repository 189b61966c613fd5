"""Gives each Python child of the program a debugger of its own.

cuda-gdb cannot follow a child. gdb can, but with several processes it mislays their events: it
hangs in a vfork, or resumes one in the middle of an instruction.

target/startup/sitecustomize.py runs in the child, and calls `main` here. gdb attaches to the child.
cuda-gdb must be there before CUDA starts, so a new interpreter starts again under it; a fork cannot
start again, nor use CUDA, so it gets gdb.
"""

from __future__ import annotations

import fcntl
import json
import os
import shlex
import signal
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from ..ipc.plan import SHARED_FOLDER, Plan
from ..system import debuggers, paths
from . import program

_MODULE = [sys.executable, "-I", "-S", str(paths.LOADER), "launcher.children"]


def prepare(
    debugger: str, plan: Plan, environment: dict[str, str], forks: bool
) -> tuple[Plan, dict[str, str]]:
    """The plan for the first debugger, and the variables that lead children to theirs."""
    shared = Path(tempfile.mkdtemp(prefix="gdb-torch-"))
    scratch = [*plan.scratch, str(shared)]
    plan = replace(plan, shared=str(shared), scratch=scratch, first_debugger=os.getpid())
    childs = replace(plan, wrapper="", report="", hang_after=0, syscalls="", is_child=True)
    first = {"environment": environment, "plan": childs.to_json()}
    (shared / "first.json").write_text(json.dumps(first))
    chosen = {"attach": debugger, "fork": debugger}
    if debuggers.is_cuda_gdb(debugger):
        chosen = {"restart": debugger}
        gdb = paths.executable("gdb") if forks or plan.breakpoints or plan.catches else None
        chosen.update({"fork": gdb} if gdb and not debuggers.problem(gdb) else {})
    for role, path in chosen.items():
        (shared / role).write_bytes(os.fsencode("\0".join([*_MODULE, role, str(shared), path])))
    for number in (1, 2):  # If these are files, the other debuggers append to them.
        with suppress(OSError):
            fcntl.fcntl(number, fcntl.F_SETFL, fcntl.fcntl(number, fcntl.F_GETFL) | os.O_APPEND)
    return plan, {SHARED_FOLDER: str(shared)}


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C must draw no traceback of ours.
    role, *arguments = sys.argv[1:]
    if role == "restore":
        _restore(Path(arguments[0]), arguments[1:])
    shared, debugger, *rest = arguments
    try:
        first = json.loads(Path(shared, "first.json").read_text())
    except FileNotFoundError:  # The program has just ended.
        return (
            program.replace_process(rest, program.original_environment())
            if role == "restart"
            else None
        )
    plan = Plan.from_json(first["plan"])
    if role != "restart":
        pid, *rest = rest
        is_worker = role == "fork" or any("from multiprocessing." in word for word in rest)
        plan = replace(plan, attach=int(pid), resume=True, is_worker=is_worker)
        return _attach(debugger, plan, first)
    saved = Path(shared, f"child-{os.getpid()}.json")
    streams = {number: os.dup(number) for number in (0, 1, 2)}
    for copy in streams.values():
        os.set_inheritable(copy, True)
    saved.write_text(json.dumps([program.original_environment(), list(streams.items())]))
    wrapper = shlex.join([*_MODULE, "restore", str(saved)])
    _become(debugger, replace(plan, exec_wrapper=wrapper), first, rest[0], ["--args", *rest])


def _restore(saved: Path, command: list[str]) -> NoReturn:
    """Between the debugger and the child: give it back its own environment and streams."""
    environment, streams = json.loads(saved.read_text())
    for number, copy in streams:
        os.dup2(copy, number)
        os.close(copy)
    program.replace_process(command, environment)


def _attach(debugger: str, plan: Plan, first: dict[str, Any]) -> None:
    """Returns once the debugger holds the process."""
    try:
        python = os.readlink(f"/proc/{plan.attach}/exe")
    except (FileNotFoundError, ProcessLookupError):  # Its parent has killed it meanwhile.
        return
    helper = os.fork()
    if not helper:
        os.setpgid(0, 0)  # Signals for the program are not for it.
        with suppress(OSError):
            os.chdir(f"/proc/{plan.first_debugger}/cwd")
        _become(debugger, plan, first, python, [])
    held = Path(plan.shared, f"told-process-{plan.attach}")
    while held.parent.exists() and not held.exists() and not os.waitpid(helper, os.WNOHANG)[0]:
        time.sleep(0.01)


def _become(
    debugger: str, plan: Plan, first: dict[str, Any], python: str, rest: list[str]
) -> NoReturn:
    from . import launch

    streams = [  # The child's own may be pipes that its parent reads.
        os.devnull if plan.batch else f"/proc/{plan.first_debugger}/fd/0",
        f"{plan.shared}/stdout",
        f"/proc/{plan.first_debugger}/fd/2",
    ]
    for number, path in enumerate(streams):
        with suppress(OSError):
            os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY), number)
    environment = {**first["environment"], "SHELL": "/bin/sh"}
    launch.exec_debugger(debugger, plan, program.Program([python]), environment, rest)
