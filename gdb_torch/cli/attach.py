"""Attach to a running process. Leaving the debugger lets it go on.

Example: gdb-torch attach 4242 --batch -ex 'torch-bt --all'

With -b or --catch it runs on to that stop, and the -ex commands run there.
"""

from __future__ import annotations

import argparse
import os
import pwd
from dataclasses import replace
from pathlib import Path

from ..errors import Error
from ..launcher import program
from ..launcher.debugger import exec_debugger
from ..system import debuggers, log, procfs
from .options import add_debugger_options, add_stop_options, plan_from

YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
_RESTART = 'start it with "gdb-torch run"'


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pid", metavar="PID", type=int)
    add_stop_options(parser)
    add_debugger_options(parser)


def execute(options: argparse.Namespace) -> int:
    cause = refusal(options.pid)
    if cause:
        raise Error(f"cannot attach to {options.pid}: {cause}")
    resume = bool(options.breakpoints or options.catches)
    plan = replace(plan_from(options), attach=options.pid, resume=resume)
    try:
        started = program.Program([os.readlink(f"/proc/{options.pid}/exe")])
        uses_gpu = "/libcuda.so" in Path(f"/proc/{options.pid}/maps").read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        raise Error(f"cannot attach to {options.pid}: it has exited") from None
    debugger = debuggers.choose(options.debugger, may_use_gpu=uses_gpu or resume)
    exec_debugger(debugger, plan, started, program.original_environment())


def refusal(pid: int) -> str | None:
    """Why the system would refuse, and the way around. Opening its memory needs the same right."""
    status = procfs.status(pid)
    if not status:
        return "there is no such process here; one in a container has another number outside it"
    if procfs.has_ended(pid):
        return "it has already exited"
    if tracer := procfs.tracer(pid):
        return f"process {tracer} is tracing it already; detach that one first"
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except OSError:
        scope = int(YAMA.read_text()) if YAMA.exists() else 0
        user = int(status["Uid"].split()[0])
        return explain_denial(user, os.stat(f"/proc/{pid}/mem").st_uid, scope)
    return None


def explain_denial(user: int, files_owner: int, yama_scope: int) -> str:
    if user != os.geteuid():
        name = str(user)
        with log.expected(KeyError):  # The user may have no name.
            name = pwd.getpwuid(user).pw_name
        return f"it belongs to {name}; attach as that user, or {_RESTART}"
    if files_owner != user:
        return f"it has made itself undumpable, or changed its user; {_RESTART}"
    if yama_scope == 1:
        return (
            "Yama (kernel.yama.ptrace_scope = 1) lets only its ancestors trace it. Without root, "
            f"{_RESTART}, or have it call gdb_torch.allow_debugger() or wait_for_debugger()"
        )
    if yama_scope:
        return (
            f"Yama (kernel.yama.ptrace_scope = {yama_scope}) forbids all tracing without root. "
            'A core file needs none: "ulimit -c unlimited", kill -ABRT, then "gdb-torch core"'
        )
    return f"a container or a security module forbids it; add --cap-add=SYS_PTRACE, or {_RESTART}"
