"""Stops that are not for the user, such as a child's exit: do what they are for, and go on.

The debugger's event handlers cannot resume or detach, so the work waits until it has halted.
"""

from __future__ import annotations

import itertools
import time
from contextlib import suppress
from typing import Callable

import gdb

_MOST_RETRIES = 10

buried_status: int | None = None  # The program's, if the debugger did not see it exit.

_chores: list[Callable[[], None]] = []
_is_settling = False


def begin(chore: Callable[[], None] = lambda: None) -> None:
    """Call this as the debugger is about to halt."""
    _chores.append(chore)


def is_pending() -> bool:
    return bool(_chores)


def settle() -> None:
    """Go on until a real stop, or the end."""
    global _is_settling
    if _is_settling:
        return
    _is_settling, retries = True, itertools.count()
    try:
        while _chores:
            while _chores:
                _chores.pop(0)()
            _bury_the_dying()
            threads = [thread for inferior in gdb.inferiors() for thread in inferior.threads()]
            if threads and not any(thread.is_running() for thread in threads):
                if not (gdb.selected_thread() and gdb.selected_thread().is_valid()):
                    min(threads, key=lambda thread: thread.global_num).switch()
                try:
                    gdb.execute("continue")
                except gdb.error as error:  # One began to die only after it was looked at.
                    if "No such process" not in str(error) or next(retries) == _MOST_RETRIES:
                        raise
                    begin(lambda: time.sleep(0.05))
    finally:
        _is_settling = False


def _bury_the_dying() -> None:
    """A process that was exiting as the debugger halted has threads that cannot be resumed."""
    global buried_status
    for inferior in gdb.inferiors():
        pid = inferior.pid
        if any(_facts(pid, thread.ptid[1])[0] != "t" for thread in inferior.threads()):
            if inferior.num == 1:
                buried_status = int(_facts(pid, pid)[-1]) >> 8
            others = (t for other in gdb.inferiors() if other != inferior for t in other.threads())
            with suppress(gdb.error, StopIteration):
                next(others).switch()
            with suppress(gdb.error):
                gdb.execute(f"kill inferiors {inferior.num}", to_string=True)


def _facts(pid: int, tid: int) -> list[str]:
    """A thread's state comes first, and its exit status last."""
    with suppress(OSError), open(f"/proc/{pid}/task/{tid}/stat") as file:
        return file.read().rpartition(")")[2].split()
    return ["X", "256"]


def _prompting(_event: object = None) -> None:
    """A command typed at the prompt may have ended in an interlude."""
    try:
        settle()
    except (KeyboardInterrupt, gdb.error) as error:
        gdb.write(f"{error}\n", gdb.STDERR)


def register() -> None:
    gdb.events.before_prompt.connect(_prompting)
