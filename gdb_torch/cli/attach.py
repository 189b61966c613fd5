"""Attach to a running process. Leaving the debugger lets it go on.

Example: gdb-torch attach 4242 --batch -ex 'torch-bt --all'

With -b or --catch it runs on to that stop, and the -ex commands run there.
"""

from __future__ import annotations

import argparse
import os
from dataclasses import replace
from pathlib import Path

from ..errors import Error
from ..launcher import program
from ..launcher.debugger import exec_debugger
from ..system import debuggers, tracing
from .options import add_debugger_options, add_stop_options, plan_from


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pid", metavar="PID", type=int)
    add_stop_options(parser)
    add_debugger_options(parser)


def execute(options: argparse.Namespace) -> int:
    cause = tracing.refusal(options.pid)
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
