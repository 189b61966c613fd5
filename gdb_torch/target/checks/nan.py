"""Switches the NaN check on and off, and tells it of a GradScaler and of the program's end."""

from __future__ import annotations

import ctypes
import functools
from typing import TYPE_CHECKING, Any, Callable

from .coverage import Coverage

if TYPE_CHECKING:
    from ..own_memory import OwnMemory

_library: ctypes.CDLL | None = None
_listeners: list[Any] = []  # One for each user of the check. The innermost, the last, is told.


def start(library: ctypes.PyDLL, torch: Any) -> Callable[[], Coverage]:
    """Check the whole program, and stop it at a mistake. Returns the function that ends that."""
    switch_on(library, torch, None)
    return _finish


def switch_on(library: ctypes.PyDLL, torch: Any, on_stop: Any) -> None:
    """`on_stop` is a C function to call at a mistake. With None the program is stopped."""
    global _library
    if _library is None:
        _library = ctypes.CDLL(library._name)  # It lets go of the GIL, as it may wait for a GPU.
        _listen_to_scaler(library, torch)
    if _listeners:  # What has happened so far is for the outer one to hear.
        _library.gdb_torch_finish_nan_check(None)
    _listeners.append(on_stop)
    library.gdb_torch_check_nan(on_stop)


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


def _listen_to_scaler(library: ctypes.PyDLL, torch: Any) -> None:
    scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    scale = scaler.scale

    @functools.wraps(scale)
    def tell_and_scale(self: Any, outputs: Any) -> Any:
        if self.is_enabled():
            library.gdb_torch_expect_scaler()
        return scale(self, outputs)

    scaler.scale = tell_and_scale


def expect_finite(tensor: Any) -> None:
    """Stop the program if the tensor has NaN or Inf. This does nothing unless the check is on."""
    if _library:
        _library.gdb_torch_finish_nan_check(ctypes.c_void_p(tensor._cdata))


def explain(memory: OwnMemory) -> tuple[dict[str, Any], str]:
    """What the check has just found, as JSON and as text, with no debugger."""
    from ...explainers import first_nan
    from ...failures import calls
    from ...ipc import nan_account, nan_evidence

    account = nan_account.read(memory.objects, memory.address_of(nan_account.SYMBOL))
    assert account
    interpreter = nan_evidence.Interpreter(memory.log, memory.dtype_names)
    found = interpreter.evidence(account, account.sink.description)
    finding, shown = first_nan.finding_of(found), found.in_backward or found.origin
    headline, *details = finding.message.splitlines()
    place = f"in {finding.operator}, called at {shown.forward_line or shown.line}"
    operator = {"name": finding.operator, "kind": calls.AUTOGRAD if shown.node else calls.OPERATOR}
    report = {"operator": operator, "findings": [finding.to_json()]}
    return report, "\n  ".join([headline, place, *details])


def _finish() -> Coverage:
    assert _library
    _library.gdb_torch_finish_nan_check(None)
    return Coverage(all_clear="found none in a loss, a gradient or a weight")
