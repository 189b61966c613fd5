"""Carries out `gdb-torch run`, `attach` and `core` inside the debugger."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress

import gdb

from ..plan import Plan
from . import (
    attaching,
    caches,
    children,
    cuda,
    interludes,
    output,
    stops,
    stubs,
    syscalls,
    throws,
    unresolved,
    why,
    worker,
)
from .reporting import Reporter
from .turns import SharedTurns, Turns

_FAILED, _UNUSABLE = 1, 2
_SETTINGS = (
    "breakpoint pending on",
    "print thread-events off",
    "print inferior-events off",
    "print symbol-loading off",
)
# torch makes dozens of driver calls that it expects to fail, and each would get a warning.
_CUDA_SETTINGS = ("api_failures hide", "driver_logs off")
_ROUTINE_SIGNALS = "SIGPIPE SIGTERM SIGHUP SIGUSR1 SIGUSR2 SIGCONT SIGXCPU"


class _Session:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.status: int | None = None  # For the end of a batch run.
        self.has_stopped = self._has_begun = False
        self.shared = SharedTurns(plan.commands, plan.shared) if plan.shared else None
        self.turns = self.shared or Turns(plan.commands)
        self.is_childs = plan.is_childs
        self.reporter = None
        gdb.events.exited.connect(self._exited)  # Before the reporter's, to give it a child's news.
        if plan.report or plan.hang_after:
            self.reporter = Reporter(plan)
        gdb.events.stop.connect(self._stopped)
        gdb.events.gdb_exiting.connect(self._leaving)
        caches.on_resume(self._resumed)
        why.before_showing = self.turns.take

    @property
    def is_alone(self) -> bool:
        return not (self.shared and (self.is_childs or self.shared.has_others))

    def _stopped(self, event: gdb.StopEvent) -> None:
        thread = gdb.selected_thread()
        if thread is None or not thread.is_valid() or interludes.is_pending():
            return
        self.has_stopped = True
        if isinstance(event, gdb.SignalEvent) or stops.is_failure():
            self.status = _FAILED
        elif isinstance(event, gdb.BreakpointEvent) or stops.is_python_breakpoint():
            self.status = 0
        if self._has_begun:
            self.turns.take()

    def _resumed(self) -> None:
        self.turns.release()
        if self.shared and not self.has_stopped:
            self.shared.hold(gdb.selected_inferior().pid, self.is_childs)

    def _exited(self, event: gdb.ExitedEvent) -> None:
        if event.inferior.num != 1:
            return
        self.status = getattr(event, "exit_code", interludes.buried_status)
        if self.shared and self.is_childs:
            gdb.events.before_prompt.connect(lambda *_: self.finish())
        elif self.shared:
            self.status, failure = self.shared.outcome() or (self.status, None)
            if failure and self.reporter:
                self.reporter.failed(failure)

    def _leaving(self, _event: object) -> None:
        for folder in () if self.is_childs else self.plan.scratch:
            shutil.rmtree(folder, ignore_errors=True)

    def execute(self, command: str, from_tty: bool = False) -> bool:
        try:
            gdb.execute(command, from_tty=from_tty)
            interludes.settle()
        except gdb.error as error:
            gdb.write(f"{error}\n", gdb.STDERR)
            return False
        return True

    def open(self) -> bool:
        """Get to the first stop, or the end."""
        plan = self.plan
        if not all(map(self.execute, plan.opening)):
            return False
        requests = [f"break {place}" for place in plan.breakpoints]
        if not all(map(_request, [*requests, *(f"torch-catch {each}" for each in plan.catches)])):
            return False
        if plan.syscalls:
            syscalls.log_to(plan.syscalls)
        if plan.opening:
            self.status, self.has_stopped = 0, True
            if not plan.commands:
                self.execute("torch-why", from_tty=not plan.batch)
            return True
        if plan.attach and not plan.resume:
            self.status, self.has_stopped = 0, True
            return True
        self.has_stopped = False
        return self.execute("continue" if plan.attach else "run")

    def refuse(self, cause: str) -> None:
        output.note(f"cannot attach to {self.plan.attach}: {cause}")
        self.status = _UNUSABLE
        self.finish()

    def carry_out(self) -> None:
        self._has_begun = True
        try:
            if self.open():
                self.run_commands()
            else:
                self.status = _UNUSABLE
        except KeyboardInterrupt:
            self.status = 130
        self.finish()

    def run_commands(self) -> None:
        plan = self.plan
        is_alone = self.is_alone
        if not (self.has_stopped or (why.latest and is_alone)):
            if plan.commands and is_alone:
                output.note("the program ended without stopping, so the -ex commands were not run")
            return
        while (is_alone or gdb.selected_thread()) and (command := self.turns.next_command()):
            if plan.echo:
                print(f"\n{gdb.parameter('prompt')}{command}")
            self.execute(command, from_tty=plan.echo or not plan.batch)

    def finish(self) -> None:
        status = _FAILED if self.status is None else self.status
        is_alive = any(inferior.pid for inferior in gdb.inferiors())
        if self.plan.batch or (self.is_childs and not is_alive):
            if self.shared and is_alive and status != _UNUSABLE:
                gdb.flush()
                self.shared.end_all(status, why.latest)
            with suppress(gdb.error):  # It is set, even if the selected thread has just died.
                gdb.execute("set confirm off")
            try:
                gdb.execute(f"quit {status}")
            except gdb.error:  # cuda-gdb can fail to detach, and would then wait for ever.
                gdb.flush()
                os._exit(status)


def _request(command: str) -> bool:
    try:
        gdb.execute(command, to_string=True)
    except gdb.error as error:
        output.note(f"cannot {command.replace('break', 'set the breakpoint', 1)}: {error}")
        return False
    return True


def start(plan_json: str) -> None:
    plan = Plan.from_json(plan_json)
    worker.launcher_python, throws.command_line = plan.python, plan.command_line or "PROGRAM"
    stubs.is_wanted = why.always = True
    for setting in _SETTINGS:
        gdb.execute(f"set {setting}")
    for setting in _CUDA_SETTINGS if cuda.is_cuda_gdb() else ():
        with suppress(gdb.error):
            gdb.execute(f"set cuda {setting}")
    gdb.execute(f"handle {_ROUTINE_SIGNALS} nostop noprint pass", to_string=True)
    if plan.exec_wrapper:
        gdb.execute("set exec-wrapper " + plan.exec_wrapper)
    if plan.wrapper:
        children.restart_through(plan.wrapper)
    if plan.follow_children:
        children.follow()
    interludes.register()
    for event in (gdb.events.stop, gdb.events.exited, gdb.events.gdb_exiting):
        event.connect(output.restore_terminal)
    session = _Session(plan)
    unresolved.is_wanted = lambda: session.is_alone
    if plan.attach:
        attaching.attach(plan, session.carry_out, session.refuse)
    else:
        session.carry_out()
