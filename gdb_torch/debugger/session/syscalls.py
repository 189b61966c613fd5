"""Logs the program's system calls. strace cannot, because a process has only one tracer."""

from __future__ import annotations

import errno
import os
import re
import time
from pathlib import Path

import gdb

from ...errors import Error
from ...system import log
from ..gdbapi import values
from ..inferior import memory, x86_64

# For each argument: a descriptor, a path, a decimal number or a hexadecimal one.
_SIGNATURES = {
    "fxx": "ioctl fcntl",
    "fxd": "read write getdents64 readv writev pread64 pwrite64 sendto recvfrom connect",
    "xdxxfx": "mmap",
    "xdx": "mprotect madvise",
    "xd": "munmap",
    "f": "close fstat lseek dup",
    "fpx": "openat newfstatat readlinkat statx faccessat2 unlinkat",
    "px": "open stat lstat access readlink unlink mkdir execve mknod chmod",
    "d": "exit exit_group",
    "dd": "kill",
}
_KINDS = {name: kinds for kinds, names in _SIGNATURES.items() for name in names.split()}


def _shown(kind: str, word: int) -> str:
    if kind == "f":
        with log.expected(OSError):
            file = os.readlink(f"/proc/{gdb.selected_inferior().pid}/fd/{values.signed(word, 32)}")
            return f"{values.signed(word, 32)}<{ascii(file)[1:-1]}>"
        return str(values.signed(word, 32))
    with log.expected(Error):
        if kind == "p":
            return ascii(memory.objects.text(word, 4096))
    return str(values.signed(word)) if kind == "d" else hex(word)


class SyscallLog(gdb.Function):
    """Writes the system call that is being made to gdb-torch's log."""

    def __init__(self, path: str) -> None:
        super().__init__("_torch_log_syscall")
        self._file = open(path, "a", buffering=1)  # noqa: SIM115
        self._unfinished: dict[int, str] = {}
        self._names: dict[int, str] = {}
        with log.expected(OSError):
            table = Path(str(gdb.parameter("data-directory")), x86_64.SYSTEM_CALL_TABLE)
            listed = re.findall(r'name="(\w+)" number="(\d+)"', table.read_text())
            self._names = {int(number): name for name, number in listed}
        gdb.execute("catch syscall", to_string=True)
        catchpoint = max(gdb.breakpoints(), key=lambda breakpoint: breakpoint.number)
        gdb.execute(f"condition {catchpoint.number} $_torch_log_syscall()")

    def invoke(self, *_: gdb.Value) -> bool:
        """The debugger calls this as a catchpoint's condition, at each entry and each return."""
        call, tid = x86_64.system_call(gdb.newest_frame()), gdb.selected_thread().ptid[1]
        result = call.result
        if call.is_entering and tid not in self._unfinished:
            name = self._names.get(call.number, f"syscall_{call.number}")
            arguments = ", ".join(map(_shown, _KINDS.get(name, "xxx"), call.arguments))
            self._unfinished[tid] = f"{time.time():.6f} {tid} {name}({arguments})"
        elif tid in self._unfinished:
            shown = hex(result) if result >> 32 > 0 else str(result)
            if -4096 < result < 0:
                shown = f"-1 {errno.errorcode.get(-result, 'interrupted')}"
            self._write(f"{self._unfinished.pop(tid)} = {shown}")
        return False

    def write_unfinished(self) -> None:
        while self._unfinished:
            self._write(f"{self._unfinished.popitem()[1]} = ? (not returned)")

    def _write(self, line: str) -> None:
        with log.expected(OSError):
            self._file.write(f"{line}\n")
