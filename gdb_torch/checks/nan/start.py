"""Switches the NaN check on and off, and says at the end what it has covered."""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any, Callable

from ...agent import inductor, loading
from ...agent.coverage import Coverage
from ...errors import Unavailable
from ...ipc.board import Board
from ...system import log, native
from ...system.wording import counted, listed
from .. import Request
from . import records
from .courier import Courier, read_own_account

# The agent's name for each place where NaN matters, and the words for one and for several.
_SINKS = {
    "loss": ("loss", "losses"),
    "gradient": ("gradient", "gradients"),
    "weight": ("change of a weight", "changes of weights"),
    "item": ("call of item()", "calls of item()"),
}

_courier: Courier | None = None
_library: ctypes.CDLL | None = None
_listeners: list[Any] = []  # One for each user of the check. The innermost, the last, is told.


def start(library: ctypes.PyDLL, torch: Any, request: Request) -> Callable[[], Coverage]:
    """Check the whole program, and stop it at a mistake. Returns the function that ends that."""
    switch_on(library, torch, None, request.board)
    return functools.partial(_finish, library, torch)


def switch_on(library: ctypes.PyDLL, torch: Any, on_stop: Any, board: Board | None = None) -> None:
    """`on_stop` is a Listener to call at a mistake. With None the program is stopped."""
    global _library
    own = loading.open_check(torch, "nan", records.EXPORTS)
    if _library is None:
        _library = ctypes.CDLL(own._name)  # It lets go of the GIL, as it may wait for a GPU.
        native.declare(_library, records.EXPORTS)
        _serve(library, torch, board or Board(""))
    _listeners.append(on_stop)
    own.gdb_torch_check_nan(on_stop)


def switch_off(on_stop: Any, waits: bool) -> None:
    """Undo one `switch_on`. The check goes on for any others."""
    assert _library
    try:
        if waits:
            _library.gdb_torch_finish_nan_check(None)
    finally:
        _listeners.remove(on_stop)
        if _listeners:
            _library.gdb_torch_check_nan(_listeners[-1])
        else:
            _library.gdb_torch_stop_checking_nan()


def _serve(library: ctypes.PyDLL, torch: Any, board: Board) -> None:
    """Have the agent told of what its hooks in the dispatcher do not see."""
    global _courier
    _courier = Courier(library, torch, board)
    loading.checks["nan"].gdb_torch_serve_nan_check(ctypes.byref(_courier.functions))
    inductor.log_graphs(library, torch)


def forget_finding() -> None:
    """The check then no longer counts as having stopped the program."""
    if _library:
        ctypes.c_void_p.in_dll(_library, records.SYMBOL).value = None


def expect_finite(tensor: Any) -> None:
    """Stop the program if the tensor has NaN or Inf. This does nothing unless the check is on."""
    if _library:
        _library.gdb_torch_finish_nan_check(tensor._cdata)


def _finish(library: ctypes.PyDLL, torch: Any) -> Coverage:
    assert _library
    _library.gdb_torch_finish_nan_check(None)
    origin = _origin_of_latest_nan(library, torch)
    coverage = Coverage.at(_library.gdb_torch_nan_coverage())
    seen, searched = coverage.seen, f"it searched {counted(coverage.examined, 'tensor')}"
    places = [
        f"{seen[key]:,} {one if seen[key] == 1 else several}"
        for key, (one, several) in _SINKS.items()
        if seen[key]
    ]
    if places:
        coverage.all_clear = f"found none in {listed(places)}; {searched}"
    else:
        coverage.all_clear = f"saw no loss, gradient, change of a weight or item(); {searched}"
    if origin and seen["possible filler"]:
        origin += "; or it left that element unwritten, since another check fills such with NaN"
    elif origin and seen["possibly stale"]:
        origin += "; or it left that element of an empty tensor unwritten"
    if hasattr(sys, "last_value") and origin:
        coverage.all_clear = f"saw NaN before the program failed; {searched}"
        coverage.notes.append(f"the origin of the latest: {origin}")
    elif origin:
        coverage.notes.append(f"it saw NaN elsewhere; the origin of the latest: {origin}")
    return coverage


def _origin_of_latest_nan(library: ctypes.PyDLL, torch: Any) -> str:
    if address := loading.checks["nan"].gdb_torch_latest_nan():
        from . import explainer

        with log.expected(Unavailable):
            _, found = read_own_account(library, torch, address)
            return explainer.in_one_line(found)
    return ""
