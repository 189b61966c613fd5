"""Under cuda-gdb, stops at a kernel launch that fails. Many extensions never check for that."""

from __future__ import annotations

import os

import gdb

from ..gdbapi import caches, settings
from ..inferior import cuda, memory, symbols
from ..inferior.hidden_breakpoints import HiddenBreakpoint

_REPORTER = "cudbgReportDriverApiError"  # The driver calls it for the debugger's sake.
_ERRORS = {
    1: "invalid argument",
    9: "invalid configuration argument",
    98: "invalid device function",
    209: "no kernel image is available for execution on the device",
    701: "too many resources requested for launch",
}

stopped_at = ""  # The error, while the program is stopped at one.


def _variable(name: str) -> int:
    return memory.objects.pointer(symbols.address_of(f"cudbgReportedDriverApiError{name}") or 0)


def _reported() -> bool:
    global stopped_at
    function, code = memory.objects.string(_variable("FuncNameAddr")), _variable("Code") % 2**32
    if "Launch" in function and code in _ERRORS and settings.why.value:
        stopped_at = f"{function} returned error {code}, {_ERRORS[code]}"
    return bool(stopped_at)


_watcher = HiddenBreakpoint(_REPORTER, _reported)


def _objfile_added(event: gdb.NewObjFileEvent) -> None:
    is_driver = os.path.basename(event.new_objfile.filename or "").startswith("libcuda.so")
    if is_driver and cuda.is_cuda_gdb():
        _watcher.start()


def _resumed() -> None:
    global stopped_at
    stopped_at = ""


def register() -> None:
    gdb.events.new_objfile.connect(_objfile_added)
    caches.on_resume(_resumed)
