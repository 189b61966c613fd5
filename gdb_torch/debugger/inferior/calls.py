"""Calling functions in the debugged process: the last resort, and never from a printer."""

from __future__ import annotations

import mmap
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Iterator

import gdb

from ...errors import Unavailable
from ...system import log
from ..gdbapi import parameters, settings
from . import cuda, frames, process, x86_64

_ALLOCATOR = ("malloc", "_int_free", "_int_realloc", "_int_memalign", "calloc", "sysmalloc")
_DEVICE_RESUMES = "cuda device_resume_on_cpu_dynamic_function_call"


@dataclass
class _State:
    is_forbidden: bool = False  # Whether a `forbidden` block is running.
    can_restore_registers: bool = False  # Whether the debugger has been seen to do so.


_state = _State()


@contextmanager
def forbidden() -> Iterator[None]:
    """Refuse calls during the block. They would derail a debugger that is deciding to stop."""
    before = _state.is_forbidden
    _state.is_forbidden = True
    try:
        yield
    finally:
        _state.is_forbidden = before


def refuse_unsafe_stop() -> None:
    """Raise Unavailable, with the reason, unless a call can be made from where the program is."""
    if not process.is_live():
        raise Unavailable("that needs a running process")
    if _state.is_forbidden:
        raise Unavailable("that needs a call into the process, which cannot be made at this moment")
    if not settings.may_call.value or not gdb.parameter("may-call-functions"):
        raise Unavailable('that needs a call into the process, which "may-call off" forbids')
    if cuda.focus():
        raise Unavailable("that needs a call into the process, which a kernel's frame cannot make")
    for frame in frames.outwards(gdb.newest_frame(), 8):
        name = frame.name() or ""
        in_libc = "/libc." in (gdb.solib_name(frame.pc()) or "")
        if in_libc and (name.endswith("free") or any(part in name for part in _ALLOCATOR)):
            raise Unavailable(f"a call into the process could deadlock inside {name}: finish it")


def _refuse_unwritable_registers() -> None:
    """Otherwise gdb would make the call, and then fail halfway through restoring the registers."""
    if not _state.can_restore_registers:
        _state.can_restore_registers = x86_64.can_restore_registers(gdb.newest_frame())
    if not _state.can_restore_registers:
        raise Unavailable(
            "that needs a call into the process, which this gdb cannot make on a processor "
            "with AMX; use gdb 14 or newer, or a current cuda-gdb"
        )


@contextmanager
def calling(others_run: bool = False) -> Iterator[None]:
    """Prepare the debugger for `call`, and put everything back afterwards, including errno.

    Other threads stay stopped unless `others_run`. Raises Unavailable if no call can be made here.
    """
    refuse_unsafe_stop()
    with ExitStack() as stack:
        stack.enter_context(frames.selection_kept())
        stack.enter_context(parameters.changed("language", "c"))
        stack.enter_context(parameters.changed("unwindonsignal", True))
        _refuse_unwritable_registers()
        if cuda.is_cuda_gdb():  # It cannot hold the other threads, but it can hold the device.
            with log.expected(RuntimeError):  # A cuda-gdb that lacks the setting raises this.
                stack.enter_context(parameters.changed(_DEVICE_RESUMES, others_run))
        else:
            locking = "off" if others_run else "on"
            stack.enter_context(parameters.changed("scheduler-locking", locking))
        for breakpoint in gdb.breakpoints():
            if breakpoint.enabled:
                breakpoint.enabled = False
                stack.callback(_enable, breakpoint)
        errno = call("__errno_location")
        before = bytes(gdb.selected_inferior().read_memory(errno, 4))
        try:
            yield
        finally:
            with log.expected(gdb.error):
                gdb.selected_inferior().write_memory(errno, before)


def _enable(breakpoint: gdb.Breakpoint) -> None:
    if breakpoint.is_valid():
        breakpoint.enabled = True


def call(function: str | int, *arguments: int, returns: str = "long") -> int:
    """Call a function that takes integers and pointers, by name or address, under `calling`."""
    callee = f"'{function}'" if isinstance(function, str) else hex(function)
    signature = ", ".join(["long"] * len(arguments)) or "void"
    text = f"(({returns} (*)({signature})) {callee})({', '.join(map(str, arguments))})"
    try:
        return int(gdb.parse_and_eval(text))
    except gdb.error as error:
        raise Unavailable(f"the call to {callee} failed: {str(error).splitlines()[0]}") from None


@contextmanager
def scratch(size: int) -> Iterator[int]:
    """Map temporary memory in the process. This leaves its heap, and the heap's locks, alone."""
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    address = call("mmap", 0, size, access, flags, -1, 0)
    if address == -1:
        raise Unavailable(f"the process cannot spare {size:,} bytes for a copy")
    try:
        yield address
    finally:
        with log.expected(Unavailable):
            call("munmap", address, size)
