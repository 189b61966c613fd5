"""Watches a debugger's processes, and writes one byte when none has moved for a time.

Usage: hang DEBUGGER_PID SECONDS
"""

from __future__ import annotations

import os
import re
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Iterator

from ..errors import Unavailable
from ..ipc.protocol import BLIND, DENIED, STUCK
from . import pystacks

_SAMPLES = 10
_asked: set[int] = set()


def _family(pid: int) -> Iterator[int]:
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            for child in map(int, (task / "children").read_text().split()):
                yield child
                yield from _family(child)


def _traced(debugger: int) -> Iterator[int]:
    """Its descendants that it traces or, since those of cuda-gdb have their own, that any does."""
    listed = os.path.exists(f"/proc/{debugger}/task/{debugger}/children")
    for pid in _family(debugger) if listed else map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            tracer = re.findall(r"TracerPid:\t(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
            if int(tracer) == debugger or (listed and int(tracer)):
                yield pid


def _position(pid: int) -> object:
    """Where the main thread is. A loop's variables tell it from a wait at one line."""
    state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    if state[0] in "tT":  # Held at a breakpoint, which is no hang.
        return time.monotonic()
    try:
        return next(t["frames"] for t in pystacks.threads(pid, variables=True) if t["tid"] == pid)
    except (Unavailable, StopIteration) as error:
        if str(error) == DENIED and pid not in _asked:
            _asked.add(pid)
            os.write(1, bytes([BLIND]))
    return state[11:13]  # The processor time used.


def main() -> None:
    debugger, seconds = int(sys.argv[1]), float(sys.argv[2])
    last: dict[int, object] = {}
    since = time.monotonic()
    while os.getppid() == debugger:
        time.sleep(min(5, max(0.2, seconds / _SAMPLES)))
        now = {}
        for pid in _traced(debugger):
            with suppress(OSError):
                now[pid] = _position(pid)
        if now != last or not now:
            last, since = now, time.monotonic()
        elif time.monotonic() - since >= seconds:
            os.write(1, bytes([STUCK]))
            since = time.monotonic()
