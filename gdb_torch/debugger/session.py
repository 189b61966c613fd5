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
    family,
    interludes,
    output,
    restarts,
    serving,
    stops,
    stubs,
    syscalls,
    throws,
    why,
    worker,
)
from .reporting import Reporter
from .turns import BackgroundTurns, SharedTurns, Turns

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
        self.has_stopped = self._has_begun = self._is_over = False
        kind = BackgroundTurns if plan.attach else SharedTurns
        self.turns = kind(plan.commands, plan.shared) if plan.shared else Turns(plan.commands)
        if plan.is_childs:
            self.turns.on_taking = serving.Server().speak
        if plan.report or plan.hang_after:
            Reporter(plan)
        gdb.events.exited.connect(self._exited)
        gdb.events.stop.connect(self._stopped)
        gdb.events.gdb_exiting.connect(self._leaving)
        caches.on_resume(self.turns.release)
        why.before_showing = self.turns.take
        for event in (gdb.events.stop, gdb.events.exited, gdb.events.gdb_exiting):
            event.connect(self._restore_terminal)

    def _restore_terminal(self, _event: object) -> None:
        if self.turns.is_taken or not self.plan.is_childs:
            output.restore_terminal()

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

    def _exited(self, event: gdb.ExitedEvent) -> None:
        if event.inferior.num != 1:
            return
        self.status = getattr(event, "exit_code", None)
        if self.turns.is_taken and not self.plan.is_childs:
            children.end_if_orphaned()
        outcome = None if self.plan.is_childs else children.outcome()
        if outcome is not None:
            self.status = outcome
        if self.plan.is_childs or outcome is not None:
            self._is_over = True
            gdb.events.before_prompt.connect(lambda *_: self.finish())
        if self.status and not (self.plan.is_childs or why.latest):
            why.latest = min(children.failures(), key=lambda each: each.time, default=None)
        if not self.plan.is_childs and family.others():
            self.turns.take()  # A child may be at its own prompt.
            children.let_go()

    def _leaving(self, event: gdb.GdbExitingEvent) -> None:
        """To leave any of the debuggers at a stop is to end the whole program."""
        if gdb.selected_inferior().pid and (self.turns.is_taken or not self.plan.is_childs):
            gdb.flush()
            children.end_all(event.exit_code)
        self.turns.release()
        family.leave()
        if not self.plan.is_childs:
            children.let_go()
            for folder in self.plan.scratch:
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
        self.status, self._is_over = _UNUSABLE, self.plan.is_childs
        self.finish()

    def carry_out(self) -> None:
        self._has_begun = True
        try:
            if self.open():
                self.run_commands()
            else:
                self.status, self._is_over = _UNUSABLE, self.plan.is_childs
        except KeyboardInterrupt:
            self.status = 130
        self.finish()

    def run_commands(self) -> None:
        plan = self.plan
        if not (self.has_stopped or why.latest):
            if plan.commands and not (plan.is_childs or self.turns.count()):
                output.note("the program ended without stopping, so the -ex commands were not run")
            return
        while not self._is_over and (command := self.turns.next_command()):
            if plan.echo:
                print(f"\n{gdb.parameter('prompt')}{command}")
            self.execute(command, from_tty=plan.echo or not plan.batch)

    def finish(self) -> None:
        status = _FAILED if self.status is None else self.status
        if self.plan.batch or self._is_over:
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
        restarts.go_through(plan.wrapper)
    if plan.shared:
        family.plan = plan
        children.follow()
    interludes.register()
    session = _Session(plan)
    if plan.attach:
        attaching.attach(plan, session.carry_out, session.refuse)
    else:
        session.carry_out()
