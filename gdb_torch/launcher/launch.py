"""Starting a debugger with gdb-torch loaded."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from ..ipc.plan import STARTUP, WATCH, Plan
from ..system import debuggers, paths
from . import children, program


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


def add_stop_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-b",
        "--break",
        dest="breakpoints",
        metavar="LOC",
        action="append",
        default=[],
        help="a breakpoint, such as FILE:LINE or FUNCTION, with an optional 'if CONDITION'",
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
    given = ("breakpoints", "catches", "commands", "batch")
    return Plan(sys.executable, **{key: getattr(options, key) for key in given if key in options})


def _trusted(started: program.Program) -> list[str]:
    """Scripts that gdb would decline at length: this checkout's, and the interpreter's own."""
    programs = filter(None, [started.argv[0], *map(shutil.which, ("python", "python3"))])
    scripts = [
        f"{paths.PACKAGE.parent}/.gdbinit",
        *{f"{os.path.realpath(p)}-gdb.py" for p in programs},
    ]
    for shim in map(Path, started.argv[1:2]):  # pyenv chooses among these only as it runs.
        if started.is_wrapper and shim.parent.name == "shims":
            scripts += map(str, shim.parent.parent.glob("versions/*/bin/python*-gdb.py"))
    return [script for script in scripts if os.path.exists(script)]


def launch(
    debugger: str,
    command: list[str],
    plan: Plan,
    synchronous: bool = True,
    follow: str = "auto",
    watch: bool = False,
) -> NoReturn:
    """Become the debugger, and start the program."""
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
    plan = replace(plan, command_line=shlex.join(command), wrapper=started.argv[0])
    for_program: dict[str, str] = {}
    if watch:
        folder = tempfile.mkdtemp(prefix="gdb-torch-")
        plan = replace(plan, scratch=[*plan.scratch, folder])
        wanted = {
            "folder": folder,
            "snapshots": plan.report or os.getcwd(),
        }
        for_program[WATCH] = json.dumps(wanted)
    if follow != "none":
        plan, more = children.prepare(debugger, plan, environment, forks=follow == "all")
        for_program.update(more)
    if for_program:
        for_program[STARTUP] = startup = str(paths.PACKAGE / "target/startup")
        search = environment.get("PYTHONPATH")  # As in sitecustomize.py, which undoes this.
        for_program["PYTHONPATH"] = startup if search is None else f"{startup}:{search or startup}"
    environment, restore = program.carry(environment, for_program)
    if "=" not in started.argv[0]:  # env would take such a path for a variable.
        plan = replace(plan, exec_wrapper=restore)
    exec_debugger(debugger, plan, started, environment, ["--args", *started.argv])


def exec_debugger(
    debugger: str,
    plan: Plan,
    started: program.Program,
    environment: dict[str, str],
    rest: list[str],
) -> NoReturn:
    loader = ascii(str(paths.LOADER))
    module = "python __import__('importlib').import_module('gdb_torch.debugger.session.{}')".format
    commands, is_batch = [f"{module('run')}.start({plan.to_json()!a})"], plan.batch
    if plan.attach and debuggers.is_cuda_gdb(debugger):  # See debugger/attaching.py.
        commands += [f"attach {plan.attach}", f"{module('attaching')}.after_command()"]
        is_batch = False
    early = []
    if "--args" in rest:  # Until the session begins. The debugger's handler would give status 0.
        early = ["-iex", "python import signal; signal.signal(15, signal.SIG_DFL); del signal"]
    arguments = [
        *(debugger, "-q", *["-batch"] * is_batch, *debuggers.OWN_PYTHON, *early),
        *("-iex", f"python import runpy; runpy.run_path({loader}); del runpy"),
        *(
            word
            for path in _trusted(started)
            for word in ("-iex", f"add-auto-load-safe-path {path}")
        ),
        *(word for command in commands for word in ("-ex", command)),
        *rest,
    ]
    program.replace_process(arguments, environment)
