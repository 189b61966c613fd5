"""A debugger that crashes must not look like a program that did.

`gdb-torch run` has become the debugger, so that one's death by SIGSEGV would be the job's status.
"""

from __future__ import annotations

import os
import signal

from ...system import log

_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT)
_MESSAGE = (
    "\ngdb-torch: the debugger has crashed ({}), and that ends the program, which may have been "
    'healthy. Under "gdb-torch run --standby" a job does not depend on a debugger\n'
)
_handlers: list[object] = []  # They must stay alive.


def exit_with(status: int) -> None:
    """From now on, a crash of the debugger says what it is and gives this exit status."""

    def on_crash(number: int) -> None:
        try:
            os.write(2, _MESSAGE.format(signal.Signals(number).name).encode())
        finally:
            os._exit(status)

    with log.expected(ImportError):  # The debugger's Python may have no ctypes.
        import ctypes

        # A handler from the signal module would run only after the fault, which never ends.
        handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(on_crash)
        _handlers.append(handler)
        for number in _SIGNALS:
            ctypes.CDLL(None).signal(int(number), handler)
