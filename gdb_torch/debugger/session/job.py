"""The program that `gdb-torch run`, `attach` or `core` has given to this debugger.

A job looks after what a plain debugger leaves alone: the program's signals, its standard output,
its children, its report and the exit status. The session tells it of each event.
"""

from __future__ import annotations

import atexit
import os
import shutil
import signal
import time

import gdb

from ...failures import succession, threads
from ...failures.failure import Failure
from ...ipc.held_abi import Reason
from ...ipc.mailbox import Topic
from ...system import log
from ..diagnosis.stops import FATAL_SIGNALS, Kind, Stop
from ..gdbapi import output
from ..inferior import cuda
from . import attaching, forwarding, own_crash, prompt_lock, signals
from .child_server import ChildServer
from .family import Family
from .hangs import HangWatch, KernelProbe
from .held import HeldJob
from .internal_stops import InternalStops
from .reporting import Reporter
from .streams import Stream
from .syscalls import SyscallLog

FAILED, UNUSABLE = 1, 2  # Exit statuses.
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_CRASHES = (Kind.ABORT, Kind.FATAL_SIGNAL, Kind.OTHER)  # The last, only if a signal caused it.
_GRACE_SECONDS = 3
_ABANDONED = (
    "the debugger of process {} has died. It left its breakpoints there, so the process may have "
    "died of SIGTRAP through no fault of its own"
)


