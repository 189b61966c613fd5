"""Walking frames and their variables, and putting the user's selection back afterwards."""

from __future__ import annotations

from contextlib import contextmanager, suppress
from typing import Iterator

import gdb

from ..errors import Error
from . import cuda

_DEEPEST = 200


def selected() -> gdb.Frame:
    try:
        return gdb.selected_frame()
    except gdb.error:
        raise Error("the program is not stopped: run it to a breakpoint, or open a core") from None


def outwards(frame: gdb.Frame | None, most: int = _DEEPEST) -> Iterator[gdb.Frame]:
    """`frame` and its callers."""
    for _ in range(most):
        if frame is None:
            return
        yield frame
        try:
            frame = frame.older()
        except gdb.error:
            return


@contextmanager
def selection_kept() -> Iterator[None]:
    """Restore the selected thread, CUDA focus and frame."""
    thread, focus, level = gdb.selected_thread(), cuda.focus(), selected().level()
    try:
        yield
    finally:
        with suppress(gdb.error):  # The process may have gone.
            if thread and thread.is_valid() and thread != gdb.selected_thread():
                thread.switch()
            if focus:
                gdb.execute(focus, to_string=True)
            *_, frame = outwards(gdb.newest_frame(), level + 1)
            frame.select()


def launching_stacks() -> Iterator[gdb.Frame]:
    """From a kernel, the newest frame of each host thread that may have launched it.

    Each thread is selected in turn: use it under `selection_kept`.
    """
    for thread in sorted(gdb.selected_inferior().threads(), key=lambda thread: thread.num):
        with suppress(gdb.error):
            gdb.execute(f"thread {thread.num}", to_string=True)
            if not cuda.focus():
                yield gdb.newest_frame()


def symbols(frame: gdb.Frame) -> Iterator[gdb.Symbol]:
    """The frame's parameters and locals, innermost scope first."""
    try:
        block: gdb.Block | None = frame.block()
    except RuntimeError:  # No debug info.
        return
    while block and not block.is_static and not block.is_global:
        yield from (symbol for symbol in block if symbol.is_variable or symbol.is_argument)
        block = None if block.function else block.superblock


def not_reached(symbol: gdb.Symbol, frame: gdb.Frame) -> bool:
    """Whether a local's declaration is still ahead, so that it holds what the stack held before."""
    if symbol.is_argument or not symbol.needs_frame:
        return False
    here = frame.find_sal()
    if not (here.symtab and symbol.symtab and here.symtab.filename == symbol.symtab.filename):
        return False
    if here.line != symbol.line:
        return here.line < symbol.line
    # On the declaration's own line, only if the frame has just arrived there.
    before = gdb.find_pc_line(frame.pc() - 1)
    return frame.newer() is None and before.line < symbol.line
