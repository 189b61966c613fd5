"""What a Python thread waits for, and so which other threads work on its behalf."""

from __future__ import annotations

import re
from enum import IntEnum
from itertools import takewhile
from typing import NamedTuple

from ..ipc.protocol import PythonFrame

# Python's own ways to wait. They wake now and then to move a deadline, as an idle worker does.
_WAITING = re.compile(
    r"/python3[^/]*/(multiprocessing/(connection|queues|popen_\w+|synchronize)|selectors|queue"
    r"|threading|subprocess|concurrent/futures/_base|asyncio/(base_events|runners))\.py$"
)
_POOLS = ("/futures/thread.py", "/futures/process.py", "/multiprocessing/pool.py")
_FOR_A_PROCESS = ("/subprocess.py", "/popen_fork.py", "/multiprocessing/queues.py")


class Counts(IntEnum):
    """When a thread's moving is progress. Any thread but the main one may be a mere heartbeat."""

    NEVER = 0
    IF_BUSY = 1
    IF_BUSY_OR_POLLED = 2
    ALWAYS = 3


class Thread(NamedTuple):
    frames: list[PythonFrame]  # Innermost first.
    is_daemon: bool
    calls_operators: bool

    @property
    def place(self) -> list[PythonFrame]:
        """The frames that stay as they are during a wait."""
        return [frame for frame in self.frames if not _is_waiting(frame)]

    @property
    def wait(self) -> list[PythonFrame]:
        """The frames of the wait that it is in, if any."""
        return list(takewhile(_is_waiting, self.frames))

    @property
    def is_in_event_loop(self) -> bool:
        return any("/asyncio/" in frame["file"] for frame in self.wait)

    @property
    def is_of_a_pool(self) -> bool:
        return _has_file(self.frames, *_POOLS)


def ratings(threads: dict[int, Thread], main: int, is_main_asleep: bool) -> dict[int, Counts]:
    """When each thread's moving is progress. The keys are the threads' ids."""
    found = dict.fromkeys(threads, Counts.NEVER)
    if _may_wait_for_a_thread(threads[main], is_main_asleep):
        for tid, thread in threads.items():
            if thread.calls_operators or thread.is_of_a_pool:
                found[tid] = Counts.ALWAYS
            else:
                found[tid] = Counts.IF_BUSY if thread.is_daemon else Counts.IF_BUSY_OR_POLLED
    awaited = [main]
    for tid in awaited:  # It grows, because a thread that is waited for may wait in turn.
        found[tid] = Counts.ALWAYS
        awaited += [each for each in _awaited_by(threads[tid], threads) if each not in awaited]
    return found


def _may_wait_for_a_thread(thread: Thread, is_asleep: bool) -> bool:
    if _waits_for_a_process(thread):
        return False
    is_in_torch = any("/torch/" in frame["file"] for frame in thread.frames[:1])
    return bool(thread.wait) or (is_asleep and not is_in_torch)


def _waits_for_a_process(thread: Thread) -> bool:
    is_loading = _has_file(thread.place[:1], "/torch/utils/data/dataloader.py")
    return is_loading or _has_file(thread.wait, *_FOR_A_PROCESS)


def _awaited_by(waiter: Thread, threads: dict[int, Thread]) -> list[int]:
    calls = {frame["function"]: frame for frame in waiter.wait}
    if _waits_for_a_process(waiter):
        return []
    if "join" in calls and _has_file([calls["join"]], "/threading.py"):
        joined = calls["join"]["variables"].get("self")
        return [tid for tid, each in threads.items() if _thread_object(each) == joined]
    if "_shutdown" in calls:  # Python waits there once the main thread has ended.
        return [tid for tid, each in threads.items() if not each.is_daemon]
    if _has_file(waiter.wait, "/concurrent/futures/_base.py"):
        return [tid for tid, each in threads.items() if each.is_of_a_pool] or list(threads)
    if _has_file(waiter.wait, "/queue.py"):
        return list(threads)  # Nothing tells which of them serves it.
    return []


def _thread_object(thread: Thread) -> str | None:
    return thread.frames[-1]["variables"].get("self") if thread.frames else None


def _is_waiting(frame: PythonFrame) -> bool:
    return bool(_WAITING.search(frame["file"]))


def _has_file(frames: list[PythonFrame], *endings: str) -> bool:
    return any(frame["file"].endswith(endings) for frame in frames)
