"""Carries out `gdb-torch run`, `attach` and `core` inside the debugger."""

from __future__ import annotations

import os
import shutil
import signal
from contextlib import suppress

import gdb

from ...ipc.plan import Plan
from ..diagnosis import stops, throws
from ..gdbapi import caches, output
from ..inferior import cuda, plt_stubs, worker
from . import (
    attaching,
    child_server,
    children,
    family,
    forwarding,
    internal_stops,
    restarts,
    signals,
    streams,
    syscalls,
    why,
)
from .prompt_lock import BackgroundTurns, SharedTurns, Turns
from .reporting import Reporter

_FAILED, _UNUSABLE = 1, 2
_SETTINGS = (
    "breakpoint pending on",
    "print thread-events off",
    "print inferior-events off",
    "print symbol-loading off",
)
# torch makes dozens of driver calls that it expects to fail, and each would get a warning.
_CUDA_SETTINGS = ("api_failures hide", "driver_logs off")
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


class _Session:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.status: int | None = None  # For the end of a batch run.
        self.has_stopped = self._has_begun = self._is_over = False
        self._ending_signal: int | None = None  # What ended the program, if that was no failure.
        self._is_told_to_end = False
        kind = BackgroundTurns if plan.attach else SharedTurns
        self.turns = kind(plan.commands, plan.shared) if plan.shared else Turns(plan.commands)
        self._policy = signals.Policy(plan)
        self._stdout: streams.Stream | None = None
        self._server: child_server.Server | None = None
        self._forwarder: forwarding.Forwarder | None = None
        self._reporter: Reporter | None = None
        is_launched = not (plan.attach or plan.opening)
        if is_launched or plan.is_child:
            self._stdout = streams.stdout = self._prepare_stdout()
            if plan.is_child:
                self._server = child_server.Server(self._stdout)
                self.turns.on_taking = self._server.speak
        if is_launched:
            self._forwarder = forwarding.Forwarder(plan)
            self._forwarder.after_delivery = self._signalled
            gdb.events.stop.connect(self._halted)
            gdb.events.exited.connect(self._halted)
            if plan.report or plan.hang_after:
                self._reporter = Reporter(plan, self._forwarder)
        elif plan.is_child:  # The child gets its own copy of a signal that is sent to all.
            forwarding.ignore_signals()
        internal_stops.judge_signal = self._judge_signal
        gdb.events.exited.connect(self._exited)
        gdb.events.stop.connect(self._stopped)
        gdb.events.gdb_exiting.connect(self._leaving)
        caches.on_resume(self.turns.release)
        why.before_showing = self.turns.take
        for event in (gdb.events.stop, gdb.events.exited, gdb.events.gdb_exiting):
            event.connect(self._restore_terminal)

    def _prepare_stdout(self) -> streams.Stream:
        stdout = streams.Stream(1, diverts_notices=self.plan.batch)
        if self.plan.batch:
            caches.on_resume(stdout.hold)
            stdout.keep_flowing()
        if self.plan.shared and not self.plan.is_child:  # For the debuggers of children.
            os.symlink(f"/proc/{os.getpid()}/fd/{stdout.real}", f"{self.plan.shared}/stdout")
        return stdout

    def _judge_signal(self, name: str) -> None:
        is_reporters = name == "SIGINT" and self._reporter and self._reporter.has_interrupted
        if self._has_begun and not is_reporters and not cuda.focus():
            self._policy.judge(name)

    def _signalled(self, number: int) -> None:
        """In the forwarder's thread. A job that is told to end must not wait at a prompt."""
        if number in _ENDING_SIGNALS and not self.plan.batch:
            self._is_told_to_end = True
            gdb.post_event(self._leave_prompt)

    def _halted(self, _event: object) -> None:
        if self._is_told_to_end:
            gdb.post_event(self._leave_prompt)

    def _leave_prompt(self) -> None:
        """Let the program get the signal, and end with it. Here `continue` does not wait."""
        thread = gdb.selected_thread()
        if thread is None:
            self._is_over = True
            self.finish()
        elif thread.is_stopped() and internal_stops.is_pending():
            internal_stops.settle()
        elif thread.is_stopped():
            for breakpoint in gdb.breakpoints():
                breakpoint.enabled = False
            self.execute("continue")

    def _restore_terminal(self, _event: object) -> None:
        if self.turns.is_taken or not self.plan.is_child:
            output.restore_terminal()

    def _stopped(self, event: gdb.StopEvent) -> None:
        thread = gdb.selected_thread()
        if self._stdout and internal_stops.is_pending():
            self._stdout.drop_signal_stop()
        if thread is None or not thread.is_valid() or internal_stops.is_pending():
            return
        if self._stdout and not self.plan.is_child:
            self._stdout.release()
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
        if self._stdout and not self._stdout.is_quiet:
            self._stdout.release()
        self.status = getattr(event, "exit_code", None)
        self._ending_signal = signals.ending_signal() if self.status is None else None
        if self._ending_signal:
            self.status = 128 + self._ending_signal
            if self._forwarder and self._ending_signal in self._forwarder.sent_to_one:
                children.send(self._ending_signal)  # Nothing is left of the program to end them.
        if self.turns.is_taken and not self.plan.is_child:
            children.end_if_orphaned()
        outcome = None if self.plan.is_child else children.outcome()
        if outcome is not None:
            self.status = outcome
        if self.plan.is_child or outcome is not None:
            self._is_over = True
            gdb.events.before_prompt.connect(lambda *_: self.finish())
        if self.status and not (self.plan.is_child or why.latest):
            why.latest = min(children.failures(), key=lambda each: each.time, default=None)
        if not self.plan.is_child and family.others():
            self.turns.take()  # A child may be at its own prompt.
            children.let_go()

    def _leaving(self, event: gdb.GdbExitingEvent) -> None:
        """To leave any of the debuggers at a stop is to end the whole program."""
        if gdb.selected_inferior().pid and (self.turns.is_taken or not self.plan.is_child):
            gdb.flush()
            children.end_all(event.exit_code)
        self.turns.release()
        family.leave()
        if not self.plan.is_child:
            children.let_go()
            for folder in self.plan.scratch:
                shutil.rmtree(folder, ignore_errors=True)
        if self._forwarder and self._ending_signal and event.exit_code == self.status:
            signals.end_debugger_by(self._ending_signal)

    def execute(self, command: str, from_tty: bool = False) -> bool:
        try:
            gdb.execute(command, from_tty=from_tty)
            internal_stops.settle()
        except gdb.error as error:
            if not self._has_lost_child():
                gdb.write(f"{error}\n", gdb.STDERR)
            return False
        return True

    def _has_lost_child(self) -> bool:
        """A parent may kill its child at any moment, and that is nothing to report."""
        plan = self.plan
        return bool(plan.is_child and plan.attach and attaching.has_died(plan.attach))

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
        if plan.attach and not plan.is_child and stops.is_failure():
            why.explain_stop(is_news="torch-why" not in plan.commands)
            output.note("the CUDA driver ends a process that has faulted once the debugger leaves")
            self.status, self.has_stopped = _FAILED, True
            return True
        if plan.attach and not plan.resume:
            self.status, self.has_stopped = 0, True
            return True
        self.has_stopped = False
        return self.execute("continue" if plan.attach else "run")

    def refuse(self, cause: str) -> None:
        why.is_attaching = False
        if not self._has_lost_child():
            if self._server:
                self._server.attached()
            output.note(f"cannot attach to {self.plan.attach}: {cause}")
        self.status, self._is_over = _UNUSABLE, self.plan.is_child
        self.finish()

    def carry_out(self) -> None:
        self._has_begun, why.is_attaching = True, False
        if self._server:
            self._server.attached()
        try:
            if self.open():
                self.run_commands()
            else:
                self.status, self._is_over = _UNUSABLE, self.plan.is_child
        except KeyboardInterrupt:
            self.status = 130
        self.finish()

    def run_commands(self) -> None:
        plan = self.plan
        if not (self.has_stopped or why.latest):
            if plan.commands and not (plan.is_child or self.turns.count()):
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
    plt_stubs.is_wanted = why.always = True
    for setting in _SETTINGS:
        gdb.execute(f"set {setting}")
    for setting in _CUDA_SETTINGS if cuda.is_cuda_gdb() else ():
        with suppress(gdb.error):
            gdb.execute(f"set cuda {setting}")
    if plan.exec_wrapper:  # One that the user has set runs inside ours.
        gdb.execute(f"set exec-wrapper {plan.exec_wrapper} {gdb.parameter('exec-wrapper') or ''}")
    if plan.wrapper:
        restarts.go_through(plan.wrapper)
    if plan.shared:
        family.plan = plan
        children.follow()
    try:
        session = _Session(plan)
    except FileNotFoundError:
        if not (plan.is_child and plan.attach) or os.path.isdir(plan.shared):
            raise
        os._exit(0)  # The program has ended while this debugger was starting.
    if plan.attach:
        why.is_attaching = True
        attaching.attach(plan, session.carry_out, session.refuse)
    else:
        session.carry_out()
