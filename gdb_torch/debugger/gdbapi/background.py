"""Threads inside the debugger. Of the `gdb` module they may use only `post_event`."""

from __future__ import annotations

import signal
import threading
from contextlib import contextmanager
from typing import Callable, Iterator


@contextmanager
def signals_blocked() -> Iterator[None]:
    """A thread or a process that starts in this block begins with every signal blocked."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def start(work: Callable[[], None]) -> None:
    """Run `work` in a daemon thread that blocks all signals, which gdb's main thread needs."""
    with signals_blocked():
        threading.Thread(target=work, daemon=True).start()
