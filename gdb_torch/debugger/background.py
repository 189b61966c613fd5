"""Threads inside the debugger. Of the `gdb` module they may use only `post_event`."""

from __future__ import annotations

import signal
import threading
from typing import Callable


def start(work: Callable[[], None]) -> None:
    """The debugger's own signals must reach its main thread, so the new one blocks them."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    threading.Thread(target=work, daemon=True).start()
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
