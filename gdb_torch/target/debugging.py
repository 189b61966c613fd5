"""What Python code can ask of a debugger. Each is harmless when there is none."""

from __future__ import annotations

import ctypes
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

from ..agent import python_breakpoints
from ..system import procfs

_SET_PTRACER, _ANYONE = 0x59616D61, -1
_POLL_SECONDS, _DRIVER_SECONDS = 0.05, 5


def _tracer_name() -> str:
    return procfs.status(procfs.tracer("self")).get("Name", "")


def is_debugged() -> bool:
    """Whether gdb or cuda-gdb holds this process. A tracer such as strace does not count."""
    return procfs.is_debugger(procfs.tracer("self"))


def breakpoint() -> None:
    """Stop here in gdb or cuda-gdb, where torch-tensor-repr takes the names of Python's locals."""
    if is_debugged():
        signal.pthread_kill(threading.get_ident(), signal.SIGTRAP)
        python_breakpoints.renew()


def allow_debugger() -> None:
    """Let any process of the same user attach, where Yama would allow only an ancestor."""
    prctl = getattr(ctypes.CDLL(None), "prctl", None)  # Only Linux has it.
    if prctl:
        prctl(_SET_PTRACER, ctypes.c_ulong(_ANYONE), 0, 0, 0)


def wait_for_debugger(timeout: float | None = 60) -> bool:
    """Wait for "gdb-torch attach", for `timeout` seconds or with None for ever; True if it came."""
    if is_debugged():
        return True
    allow_debugger()
    limit = "" if timeout is None else f" for {timeout:g} s"
    command = f"gdb-torch attach {os.getpid()}"
    print(f"waiting{limit} on {socket.gethostname()}: {command}", file=sys.stderr, flush=True)
    started = time.monotonic()
    while not is_debugged():
        if timeout is not None and time.monotonic() - started >= timeout:
            return False
        time.sleep(_POLL_SECONDS)
    if "cuda-gdb" in _tracer_name() and b"/libcuda.so" in Path("/proc/self/maps").read_bytes():
        # cuda-gdb lets the process run while the driver joins it, and a breakpoint in that time
        # would spoil the attach. Short sleeps add up to running time, however long it is halted.
        for _ in range(int(_DRIVER_SECONDS / _POLL_SECONDS)):
            time.sleep(_POLL_SECONDS)
    return True
