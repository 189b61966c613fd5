"""What can be said of a held process with no debugger: how it failed, in which call, and where."""

from __future__ import annotations

import linecache
import signal

from ..errors import Unavailable
from ..failures import calls, cxx, hints, stacks
from ..failures.calls import Operator
from ..failures.failure import Failure
from ..failures.stacks import Frame
from ..failures.threads import Thread
from ..ipc.holding import HeldProcess, Reason
from ..ipc.operator_log import OperatorLog
from ..ipc.pending_calls import PendingCalls
from ..system import log
from ..tensors.objects import Objects
from ..tensors.pyframes import PyFrames
from ..tensors.pyobjects import PyObjects

_LONGEST_MESSAGE = 4096


class FirstAccount:
    def __init__(self, process: HeldProcess, pid: int) -> None:
        self._notice, self._pid = process.notice, pid
        self._memory = Objects(process.read)

    def failure(self, when: float, hang_after: float) -> Failure:
        failure = self._headline(hang_after)
        failure.time, failure.pid = when, self._pid
        is_later = failure.kind == "cuda" or hints.follows_a_fault(failure.message)
        with log.expected(Unavailable):
            if not is_later:
                failure.python = stacks.python_frames(self._failed_frames())
                failure.python_source = [
                    linecache.getline(each.file, each.line).strip() for each in failure.python
                ]
        with log.expected(Unavailable):
            if self._notice.log:
                self._add_calls(failure, OperatorLog(self._memory, self._notice.log), is_later)
        return failure

    def main_thread(self) -> list[Thread]:
        """It has only its Python frames. The list is empty if they cannot be read."""
        with log.expected(Unavailable):
            return [Thread("1", self._pid, self._pid, self._frames_of(None))]
        return []

    def _headline(self, hang_after: float) -> Failure:
        notice = self._notice
        if notice.reason == Reason.HANG:
            return Failure("hang", f"no progress for {hang_after:g} s")
        if notice.reason == Reason.DEVICE_FAULT:
            return Failure("cuda", "CUDA exception", "a kernel has faulted, or failed an assert")
        if notice.reason == Reason.EXCEPTION:
            with log.expected(Unavailable):
                return Failure("python", *self._python().exception(self._in_sys("last_value")))
            return Failure("python", "an exception")
        if notice.signal == signal.SIGABRT:
            with log.expected(Unavailable):  # std::terminate leaves no message for the abort.
                if thrown := cxx.being_handled(self._memory, notice.pthread):
                    message = (thrown.message or "").strip()
                    how = "the thread aborted while this exception was being handled"
                    return Failure("exception", thrown.classes[0], message, how)
            said = ""
            with log.expected(Unavailable):
                said = self._memory.text(notice.abort_message + 4, _LONGEST_MESSAGE).strip()
            return Failure("abort", "SIGABRT", said or "the program aborted")
        number = signal.Signals(notice.signal)
        has_address = notice.address and number in (signal.SIGSEGV, signal.SIGBUS)
        how = f"it accessed {notice.address:#x}" if has_address else ""
        return Failure("signal", number.name, signal.strsignal(number) or "", how)

    def _add_calls(self, failure: Failure, source: OperatorLog, is_later: bool) -> None:
        if is_later:
            pending = PendingCalls(source)
            failure.notes.append(pending.describe(pending.suspects()))
            return
        for record in source.running(self._notice.pthread):
            kind, name, overload, _ = record.signature()
            if kind != calls.SCOPE:
                line = next((each for each in source.python_frames(record) if each.is_users), None)
                failure.operator = Operator(name, kind, overload, called_at=line)
                return

    def _minor_version(self) -> int:
        if not self._notice.python_runtime:
            raise Unavailable("it is not a Python program")
        return int(self._memory.string(self._notice.python_version).split(".")[1])

    def _python(self) -> PyObjects:
        return PyObjects(self._memory, (3, max(10, self._minor_version())))

    def _in_sys(self, name: str) -> int:
        return self._python().sys_attribute(self._notice.python_runtime, name) or 0

    def _failed_frames(self) -> list[Frame]:
        if self._notice.reason != Reason.EXCEPTION:
            return self._frames_of(self._notice.pthread)
        reader = PyFrames(self._memory, self._python())
        entries = reader.traceback(self._in_sys("last_traceback"))
        return [Frame(stacks.PYTHON, *reader.place_of_entry(entry)) for entry in entries]

    def _frames_of(self, pthread: int | None) -> list[Frame]:
        """A thread that runs no Python gets the main thread's frames."""
        reader, runtime = PyFrames(self._memory, self._python()), self._notice.python_runtime
        frames = reader.thread_stack(runtime, pthread) if pthread else []
        frames = frames or next(reversed(reader.every_stack(runtime)), [])
        minor = self._minor_version()
        return [Frame(stacks.PYTHON, *reader.place_of_frame(frame, minor)) for frame in frames]
