"""The failure of a process that standby holds, as far as it can be told with no debugger."""

from __future__ import annotations

import signal

from ..errors import Unavailable
from ..failures import cxx, hints, stacks
from ..failures.failure import Failure
from ..failures.threads import Thread
from ..ipc.held_abi import Reason
from ..program.held import HeldProgram
from ..system import log
from . import checks, faults

_LONGEST_MESSAGE = 4096


def outline(program: HeldProgram, hang_after: float) -> Failure:
    """How it failed, and at which Python line. This takes milliseconds, and needs no NumPy."""
    failure, python = headline(program, hang_after), program.python
    with log.expected(Unavailable):
        if program.is_in_kernel() or hints.follows_a_fault(failure.message):
            return failure  # The host has moved on.
        return failure.with_python(stacks.lines_of_failure(python.running_places()))
    return failure


def main_thread(program: HeldProgram) -> list[Thread]:
    """It has only its Python frames. The list is empty if they cannot be read."""
    python = program.python
    with log.expected(Unavailable):
        if python.is_present:
            return [Thread("1", program.pid, program.pid, python.places_of(python.main_frames()))]
    return []


def headline(program: HeldProgram, hang_after: float) -> Failure:
    notice = program.notice
    if notice.reason == Reason.HANG:
        return Failure("hang", f"no progress for {hang_after:g} s")
    if notice.reason == Reason.DEVICE_FAULT:
        if assertion := _text_at(program, notice.device_assert):
            return Failure("cuda", "device assert", assertion)
        return Failure("cuda", "CUDA exception", "a kernel has faulted")
    if notice.reason == Reason.EXCEPTION:
        with log.expected(Unavailable):
            if final := program.python.final_exception():
                return Failure("python", *final)
        return Failure("python", "an exception")
    if notice.signal == signal.SIGABRT:
        with log.expected(Unavailable):
            if report := checks.aborted_for(program):
                return report.as_failure()
        said = _text_at(program, notice.abort_message + 4)  # Its size comes first.
        with log.expected(Unavailable):  # std::terminate leaves no such message.
            if not said and (thrown := cxx.being_handled(program.objects, notice.pthread)):
                how = "the thread aborted while this exception was being handled"
                return Failure("exception", thrown.classes[0], (thrown.message or "").strip(), how)
        return Failure("abort", "SIGABRT", said or "the program aborted")
    number = signal.Signals(notice.signal)
    meaning = signal.strsignal(number) or ""
    return Failure("signal", number.name, meaning, faults.describe_access(program))


def _text_at(program: HeldProgram, address: int) -> str:
    with log.expected(Unavailable):
        return program.objects.text(address, _LONGEST_MESSAGE).strip()
    return ""
