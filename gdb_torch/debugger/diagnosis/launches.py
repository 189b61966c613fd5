"""Under cuda-gdb, stops at a kernel launch that fails. Many extensions never check for that."""

from __future__ import annotations

from ..gdbapi import settings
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


class LaunchWatcher:
    def __init__(self) -> None:
        self.stopped_at = ""  # The error, while the program is stopped at one.
        self._breakpoint = HiddenBreakpoint(_REPORTER, self._is_failed_launch)

    def on_library(self, name: str) -> None:
        if name.startswith("libcuda.so") and cuda.is_cuda_gdb():
            self._breakpoint.start()

    def on_resume(self) -> None:
        self.stopped_at = ""

    def _is_failed_launch(self) -> bool:
        function = memory.objects.string(_reported("FuncNameAddr"))
        code = _reported("Code") % 2**32
        if "Launch" in function and code in _ERRORS and settings.why.value:
            self.stopped_at = f"{function} returned error {code}, {_ERRORS[code]}"
        return bool(self.stopped_at)


def _reported(name: str) -> int:
    """One of the variables in which the driver describes the error."""
    return memory.objects.pointer(symbols.address_of(f"cudbgReportedDriverApiError{name}") or 0)
