"""The agent's log of calls, read from the program's memory. csrc/agent/log.h writes it.

All of it is 64-bit words. Each thread has a record for each call that is running, and a ring of its
latest calls that had a CUDA tensor. One more ring has the calls of CUDA graphs' captures.

A record is a header, then a code object and a position for each Python frame, then the arguments.
An argument is a tag and a value. More words follow a text and a tensor, and a list is followed by
its first items. A signature is a call's kind, name, overload and argument names, parted by tabs.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Iterator, NamedTuple, Sequence

from ..errors import Unavailable
from ..tensors.objects import Objects

SYMBOL = "gdb_torch_log"
FORMAT = 1

_TEXT_WORDS = 3
_LONGEST_SIGNATURE = 4096
_MOST_THREADS, _MOST_RING_WORDS = 4096, 1 << 24
_DEVICE_TYPES = {0: "cpu", 1: "cuda", 14: "meta"}


def signature(kind: str, name: str, parameters: Sequence[str] = ()) -> bytes:
    return f"{kind}\t{name}\t\t{','.join(parameters)}".encode(errors="replace")


class _Tag(IntEnum):
    NONE = 0
    BOOL = 1
    INT = 2
    FLOAT = 3
    TEXT = 4
    DEVICE = 5
    TENSOR = 6
    LIST = 7
    OTHER = 8
    KEYWORD = 9


class _Root(NamedTuple):
    format: int
    record_words: int
    deepest: int
    ring_words: int
    python_minor: int
    launches_block: int
    threads: int
    captured: int
    captured_written: int
    captured_words: int


class _Thread(NamedTuple):
    next: int
    pthread: int
    depth: int
    running: int
    ring: int
    written: int


class _Header(NamedTuple):
    size: int
    sequence: int  # Its order among the calls with a CUDA tensor, in all threads, or else 0.
    signature: int
    is_captured: int
    ordinal: int  # Which replay of a CUDA graph this is.
    depth: int
    frames: int


_HEADER_WORDS = len(_Header._fields)


@dataclass(frozen=True)
class LoggedTensor:
    """A tensor as it was when the call began. Only a plain, dense one has more than `impl`."""

    impl: int
    storage: int = 0
    address: int = 0  # Of its first element, or 0 if its elements are not simply there.
    dtype: int = 0  # torch's number for it.
    device: str = ""
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()


class Opaque(NamedTuple):
    """A value that the log does not keep."""

    description: str


class Record:
    """One call. Its parts are decoded only when they are asked for."""

    def __init__(self, memory: Objects, words: Sequence[int]) -> None:
        self._memory, self.words = memory, words
        self.header = _Header(*words[:_HEADER_WORDS])

    def signature(self) -> tuple[str, str, str, list[str]]:
        """Its kind, its name, its overload and the names of its parameters."""
        parts = self._memory.text(self.header.signature, _LONGEST_SIGNATURE).split("\t")
        if len(parts) != 4:
            raise Unavailable("the operator log is damaged")
        return parts[0], parts[1], parts[2], [name for name in parts[3].split(",") if name]

    def frames(self) -> list[tuple[int, int]]:
        """The code object and the position of each Python frame, innermost first."""
        words = self.words[_HEADER_WORDS : _HEADER_WORDS + 2 * self.header.frames]
        return list(zip(words[::2], words[1::2]))

    def arguments(self) -> Iterator[tuple[str, Any]]:
        """Each argument's keyword, if it was passed with one, and its value.

        A record has a fixed size, so the last arguments of a very long call are missing.
        """
        words = iter(self.words[_HEADER_WORDS + 2 * self.header.frames :])
        keyword = ""
        for tag in words:
            word = _take(words, 1)[0]
            if tag == _Tag.KEYWORD:
                keyword = self._memory.string(word)
            else:
                yield keyword, self._value(tag, word, words)
                keyword = ""

    def _value(self, tag: int, word: int, words: Iterator[int]) -> Any:
        if tag == _Tag.NONE:
            return None
        if tag == _Tag.BOOL:
            return bool(word)
        if tag == _Tag.INT:
            return _signed(word)
        if tag == _Tag.FLOAT:
            return struct.unpack("<d", struct.pack("<Q", word))[0]
        if tag == _Tag.TEXT:
            start = struct.pack(f"<{_TEXT_WORDS}Q", *_take(words, _TEXT_WORDS))
            text = start[:word].decode(errors="replace")
            return text if word <= len(start) else f"{text}..."
        if tag == _Tag.DEVICE:
            return _device(word)
        if tag == _Tag.TENSOR:
            return _tensor(word, words)
        if tag == _Tag.LIST:
            return self._list(word >> 8, word & 255, words)
        return Opaque(self._memory.string(word) if word else "not recorded")

    def _list(self, length: int, kept: int, words: Iterator[int]) -> list[Any]:
        items = []
        for _, tag in zip(range(kept), words):
            if tag == _Tag.LIST:
                raise Unavailable("the operator log is damaged")
            items.append(self._value(tag, _take(words, 1)[0], words))
        if len(items) < length:
            items.append(Opaque(f"{length - len(items):,} more"))
        return items


def _take(words: Iterator[int], count: int) -> list[int]:
    taken = [word for _, word in zip(range(count), words)]
    if len(taken) < count:
        raise Unavailable("the operator log is damaged")
    return taken


def _signed(word: int) -> int:
    return word - (word >> 63 << 64)


def _device(word: int) -> str:
    name, index = _DEVICE_TYPES.get(word >> 16, f"device type {word >> 16}"), word & 0xFFFF
    return name if index == 0xFFFF else f"{name}:{index}"


def _tensor(impl: int, words: Iterator[int]) -> LoggedTensor:
    (storage,) = _take(words, 1)
    if not storage:
        return LoggedTensor(impl)
    address, dtype, device, ndim = _take(words, 4)
    shape, strides = (tuple(map(_signed, _take(words, ndim))) for _ in range(2))
    return LoggedTensor(impl, storage, address, dtype, _device(device), shape, strides)


class OperatorLog:
    """Each method raises Unavailable if the log cannot be read, or is damaged."""

    def __init__(self, memory: Objects, address: int) -> None:
        self._memory = memory
        self._root = _Root(*self._words(address, len(_Root._fields)))
        if self._root.format != FORMAT:
            raise Unavailable(f"the operator log has format {self._root.format}, not {FORMAT}")

    @property
    def python_minor(self) -> int:
        return self._root.python_minor

    @property
    def launches_block(self) -> bool:
        """Whether the host waits for each kernel that it launches."""
        return bool(self._root.launches_block)

    def _words(self, address: int, count: int) -> tuple[int, ...]:
        if count > _MOST_RING_WORDS:
            raise Unavailable("the operator log is damaged")
        return struct.unpack(f"<{count}Q", self._memory.read(address, 8 * count))

    def _threads(self) -> Iterator[_Thread]:
        address = self._root.threads
        for _ in range(_MOST_THREADS):
            if not address:
                return
            thread = _Thread(*self._words(address, len(_Thread._fields)))
            yield thread
            address = thread.next

    def running(self, pthread: int) -> list[Record]:
        """The calls that a thread is inside, outermost first."""
        thread = next((each for each in self._threads() if each.pthread == pthread), None)
        return self._running(thread) if thread else []

    def running_from_python(self, other_than: int) -> list[Record]:
        """The calls of the one thread whose Python is inside a call, or none if several are."""
        others = (each for each in self._threads() if each.pthread not in (0, other_than))
        found = [calls for calls in map(self._running, others) if calls and calls[0].header.frames]
        return found[0] if len(found) == 1 else []

    def _running(self, thread: _Thread) -> list[Record]:
        records = []
        for depth in range(min(thread.depth, self._root.deepest)):
            start = thread.running + 8 * depth * self._root.record_words
            size = self._memory.pointer(start)
            if not _HEADER_WORDS <= size <= self._root.record_words:
                raise Unavailable("the operator log is damaged")
            records.append(Record(self._memory, self._words(start, size)))
        return records

    def progress_on_gpu(self) -> list[int]:
        """Numbers that change with each call that has a CUDA tensor. Empty if none is running."""
        threads = list(self._threads())
        is_running = any(
            record.header.sequence for thread in threads for record in self._running(thread)
        )
        return [thread.written for thread in threads] if is_running else []

    def recent(self) -> list[list[Record]]:
        """For each thread, its latest calls that had a CUDA tensor, newest first."""
        size = self._root.ring_words
        return [self._ring(each.ring, size, each.written) for each in self._threads() if each.ring]

    def captured(self) -> list[Record]:
        """The calls that were made during the capture of a CUDA graph, newest first."""
        root = self._root
        return self._ring(root.captured, root.captured_words, root.captured_written)

    def _ring(self, address: int, capacity: int, written: int) -> list[Record]:
        """The oldest part of a full ring is left out, because a record may be overwriting it."""
        if not (address and capacity):
            return []
        words = self._words(address, min(written, capacity))
        if written > capacity:
            start = written % capacity
            words = (words[start:] + words[:start])[self._root.record_words + 1 :]
        records, end = [], len(words)
        while end and _HEADER_WORDS <= words[end - 1] < end:
            start = end - 1 - words[end - 1]
            records.append(Record(self._memory, words[start : end - 1]))
            end = start
        return records
