"""The threads of a process, grouped by their stacks."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Sequence

from ..system.wording import plural
from . import stacks
from .stacks import Frame

_TAKES_GIL = re.compile(r"take_gil|PyEval_(RestoreThread|AcquireThread)|PyGILState_Ensure")
_BLOCKS = re.compile(r"futex|pthread_(cond|join|clockjoin|mutex)|lll_lock|sem_wait|^syscall$")
_MOST_NAMED = 8


@dataclass(frozen=True)
class Thread:
    number: str  # As the debugger's `thread` command takes it.
    pid: int
    tid: int
    frames: list[Frame]
    holds_gil: bool = False

    @property
    def waits_for_gil(self) -> bool:
        return not self.holds_gil and any(_TAKES_GIL.match(f.function) for f in self.frames[:10])

    @property
    def is_blocked(self) -> bool:
        return any(_BLOCKS.search(frame.function) for frame in self.frames[:4])

    @property
    def own_line(self) -> Frame | None:
        """The innermost of the user's Python frames. Those that a fork inherits do not count."""
        python = (frame for frame in self.frames if frame.language == stacks.PYTHON)
        own = takewhile(lambda frame: frame.function != "_bootstrap", python)
        return next((frame for frame in own if frame.is_users), None)

    def to_json(self) -> dict[str, Any]:
        frames = [frame.to_json() for frame in self.frames]
        return {**vars(self), "frames": frames, "waits_for_gil": self.waits_for_gil}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Thread:
        frames = [Frame(**frame) for frame in record["frames"]]
        return cls(record["number"], record["pid"], record["tid"], frames, record["holds_gil"])


def _named(threads: Sequence[Thread]) -> str:
    numbers = [thread.number for thread in threads[:_MOST_NAMED]]
    if len(threads) > _MOST_NAMED:
        numbers.append("...")
    return f"{plural(len(threads), 'thread')} {', '.join(numbers)}"


def gil_lines(threads: Sequence[Thread]) -> list[str]:
    """A line for each process whose GIL is held, which says by whom, and who waits for it."""
    lines = []
    for holder in (thread for thread in threads if thread.holds_gil):
        waiting = [t for t in threads if t.pid == holder.pid and t.waits_for_gil]
        line = f"thread {holder.number} holds the GIL"
        if waiting:
            verb = "waits" if len(waiting) == 1 else "wait"
            line += f", and {_named(waiting)} {verb} for it"
        if waiting and holder.is_blocked:
            line += (
                ". The holder is waiting too, which suggests a deadlock: release the GIL there, "
                "with py::gil_scoped_release"
            )
        lines.append(line)
    return lines


def own_lines(threads: Sequence[Thread]) -> list[str]:
    """A line for each place in the user's Python code that any of the threads is at."""
    found: dict[Frame, list[Thread]] = {}
    for thread in threads:
        if frame := thread.own_line:
            found.setdefault(frame, []).append(thread)
    return [f"{_named(group)}: {frame}" for frame, group in found.items()]


def groups(threads: Sequence[Thread]) -> list[list[Thread]]:
    """The threads that have the same stack. Groups that run the user's code come first."""
    found: dict[Any, list[Thread]] = {}
    for thread in threads:
        found.setdefault((thread.holds_gil, *map(str, thread.frames)), []).append(thread)
    return sorted(found.values(), key=lambda group: not any(f.is_users for f in group[0].frames))


def text(threads: Sequence[Thread], fold: bool = True) -> str:
    parts = ["\n".join(gil_lines(threads)) or "no thread holds the GIL"]
    for group in groups(threads):
        first, title = group[0], _named(group)
        if len(group) > 1:
            title = f"{len(group)} alike: {title}"
        if first.holds_gil:
            title += " (holds the GIL)"
        if first.waits_for_gil:
            title += " (waits for the GIL)"
        parts.append("\n".join([title, *stacks.lines(first.frames, fold)]))
    return "\n\n".join(parts)
