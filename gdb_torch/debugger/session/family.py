"""The debuggers of one program, one for each process, and the folder where they leave word."""

from __future__ import annotations

import json
import os
import re
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Callable

from ...ipc.plan import Plan
from ...system import paths

STACKS, DETACH = "stacks", "detach"  # What the first debugger may request of the others.
_PATIENCE_SECONDS, _POLL_SECONDS = 20, 0.01


@dataclass(frozen=True)
class Member:
    pid: int
    debugger: int
    is_attached: bool  # Otherwise the debugger started it.
    is_worker: bool  # Of multiprocessing.
    since: float

    @property
    def is_held(self) -> bool:
        """Ids are reused, so a process counts only while its debugger traces it."""
        status = _status(self.pid)
        return f"TracerPid:\t{self.debugger}\n" in status and "(zombie)" not in status

    @property
    def is_running(self) -> bool:
        return self.is_held and "(tracing stop)" not in _status(self.pid)

    def send(self, signal: int) -> None:
        with suppress(OSError):
            if self.is_held:
                os.kill(self.pid, signal)


plan = Plan("")  # This debugger's.
own: Member | None = None


def join(pid: int) -> None:
    """Say that this debugger holds the process, which waits for that if it was attached to."""
    global own
    leave()
    if not plan.is_child:  # A new run.
        forget("*")
    own = Member(pid, os.getpid(), bool(plan.attach), plan.is_worker, time.time())
    tell("process", asdict(own))


def leave() -> None:
    if own:
        forget("process", own.pid)


def others() -> list[Member]:
    return [member for member in _members() if member.is_held]


def _members() -> list[Member]:
    return [Member(**said) for said in _read("process")]


def tell(topic: str, news: Any) -> None:
    """It replaces what this debugger last said on the topic."""
    with suppress(OSError):
        if own and os.path.isdir(plan.shared):
            file = Path(plan.shared, f"told-{topic}-{own.pid}")
            paths.write_atomically(file, json.dumps(news).encode())


def forget(topic: str, pid: int | str = "*") -> None:
    for file in Path(plan.shared).glob(f"told-{topic}-{pid}") if plan.shared else ():
        with suppress(OSError):
            file.unlink()


def heard(topic: str) -> list[Any]:
    """From the others."""
    await_leavers()
    return _read(topic)


def await_leavers() -> None:
    """A parent can learn of its child's end before that one's debugger has spoken."""
    if not plan.is_child:
        wait_until(lambda: not any(map(_is_leaving, _members())))


def _read(topic: str) -> list[Any]:
    if own is None:
        return []
    found = []
    for file in sorted(Path(plan.shared).glob(f"told-{topic}-*[0-9]")):
        with suppress(OSError):
            if not file.name.endswith(f"-{own.pid}"):
                found.append(json.loads(file.read_bytes()))
    return found


def wait_until(is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not is_done() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _is_leaving(member: Member) -> bool:
    return is_debugger(member.debugger) and not member.is_held


def is_debugger(pid: int) -> bool:
    return bool(re.match(r"Name:\t.*gdb.*\n(.*\n)?State:\t[^ZX]", _status(pid)))


def _status(pid: int) -> str:
    with suppress(OSError):
        return Path(f"/proc/{pid}/status").read_text(errors="replace")
    return ""
