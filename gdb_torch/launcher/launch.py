"""Starts a program under a debugger, with the environment that its options need."""

from __future__ import annotations

import json
import os
import shlex
import sys
import tempfile
from dataclasses import replace
from typing import NoReturn

from ..ipc.plan import AGENT, SHARED_FOLDER, WATCH, Checks, Plan
from ..system import debuggers
from . import checking, children, program
from .debugger import exec_debugger


def watch_settings(folder: str, report: str, watch: bool | str, is_late: bool) -> str:
    """`folder` is where the program tells its debugger of a bad call."""
    name = watch if isinstance(watch, str) else ""
    snapshots = report or os.getcwd()
    job = Checks(board=checking.new_board("--watch"), launcher=os.getpid())
    settings = {"folder": folder, "snapshots": snapshots, "name": name, "late": is_late}
    return json.dumps({**settings, "job": job.to_json()})


def launch(
    debugger: str,
    command: list[str],
    plan: Plan,
    synchronous: bool = True,
    follow: str = "auto",
    watch: bool | str = False,
    keeps_log: bool = True,
    variables: dict[str, str] | None = None,
    watches_late: bool = False,
) -> NoReturn:
    """Replace this process with the debugger, which starts the program.

    `follow` says which children get debuggers of their own: "auto", "all" or "none". `watch` is
    True for rasterizers, or a pattern of names. `variables` are added to the environment of each
    Python in the program.
    """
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
    for_program = dict(variables or {})
    if watch:
        folder = tempfile.mkdtemp(prefix="gdb-torch-")
        plan = replace(plan, scratch=[*plan.scratch, folder])
        for_program[WATCH] = watch_settings(folder, plan.report, watch, watches_late)
    if follow != "none":
        plan = children.prepare(debugger, plan, environment, follows_forks=follow == "all")
        for_program.update({SHARED_FOLDER: plan.shared, **children.preload(environment)})
    if keeps_log and (for_program or started.is_python):
        for_program[AGENT] = "1"
    if for_program:
        for_program.update(program.startup_variables(environment))
    environment, restore = program.carry(environment, for_program)
    if "=" not in started.argv[0]:  # env would take such a path for a variable.
        plan = replace(plan, exec_wrapper=restore)
    exec_debugger(debugger, plan, started, environment, ["--args", *started.argv])
