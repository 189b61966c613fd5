"""The options that the commands which start a debugger share."""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace

from ..ipc.plan import Plan
from ..system import standard_streams

# "--watch" may be followed by the program, so argparse gets "--watch=NAME" as this other option.
WATCH_NAME = "--watch-calls-named"


def add_debugger_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-ex",
        "--ex",
        dest="commands",
        metavar="CMD",
        action="append",
        default=[],
        help="a debugger command to run at the first stop; they run in order, and may continue",
    )
    parser.add_argument(
        "--batch",
        action="store_true",
        help="leave when the commands have run; this is implied if the input is /dev/null",
    )
    parser.add_argument("--debugger", metavar="PATH", help="the gdb or cuda-gdb to use")


def add_stop_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-b",
        "--break",
        dest="breakpoints",
        metavar="LOC",
        action="append",
        default=[],
        help="stop at FILE:LINE, a function, an operator or a module; 'if CONDITION' may follow",
    )
    parser.add_argument(
        "--catch",
        dest="catches",
        metavar="TEXT",
        action="append",
        default=[],
        help="stop where an exception with this text is thrown; it takes torch-catch's options too",
    )


def plan_from(options: argparse.Namespace) -> Plan:
    """A plan with those of the options above that the command has."""
    given = ("breakpoints", "catches", "commands", "batch")
    plan = Plan(sys.executable, **{key: getattr(options, key) for key in given if key in options})
    return replace(plan, batch=plan.batch or standard_streams.input_is_empty())
