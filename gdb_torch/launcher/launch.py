"""Starts a program under a debugger, with the environment that its options need."""

from __future__ import annotations

import shlex
import sys
import tempfile
from dataclasses import replace
from typing import NoReturn

from ..agent import places
from ..agent.breakpoints_abi import PlaceKind
from ..errors import Error
from ..ipc.plan import Plan
from ..ipc.settings import Settings
from ..system import debuggers
from . import children, program, standby
from .debugger import exec_debugger


def launch(
    debugger: str,
    command: list[str],
    plan: Plan,
    settings: Settings,
    synchronous: bool = True,
    follow: str = "auto",
    keeps_log: bool = True,
) -> NoReturn:
    """Replace this process with the debugger, which starts the program.

    `follow` says which children get debuggers of their own: "auto", "all" or "none".
    """
    environment = program.original_environment()
    started = program.resolve(command, environment)
    may_load_agent = keeps_log and not standby.is_libtorch_program(started)
    plan, settings = _with_breakpoints(plan, settings, started, environment, may_load_agent)
    if synchronous and debuggers.has_gpu() and "CUDA_LAUNCH_BLOCKING" not in environment:
        environment["CUDA_LAUNCH_BLOCKING"] = "1"
        print(
            "gdb-torch: kernel launches are synchronous (CUDA_LAUNCH_BLOCKING=1), so that a fault "
            "stops with its launcher on the stack; --async turns that off",
            file=sys.stderr,
            flush=True,
        )
    plan = replace(plan, command_line=shlex.join(command), wrapper=started.argv[0])
    for_program = {}
    if settings.watch:
        settings = replace(settings, posts=tempfile.mkdtemp(prefix="gdb-torch-"))
        plan = replace(plan, scratch=[*plan.scratch, settings.posts])
    if follow != "none":
        plan = children.prepare(debugger, plan, environment, follows_forks=follow == "all")
        settings = replace(settings, shared=plan.shared)
        if library := children.library():
            settings, own = replace(settings, preload=library), environment.get("LD_PRELOAD")
            for_program["LD_PRELOAD"] = library if own is None else f"{own}:{library}"
    if keeps_log and (settings != Settings() or started.is_python):
        settings = replace(settings, loads_agent=True)
    if settings != Settings():
        for_program.update(program.startup_variables(environment, settings))
    environment, restore = program.carry(environment, for_program)
    if "=" not in started.argv[0]:  # env would take such a path for a variable.
        plan = replace(plan, exec_wrapper=restore)
    exec_debugger(debugger, plan, started, environment, ["--args", *started.argv])


def _with_breakpoints(
    plan: Plan,
    settings: Settings,
    started: program.Program,
    environment: dict[str, str],
    may_load_agent: bool,
) -> tuple[Plan, Settings]:
    """Raises Error for a breakpoint on a line, an operator or a module that cannot be set."""
    around = places.Surroundings.of_command(started.argv, environment.get("PYTHONPATH", ""))
    arguments = []
    for given in plan.breakpoints:
        try:
            argument, place = places.settled(given, around, may_load_agent)
        except Error as error:
            raise Error(f"cannot set the breakpoint {given}: {error}") from None
        arguments.append(argument)
        if place and place.kind is PlaceKind.LINE:
            settings = replace(settings, stops_at_lines=True)
    return replace(plan, breakpoints=arguments, loads_agent=may_load_agent), settings
