"""Stops at a kernel launch that fails. Many extensions never check for that."""

from __future__ import annotations

import gdb

from ...diagnosis import logged_calls
from ...failures.launches import ERRORS
from ...system import libraries
from ..gdbapi import settings
from ..inferior import cuda, debugged, frames, memory, symbols
from ..inferior.hidden_breakpoints import HiddenBreakpoint

# The driver calls the first for cuda-gdb's sake. The agent calls the second, for the launches that
# it hears, once it has noted what they asked for.
_DRIVERS_REPORTER, _AGENTS_REPORTER = "cudbgReportDriverApiError", "gdb_torch_on_failed_launch"
_DEEPEST_LAUNCH = 32


class LaunchWatcher:
    def __init__(self) -> None:
        self.stopped_at = ""  # The error, while the program is stopped at one.
        self._in_driver = HiddenBreakpoint(_DRIVERS_REPORTER, self._on_drivers_report)
        self._in_agent = HiddenBreakpoint(_AGENTS_REPORTER, self._on_agents_report)

    def on_library(self, name: str) -> None:
        if name.startswith("libcuda.so") and cuda.is_cuda_gdb():
            self._in_driver.start()
        if libraries.is_agent(name):
            self._in_agent.start()

    def on_resume(self) -> None:
        self.stopped_at = ""

    def _on_drivers_report(self) -> bool:
        function = memory.objects.string(_reported("FuncNameAddr"))
        code = _reported("Code") % 2**32
        return "Launch" in function and not _is_heard_by_agent() and self._stops(function, code)

    def _on_agents_report(self) -> bool:
        source = logged_calls.open_log(debugged.current())
        found = source.failed_launch() if source else None
        return found is not None and self._stops("cudaLaunchKernel", found.launch.error)

    def _stops(self, function: str, code: int) -> bool:
        if code in ERRORS and settings.why.value:
            self.stopped_at = f"{function} returned error {code}, {ERRORS[code]}"
        return bool(self.stopped_at)


def _is_heard_by_agent() -> bool:
    callers = frames.outwards(gdb.newest_frame(), _DEEPEST_LAUNCH)
    return any("gdb_torch::noted_launch" in (frame.name() or "") for frame in callers)


def _reported(name: str) -> int:
    """One of the variables in which the driver describes the error."""
    return memory.objects.pointer(symbols.address_of(f"cudbgReportedDriverApiError{name}") or 0)
