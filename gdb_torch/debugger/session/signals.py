"""Which signals stop the program for the user, and which it gets as it would with no debugger."""

from __future__ import annotations

import os
import re
import resource
import signal

import gdb

from ...system import log, procfs
from ..diagnosis import stops
from ..gdbapi import parameters
from .family import Family
from .internal_stops import InternalStops

HALT, HALT_NAME = 62, "SIG62"  # A real-time signal that halts the program, which never sees it.

# The debugger need not even halt for these. The real-time signals have only numbers.
_ALWAYS_PASSED = (
    *("SIGHUP", "SIGUSR1", "SIGUSR2", "SIGPIPE", "SIGTERM", "SIGCONT", "SIGSTOP", "SIGXCPU"),
    *("SIGXFSZ", "SIGPWR", *(f"SIG{number}" for number in range(34, 65) if number != HALT)),
)
_SENT_BY_THE_KERNEL = 0x80  # SI_KERNEL, as for a key typed at the terminal.
_SENT_BY_KILL = 0  # SI_USER


class Policy:
    """Decides at each stop for a signal. It claims those that are not for the user."""

    def __init__(self, family: Family, internal_stops: InternalStops) -> None:
        self._plan, self._family, self._internal_stops = family.plan, family, internal_stops
        with parameters.changed("confirm", False):
            gdb.execute(f"handle {' '.join(_ALWAYS_PASSED)} nostop noprint pass", to_string=True)
            gdb.execute(f"handle {HALT_NAME} stop nopass", to_string=True)

    def judge(self, name: str) -> None:
        pid = gdb.selected_inferior().pid
        if name == HALT_NAME:
            self._internal_stops.begin()
        elif name == "SIGINT":
            self._interrupted(pid)
        elif name == "SIGTSTP":
            self._suspended(pid)
        elif name == "SIGTRAP":
            self._trapped(pid)
        elif name in ("SIGQUIT", *stops.FATAL_SIGNALS):
            # A real fault is a failure even with a handler, since faulthandler installs one.
            is_sent = name == "SIGQUIT" or stops.signal_code() == _SENT_BY_KILL
            if is_sent and not self._plan.hold and procfs.handles(pid, signal.Signals[name]):
                self._internal_stops.pass_signal(name)

    def _trapped(self, pid: int) -> None:
        """A program may raise it to stop in a debugger, so with a prompt that is a stop."""
        is_for_program = self._plan.batch or stops.signal_code() == _SENT_BY_KILL
        if self._plan.hold or not is_for_program or not procfs.handles(pid, signal.SIGTRAP):
            return
        if not stops.is_python_breakpoint():
            self._internal_stops.pass_signal("SIGTRAP")

    def let_through(self, name: str) -> None:
        """Deliver the signal of a crash. A handler may raise it again, and that is no news."""
        if name in stops.FATAL_SIGNALS:
            gdb.execute(f"handle {name} nostop noprint pass", to_string=True)
        self._internal_stops.pass_signal(name)

    def _interrupted(self, pid: int) -> None:
        has_use_for_a_stop = bool(self._plan.commands) or not self._plan.batch
        if not (has_use_for_a_stop and self._is_from_the_user(pid)):
            self._internal_stops.pass_signal("SIGINT")
        elif self._plan.is_worker or _has_younger_neighbour(self._family):
            self._internal_stops.begin()

    def _is_from_the_user(self, pid: int) -> bool:
        """Whether the user sent the SIGINT, rather than one of the program's own processes."""
        if stops.signal_code() == _SENT_BY_THE_KERNEL:
            return True
        sender = int(gdb.parse_and_eval("$_siginfo._sifields._kill.si_pid"))
        if self._plan.is_child:  # Its debugger relays Ctrl-C, but also a signal from its parent.
            return not self._plan.batch and sender in (os.getpid(), self._plan.first_debugger)
        with log.expected(ProcessLookupError):
            return sender == os.getpid() or os.getpgid(sender) != os.getpgid(pid)
        return True

    def _suspended(self, pid: int) -> None:
        """Ctrl-Z returns to the prompt or, with none, suspends the debugger and so the job."""
        is_typed = stops.signal_code() == _SENT_BY_THE_KERNEL
        if not is_typed and procfs.handles(pid, signal.SIGTSTP):
            self._internal_stops.pass_signal("SIGTSTP")
        elif not is_typed or self._plan.is_child:  # A traced process cannot suspend itself.
            self._internal_stops.begin(resume="signal 0")
        elif self._plan.batch:
            self._internal_stops.begin(lambda: os.killpg(0, signal.SIGTSTP), resume="signal 0")


def _has_younger_neighbour(family: Family) -> bool:
    """Ctrl-C reaches a whole group of processes. The youngest that is no worker stops for it."""
    own = family.own
    if own is None:
        return False
    for member in family.others():
        with log.expected(ProcessLookupError):
            is_younger = member.since > own.since and not member.is_worker
            if is_younger and os.getpgid(member.pid) == os.getpgid(own.pid):
                return True
    return False


def name_in(event: gdb.StopEvent) -> str:
    """The signal that caused the stop, if one did. The event of a SIGTRAP does not name it."""
    if isinstance(event, gdb.SignalEvent):
        return event.stop_signal
    if not isinstance(event, gdb.BreakpointEvent):
        with log.expected(gdb.error):
            if re.search(
                r"stopped \w+ signal SIGTRAP", gdb.execute("info program", to_string=True)
            ):
                return "SIGTRAP"
    return ""


def exit_signal() -> int | None:
    """After an exit, the signal that ended the program, if one did."""
    number = gdb.convenience_variable("_exitsignal")
    return None if number is None else int(number)


def ending_signal() -> int | None:
    """As `exit_signal`, but only if it was no failure, such as a SIGTERM with no handler."""
    number = exit_signal()
    failures = [signal.Signals[name] for name in ("SIGKILL", "SIGTRAP", *stops.FATAL_SIGNALS)]
    return None if number in failures else number


def end_debugger_by(number: int) -> None:
    """Die of that signal, so that whoever waits for us sees the end that the program had."""
    gdb.flush()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
