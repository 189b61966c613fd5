"""Memory that the processes of one checked job share. It is gone when the last of them is.

On it a process tells its ancestors how its check went, and leaves letters for other processes.
"""

from __future__ import annotations

import ctypes
import fcntl
import mmap
import os
from enum import IntEnum
from typing import Iterator

from ..system import log

_NAME = "gdb-torch-checks"
_LEAST_DESCRIPTOR = 200  # Shell scripts choose low ones for themselves.
_MOST_PROCESSES, _MOST_LETTERS = 1 << 16, 128
_LETTER_BYTES = 1 << 13


class Mark(IntEnum):
    """What has happened in a process or in one of its descendants."""

    STARTED = 0
    FOUND_MISTAKE = 1
    COULD_NOT_RUN = 2
    CALLED = 3  # A call has fitted the name of --watch.


class _Letter(ctypes.Structure):
    _fields_ = (("parcel", ctypes.c_uint64), ("text", ctypes.c_char * _LETTER_BYTES))


class _Layout(ctypes.Structure):
    _fields_ = (
        ("marks", ctypes.c_uint8 * len(Mark) * _MOST_PROCESSES),
        ("letter_count", ctypes.c_uint64),
        ("letters", _Letter * _MOST_LETTERS),
    )


def create() -> str:
    """Returns a path that is good while this process lives, whatever program it becomes."""
    first = os.memfd_create(_NAME)
    try:
        os.ftruncate(first, ctypes.sizeof(_Layout))
        return f"/proc/{os.getpid()}/fd/{fcntl.fcntl(first, fcntl.F_DUPFD, _LEAST_DESCRIPTOR)}"
    finally:
        os.close(first)


def _map(path: str) -> mmap.mmap:
    """A process that cannot reach the job's board gets one for itself and its forks."""
    with log.expected(OSError):
        if os.readlink(path).startswith(f"/memfd:{_NAME}"):  # The descriptor may be in new use.
            with open(path, "r+b") as file:
                return mmap.mmap(file.fileno(), ctypes.sizeof(_Layout))
    return mmap.mmap(-1, ctypes.sizeof(_Layout))


class Board:
    def __init__(self, path: str) -> None:
        self._shared = _Layout.from_buffer(_map(path))

    def clear_marks(self, pid: int) -> None:
        self._shared.marks[pid % _MOST_PROCESSES][:] = bytes(len(Mark))

    def address_of(self, mark: Mark, pid: int) -> int:
        return ctypes.addressof(self._shared.marks[pid % _MOST_PROCESSES]) + mark

    def set(self, mark: Mark, pid: int) -> None:
        self._shared.marks[pid % _MOST_PROCESSES][mark] = 1

    def has(self, mark: Mark, pid: int) -> bool:
        return bool(self._shared.marks[pid % _MOST_PROCESSES][mark])

    def leave(self, parcel: int, text: bytes) -> None:
        """The oldest letter gives way. With no lock, one may be lost or torn on rare occasions."""
        if len(text) < _LETTER_BYTES:
            self._shared.letter_count = number = self._shared.letter_count + 1
            letter = self._shared.letters[number % _MOST_LETTERS]
            letter.parcel, letter.text = 0, text
            letter.parcel = parcel

    def letters_about(self, parcel: int) -> Iterator[bytes]:
        return (letter.text for letter in self._shared.letters if letter.parcel == parcel)
