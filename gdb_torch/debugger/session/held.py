"""A process that standby holds. The attendant has started this debugger to explain it."""

from __future__ import annotations

import os
from dataclasses import replace

import gdb

from ...failures.failure import Failure
from ...failures.threads import Thread
from ...ipc.holding import END_SIGNAL, Reason, Settings
from ...ipc.plan import Hold
from ...system import log
from ..inferior import cuda


class HeldJob:
    def __init__(self, hold: Hold) -> None:
        self.reason = Reason(hold.reason)
        self.is_explained = False
        self._hold, self._settings = hold, Settings.from_json(hold.settings)
        self._streams = list(hold.streams)

    def release(self) -> None:
        """Let the held thread go on, once the program is resumed."""
        gdb.selected_inferior().write_memory(self._hold.release, b"\1")

    def speak_up(self) -> None:
        """Until there is a failure to show, a debugger with no prompt writes to a scratch file."""
        gdb.flush()
        gdb.flush(gdb.STDERR)
        for number, descriptor in enumerate(self._streams, start=1):
            os.dup2(descriptor, number)
        self._streams.clear()

    def on_failure(self, failure: Failure, threads: list[Thread]) -> None:
        """The attendant's own account has the time of the hold. It ends the report later."""
        if self._settings.report:
            file = self._settings.rank_file()
            with file.complaining():
                file.record_failure(
                    replace(failure, time=self._hold.since), threads, is_final=False
                )
        if not self.is_explained:
            self.is_explained = True
            with log.expected(OSError):
                os.write(self._hold.attendant, b"\1")

    def on_quit(self) -> None:
        """gdb detaches, and the process ends itself. cuda-gdb's detach would kill a faulted one."""
        pid = gdb.selected_inferior().pid
        if not (pid and cuda.is_cuda_gdb()) or self.reason is Reason.EXCEPTION:
            return
        gdb.flush()
        if self.reason is Reason.DEVICE_FAULT:  # The program goes on, to clean up after itself.
            os._exit(0)
        if self.is_explained:
            os.kill(pid, END_SIGNAL)
            os._exit(0)
