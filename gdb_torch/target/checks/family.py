"""This process's place among the checked processes of its job."""

from __future__ import annotations

import ctypes
import os
import sys

from ...ipc.board import Board, Mark
from ...ipc.plan import Checks

FOUND_MISTAKE, COULD_NOT_RUN = 1, 2  # Exit statuses.


def arguments() -> list[str]:
    with open("/proc/self/cmdline", "rb") as file:
        return os.fsdecode(file.read()).split("\0")


def exit_with(status: int) -> None:
    """Python still ends in order, and flushes its files. glibc lets an exit handler call exit."""
    if not hasattr(sys, "last_value"):  # Otherwise that exception has failed the program.
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc.exit, ctypes.c_void_p(status), None)


class Family:
    """A fork counts as the process that it was forked from."""

    def __init__(self, checks: Checks) -> None:
        self.board, self.pid = Board(checks.board), os.getpid()
        self.has_ancestors = any(pid != self.pid for pid in checks.ancestors)
        self.is_the_program = not self.has_ancestors and checks.launcher in (self.pid, os.getppid())
        self.lineage = [*checks.ancestors, self.pid]
        if self.pid not in checks.ancestors:  # Otherwise it has only become another program.
            self.board.clear_marks(self.pid)

    def tell(self, mark: Mark) -> None:
        for pid in self.lineage:
            self.board.set(mark, pid)

    def has_heard(self, mark: Mark) -> bool:
        return self.board.has(mark, self.pid)

    def have_findings_told(self, library: ctypes.PyDLL) -> None:
        for pid in self.lineage:
            address = self.board.address_of(Mark.FOUND_MISTAKE, pid)
            library.gdb_torch_mark_at_finding(ctypes.c_void_p(address))
