"""Starting a debugger with gdb-torch loaded."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from .. import paths
from ..plan import Plan
from . import debuggers, program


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
    parser.add_argument("--batch", action="store_true", help="leave when the commands have run")
    parser.add_argument("--debugger", metavar="PATH", help="the gdb or cuda-gdb to use")


def _trusted(started: program.Program) -> list[str]:
    """Scripts that gdb would decline at length: this checkout's, and the interpreter's own."""
    scripts = [f"{paths.PACKAGE.parent}/.gdbinit", f"{os.path.realpath(started.argv[0])}-gdb.py"]
    for shim in map(Path, started.argv[1:2]):  # pyenv chooses among these only as it runs.
        if started.is_wrapper and shim.parent.name == "shims":
            scripts += map(str, shim.parent.parent.glob("versions/*/bin/python*-gdb.py"))
    return [script for script in scripts if os.path.exists(script)]


def launch(
    debugger: str,
    command: list[str],
    breakpoints: list[str],
    commands: list[str],
    batch: bool,
    echo: bool = False,
    synchronous: bool = True,
) -> NoReturn:
    """Become the debugger."""
    environment = program.original_environment()
    started = program.resolve(command, environment)
    if synchronous and debuggers.has_gpu() and "CUDA_LAUNCH_BLOCKING" not in environment:
        environment["CUDA_LAUNCH_BLOCKING"] = "1"
        print(
            "gdb-torch: kernel launches are synchronous (CUDA_LAUNCH_BLOCKING=1), so that a fault "
            "stops with its launcher on the stack; --async turns that off",
            file=sys.stderr,
            flush=True,
        )
    environment, restore = program.carry(environment)
    plan = Plan(
        python=sys.executable,
        breakpoints=breakpoints,
        commands=commands,
        batch=batch,
        echo=echo,
        # env would take a path with "=" for a variable.
        exec_wrapper="" if "=" in started.argv[0] else restore,
        wrapper=started.argv[0] if started.is_wrapper else "",
        follow_children=started.forks,
    )
    loader = ascii(str(paths.LOADER))
    session = "__import__('importlib').import_module('gdb_torch.debugger.session')"
    arguments = [
        *(debugger, "-q", *["-batch"] * batch, *debuggers.OWN_PYTHON),
        *("-iex", f"python import runpy; runpy.run_path({loader}); del runpy"),
        *(
            word
            for path in _trusted(started)
            for word in ("-iex", f"add-auto-load-safe-path {path}")
        ),
        *("-ex", f"python {session}.start({plan.to_json()!a})"),
        *("--args", *started.argv),
    ]
    sys.stdout.flush()
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec keeps that.
        signal.signal(ignored, signal.SIG_DFL)
    os.execve(debugger, arguments, environment)