class Job:
    def __init__(self, family: Family, internal_stops: InternalStops) -> None:
        self.plan = plan = family.plan
        self.status: int | None = None  # The exit status, were the debugger to leave now.
        self.has_begun = False  # Whether any attach is complete.
        self.has_stopped = False  # Whether there has been a stop for the user.
        self.is_over = False  # Whether the debugger is to leave, even if it has a prompt.
        is_of_run = plan.starts_program or plan.is_child
        # If commands come from a pipe or a file, the debugger leaves with status 0 where they end.
        self._is_scripted = is_of_run and not (plan.batch or os.isatty(0))
        self.prompt = prompt_lock.for_plan(plan)
        self.attachment: attaching.Attachment | None = None
        self.syscalls: SyscallLog | None = None
        self.stdout: Stream | None = None
        self.held = HeldJob(plan.hold) if plan.hold else None
        self._family, self._internal_stops = family, internal_stops
        self._ending_signal: int | None = None  # What ended the program, if that was no failure.
        self._is_told_to_end = False
        self._failure: Failure | None = None  # The latest of this process.
        self._policy = signals.Policy(family, internal_stops)
        self._server: ChildServer | None = None
        self._forwarder: forwarding.Forwarder | None = None
        self._reporter: Reporter | None = None
        self._hang_watch: HangWatch | None = None
        self._kernel_probe: KernelProbe | None = None
        if plan.starts_program and plan.batch and not plan.commands:
            self._kernel_probe = KernelProbe()
        if plan.starts_program or plan.is_child:
            self.stdout = self._take_over_stdout()
            if plan.is_child:
                self._server = ChildServer(family, internal_stops, self.stdout)
        if plan.starts_program:
            own_crash.exit_with(UNUSABLE)
            if plan.report or plan.hang_after:
                self._reporter = Reporter(family)
            if plan.hang_after:
                self._hang_watch = HangWatch(plan)
            self._forwarder = forwarding.Forwarder(plan, self._before_signal, self._after_signal)
        elif plan.is_child:  # The child gets its own copy of a signal that is sent to all.
            forwarding.ignore_signals()

    def _take_over_stdout(self) -> Stream:
        stdout = Stream(1, diverts_notices=self.plan.batch)
        if self.plan.batch:
            stdout.keep_flowing()
        if self.plan.shared and not self.plan.is_child:  # For the debuggers of children.
            os.symlink(f"/proc/{os.getpid()}/fd/{stdout.real}", f"{self.plan.shared}/stdout")
        return stdout

    @property
    def is_attaching(self) -> bool:
        return self.attachment is not None and self.attachment.is_under_way

    @property
    def stuck_for(self) -> float:
        """The seconds without progress for which the program has been stopped, or else 0."""
        if self.held and self.held.reason is Reason.HANG:
            return self.plan.hang_after
        return self.plan.hang_after if self._hang_watch and self._hang_watch.is_stuck else 0

    def begin(self) -> None:
        """Any attach is over, for better or worse."""
        self.has_begun = True
        if self._server:
            self._server.on_attached()

    def on_resume(self) -> None:
        pid = gdb.inferiors()[0].pid
        if self.stdout and self.plan.batch:
            gdb.flush()
            self.stdout.hold()
        if self._forwarder:
            self._forwarder.on_resume(pid)
        if self._hang_watch:
            self._hang_watch.on_resume(pid)
        self.prompt.release()

    def on_signal(self, name: str) -> None:
        """Claim the stop as an internal one, unless the signal is one that the user should see."""
        watches = (self._hang_watch, self._kernel_probe)
        is_alert = any(each and each.claims_signal(name, self._internal_stops) for each in watches)
        if self._reporter and self.stuck_for:
            self._reporter.on_hang()
        if self.has_begun and not is_alert and not cuda.focus():
            self._policy.judge(name)
        if self._server:
            self._server.on_signal(name)
        if self._reporter and name == signals.HALT_NAME:
            self._internal_stops.begin(self._reporter.on_halted)
        if self.stdout and self._internal_stops.is_pending:
            self.stdout.drop_signal_stop()

    def on_failure(self, failure: Failure) -> None:
        self._failure = failure
        if self.plan.is_child:
            self._family.post(Topic.FAILURE, failure.to_json())
        if self._reporter:
            self._reporter.on_failure(failure)
        if self.held:
            self.held.on_failure(failure, [])

    def on_stop(self, event: gdb.StopEvent, stop: Stop) -> None:
        """Act on a stop that is for the user, once it has been reported."""
        if self._is_for_the_parent(stop):
            output.note(
                f"process {self._family.pid} is a child, so its parent decides what follows"
            )
            self._policy.let_through(stop.signal)
            return
        if self.stdout and not self.plan.is_child:
            self.stdout.release()
        if stop.kind is Kind.HANG and not self.held:
            self._report_threads()
        self.has_stopped = True
        if stop.kind is Kind.PYTHON_BREAKPOINT:
            self.status = 0
        elif signals.name_in(event) or stop.is_failure:
            self.status = FAILED
        elif isinstance(event, gdb.BreakpointEvent):
            self.status = 0
        if self.has_begun:
            self.take_prompt()

    def _is_for_the_parent(self, stop: Stop) -> bool:
        """Whether it is a child's crash, which the program may survive, and nobody wants the stop.

        A mistake that a check has found always ends the job, even if it came to light as a fault.
        """
        plan = self.plan
        if not (plan.is_child and plan.batch and self.has_begun) or plan.commands:
            return False
        explanations = self._failure.explanations.values() if self._failure else ()
        is_finding = any(each.is_of_check for each in explanations)
        return stop.kind in _CRASHES and stop.signal.startswith("SIG") and not is_finding

    def _report_threads(self) -> None:
        assert self._reporter
        stacks = threads.text(self._reporter.take_hung_stacks())
        if not cuda.focus():  # Otherwise the kernel is the answer, and the host only waits for it.
            gdb.write(f"\n{stacks}\n")
        gdb.flush()
        if self.plan.batch and self._reporter.world_size > 1:
            time.sleep(_GRACE_SECONDS)  # Ending first would fail the other ranks' collectives.

    def take_prompt(self) -> None:
        """Wait until no other debugger of the program is at a stop."""
        if self.held:
            self.held.speak_up()
        if self.prompt.take() and self._server:
            self._server.on_prompt_taken()

    def on_exit(self, code: int | None) -> None:
        """`code` is None if a signal or the user ended the program."""
        self._ending_signal = signals.ending_signal() if code is None else None
        if self.plan.is_child and code is None and (killer := signals.exit_signal()):
            self._ending_signal = killer  # The parent may take this debugger for its child.
            death = succession.killed_by(killer, self._family.pid)
            self._family.post(Topic.DEATH, death.to_json())
        status = code if self.plan.is_child else self._account_for_children(code)
        if self._forwarder:
            self._forwarder.on_exit()
        if self._hang_watch:
            self._hang_watch.on_exit()
        if self._reporter and self._forwarder:
            self._reporter.on_exit(code, self._ending_signal in self._forwarder.received)
        if self.stdout and not self.stdout.is_quiet:
            self.stdout.release()
        self.status = 128 + self._ending_signal if self._ending_signal else status
        if self.plan.is_child or self.held:
            self.is_over = True
            return
        if self._forwarder and self._ending_signal in self._forwarder.sent_to_one:
            assert self._ending_signal
            self._family.signal_others(self._ending_signal)  # No parent is left to end them.
        if self.prompt.is_taken:
            self._family.end_orphans()
        posted = self._family.posted_status()
        if posted is not None:
            self.status, self.is_over = posted, True

    def _account_for_children(self, code: int | None) -> int | None:
        """Say what has happened to the children unseen, and return the job's exit status."""
        abandoned = self._family.abandoned()
        for member in abandoned:
            output.note(_ABANDONED.format(member.pid))
        last = self._failure or succession.exited_with(code)
        if not code or not succession.follows_another(last):
            return code
        cause = self._family.cause_of(last)
        if abandoned and succession.follows_another(cause):
            if self._reporter:
                message = _ABANDONED.format(abandoned[0].pid)
                self._reporter.on_failure(Failure("exit", "", message, time=time.time()))
            return UNUSABLE
        if cause.type == "SIGKILL":
            output.note(f"before that, SIGKILL had killed process {cause.pid}; {cause.how}")
        names = {128 + known.value: known.name for known in signal.Signals}  # As a shell has them.
        is_childs_crash = cause.pid and names.get(code) in (*FATAL_SIGNALS, "SIGTRAP")
        return FAILED if is_childs_crash else code

    def release_children(self) -> None:
        """After the first process has ended, let the others go on with no debugger."""
        if not self.plan.is_child and self._family.others():
            self.take_prompt()  # A child may be at its own prompt.
            self._family.detach_children()

    def on_idle(self) -> None:
        """The program is not running, whether it has stopped or ended."""
        if self._is_told_to_end:
            gdb.post_event(self._leave_prompt)
        if self.syscalls:
            self.syscalls.write_unfinished()
        if self.attachment:
            self.attachment.on_stop()
        self._restore_terminal()

    def on_prompt(self) -> None:
        self.prompt.on_prompt()
        if self.attachment:
            self.attachment.check()
        if self.is_over:
            self.finish()

    def on_quit(self, code: int) -> None:
        """To leave any of the debuggers at a stop is to end the whole program."""
        if code == 0 and self._is_scripted and self.status != 0:
            code = FAILED if self.status is None else self.status
            atexit.register(os._exit, code)  # The debugger's own status can no longer be changed.
        if self._hang_watch:
            self._hang_watch.stop()
        if gdb.selected_inferior().pid and (self.prompt.is_taken or not self.plan.is_child):
            gdb.flush()
            self._family.end_program(code)
        self.prompt.release()
        self._family.leave()
        if not self.plan.is_child:
            self._family.detach_children()
            for folder in self.plan.scratch:
                shutil.rmtree(folder, ignore_errors=True)
        self._restore_terminal()
        if self.held:
            self.held.on_quit()
        if self._forwarder and self._ending_signal and code == self.status:
            signals.end_debugger_by(self._ending_signal)

    def _restore_terminal(self) -> None:
        if self.prompt.is_taken or not self.plan.is_child:
            output.restore_terminal()

    def _before_signal(self, pid: int, number: int) -> None:
        """This and the next run in the forwarder's thread."""
        if self._reporter and pid:
            self._reporter.before_signal(pid, number)

    def _after_signal(self, number: int) -> None:
        if number in _ENDING_SIGNALS and not self.plan.batch:
            self._is_told_to_end = True
            gdb.post_event(self._leave_prompt)

    def _leave_prompt(self) -> None:
        """A job that is told to end must not wait at a prompt. Here `continue` does not wait."""
        thread = gdb.selected_thread()
        if thread is None:
            self.is_over = True
            self.finish()
        elif thread.is_stopped() and self._internal_stops.is_pending:
            self._internal_stops.settle()
        elif thread.is_stopped():
            self.run_to_end()

    def run_to_end(self) -> None:
        for breakpoint in gdb.breakpoints():
            breakpoint.enabled = False
        self.execute("continue")

    def execute(self, command: str, from_tty: bool = False) -> bool:
        """Run a command through any internal stops. If it fails, say so and return False."""
        try:
            gdb.execute(command, from_tty=from_tty)
            self._internal_stops.settle()
        except gdb.error as error:
            if not self.has_lost_child():
                gdb.write(f"{error}\n", gdb.STDERR)
            return False
        return True

    def has_lost_child(self) -> bool:
        """A parent may kill its child at any moment, and that is nothing to report."""
        plan = self.plan
        return bool(plan.is_child and plan.attach and attaching.has_died(plan.attach))

    def finish(self) -> None:
        """Leave the debugger with the job's status, unless the user is to have its prompt."""
        if not (self.plan.batch or self.is_over):
            return
        status = FAILED if self.status is None else self.status
        with log.expected(gdb.error):  # It is set, even if the selected thread has just died.
            gdb.execute("set confirm off")
        try:
            gdb.execute(f"quit {status}")
        except gdb.error:  # It can fail to detach, as from a dying process, and would wait.
            gdb.flush()
            self._family.leave()
            os._exit(status)
