"""Start a program under the debugger.

Example: gdb-torch run -b forward.cu:497 -- python train.py -s data

With --batch the exit status is the program's own if it exits, 0 if it ends at a
breakpoint, and 1 if it ends at a failure.
"""

from __future__ import annotations

import argparse

from ..errors import Error
from . import debuggers, launch


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- PROGRAM [ARGS...]"
    parser.add_argument(
        "-b",
        "--break",
        dest="breakpoints",
        metavar="LOC",
        action="append",
        default=[],
        help="a breakpoint, such as FILE:LINE or FUNCTION, with an optional 'if CONDITION'",
    )
    launch.add_debugger_options(parser)
    parser.add_argument(
        "--async",
        dest="synchronous",
        action="store_false",
        help="leave kernel launches asynchronous, rather than setting CUDA_LAUNCH_BLOCKING=1",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def execute(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise Error("name a program to run, as in: gdb-torch run -- python train.py")
    debugger = debuggers.choose(options.debugger)
    launch.launch(
        debugger,
        command,
        options.breakpoints,
        options.commands,
        options.batch,
        synchronous=options.synchronous,
    )
