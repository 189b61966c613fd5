"""Lets a rerun look at a crash of its own, while the operator is still running."""

from __future__ import annotations

import ctypes
import signal
import threading
from contextlib import contextmanager
from typing import Callable, Iterator

from ...failures.failure import Failure

_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE)
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int)


@contextmanager
def told_to(listener: Callable[[Failure], None]) -> Iterator[None]:
    """If the listener returns, the instruction faults again and that ends the process."""
    install, first = ctypes.CDLL(None).signal, threading.Lock()

    def restore() -> None:
        for each in _FAULTS:
            install(each, None)

    def on_fault(number: int) -> None:
        first.acquire()  # Other threads of the operator may fault too.
        try:
            listener(Failure("signal", signal.Signals(number).name, signal.strsignal(number) or ""))
        finally:
            restore()

    handler = _Handler(on_fault)
    for each in _FAULTS:
        install(each, handler)
    try:
        yield
    finally:
        restore()
