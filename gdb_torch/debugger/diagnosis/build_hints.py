"""Remarks about the build, made when the debugger sees a sign of trouble."""

from __future__ import annotations

import gdb

from ...system import binaries, log
from ..gdbapi import output
from ..inferior import symbols, x86_64
from ..inferior.hidden_breakpoints import HiddenBreakpoint

_OUT_OF_RESOURCES = 701  # cudaErrorLaunchOutOfResources


class BuildHints:
    """Each remark is made once in a run."""

    def __init__(self) -> None:
        self._stale_libraries: set[str] = set()
        self._has_explained_resources = False
        # torch and extensions ask for an error's text just before they report it.
        self._breakpoint = HiddenBreakpoint("cudaGetErrorString", self._check_cuda_error)

    def on_library(self, name: str) -> None:
        if name.startswith("libcudart"):
            self._breakpoint.start()

    def on_stop(self) -> None:
        """Warn if the stop is in a source file that is newer than its library."""
        with log.expected(gdb.error):
            source = gdb.selected_frame().find_sal().symtab
            library = source.objfile.filename if source else None
            if source is None or library is None or library in self._stale_libraries:
                return
            complaint = binaries.staleness(library, source.fullname())
            if complaint and any(library == extension.path for extension in symbols.extensions()):
                self._stale_libraries.add(library)
                output.note(
                    f'your edit is not in the running code: {complaint}. Run "gdb-torch build"'
                )

    def on_exit(self) -> None:
        """After a library is rebuilt, the debugger would show its new lines from the old source."""
        self._stale_libraries.clear()
        self._has_explained_resources = False
        with log.expected(gdb.error):
            gdb.execute("maintenance flush source-cache", to_string=True)

    def _check_cuda_error(self) -> bool:
        code = x86_64.integer_argument(gdb.newest_frame(), 0) % 2**32
        if code == _OUT_OF_RESOURCES and not self._has_explained_resources:
            self._explain_resources()
        return False

    def _explain_resources(self) -> None:
        for extension in symbols.extensions():
            if any(code.debug for code in extension.device_code()):
                self._has_explained_resources = True
                output.note(
                    f"a kernel launch failed for lack of resources. {extension.path} was built "
                    "with -G, which makes kernels use more registers. Build it with "
                    '"gdb-torch build --mode lines", or keep -G to other files with --only'
                )
                return
