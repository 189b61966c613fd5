"""Carries out `gdb-torch run` inside the debugger."""

from __future__ import annotations

import gdb

from ..plan import Plan
from . import output, stubs, worker, wrappers

_FAILED = 1


class _Outcome:
    """Follows the program's stops, for the exit status of a batch run."""

    def __init__(self) -> None:
        self.status: int | None = None
        self.has_stopped = False
        gdb.events.stop.connect(self._stopped)
        gdb.events.exited.connect(self._exited)

    def _stopped(self, event: gdb.StopEvent) -> None:
        thread = gdb.selected_thread()
        if thread is None or not thread.is_valid():
            return
        self.has_stopped = True
        if isinstance(event, gdb.SignalEvent):
            self.status = _FAILED
        elif isinstance(event, gdb.BreakpointEvent):
            self.status = 0

    def _exited(self, event: gdb.ExitedEvent) -> None:
        if event.inferior.num == 1:
            self.status = getattr(event, "exit_code", _FAILED)


def _execute(command: str, plan: Plan, from_tty: bool = False) -> bool:
    try:
        gdb.execute(command, from_tty=from_tty)
        if plan.follow_children:
            wrappers.pass_over_exits()
    except gdb.error as error:
        gdb.write(f"{error}\n", gdb.STDERR)
        return False
    return True


def start(plan_json: str) -> None:
    plan = Plan.from_json(plan_json)
    worker.launcher_python = plan.python
    stubs.is_wanted = True
    outcome = _Outcome()
    for setting in (
        "breakpoint pending on",
        "print thread-events off",
        "print inferior-events off",
    ):
        gdb.execute(f"set {setting}")
    gdb.execute("handle SIGPIPE nostop noprint pass", to_string=True)
    if plan.exec_wrapper:
        gdb.execute("set exec-wrapper " + plan.exec_wrapper)
    if plan.wrapper:
        wrappers.prepare(plan.wrapper, plan.follow_children)
    try:
        if all(_break(location) for location in plan.breakpoints) and _execute("run", plan):
            _run_commands(plan, outcome)
        else:
            outcome.status = 2
    except KeyboardInterrupt:
        outcome.status = 130
    if plan.batch:
        gdb.execute("set confirm off")
        gdb.execute(f"quit {_FAILED if outcome.status is None else outcome.status}")


def _break(location: str) -> bool:
    try:
        gdb.execute(f"break {location}", to_string=True)
    except gdb.error as error:
        output.note(f"cannot set the breakpoint {location}: {error}")
        return False
    return True


def _run_commands(plan: Plan, outcome: _Outcome) -> None:
    if plan.commands and not outcome.has_stopped:
        output.note("the program ended without stopping, so the -ex commands were not run")
        return
    for command in plan.commands:
        if plan.echo:
            print(f"\n{gdb.parameter('prompt')}{command}")
        _execute(command, plan, from_tty=plan.echo or not plan.batch)
