"""Remarks about the build, made when the debugger sees a sign of trouble."""

from __future__ import annotations

import os
from contextlib import suppress

import gdb

from ...system import binaries
from ..gdbapi import output, values
from ..inferior import symbols, x86_64
from ..inferior.hidden_breakpoints import HiddenBreakpoint

_OUT_OF_RESOURCES = 701  # cudaErrorLaunchOutOfResources

_said: set[str] = set()


def _stopped(_event: gdb.StopEvent) -> None:
    with suppress(gdb.error):
        symtab = gdb.selected_frame().find_sal().symtab
        if symtab is None or (library := symtab.objfile.filename) is None or library in _said:
            return
        complaint = binaries.staleness(library, symtab.fullname())
        if complaint and any(library == extension.path for extension in symbols.extensions()):
            _said.add(library)
            output.note(f'your edit is not in the running code: {complaint}. Run "gdb-torch build"')


def _describing_error() -> bool:
    """torch and extensions ask for an error's text just before they report it."""
    frame = gdb.newest_frame()
    code = frame.read_register(x86_64.INTEGER[frame.architecture().name()][0])
    if values.address(code) & 0xFFFFFFFF == _OUT_OF_RESOURCES:
        _explain_resources()
    return False


_watcher = HiddenBreakpoint("cudaGetErrorString", _describing_error)


def _explain_resources() -> None:
    for extension in symbols.extensions():
        if "resources" not in _said and any(code.debug for code in extension.device_code()):
            _said.add("resources")
            output.note(
                f"a kernel launch failed for lack of resources. {extension.path} was built with "
                "-G, which makes kernels use more registers. Build it with "
                '"gdb-torch build --mode lines", or keep -G to other files with --only'
            )


def _objfile_added(event: gdb.NewObjFileEvent) -> None:
    if os.path.basename(event.new_objfile.filename or "").startswith("libcudart"):
        _watcher.start()


def _exited(event: gdb.ExitedEvent) -> None:
    """After a library is rebuilt, the debugger would show its new lines from the old source."""
    _said.clear()
    if event.inferior.num == 1:
        with suppress(gdb.error):
            gdb.execute("maintenance flush source-cache", to_string=True)


def register() -> None:
    gdb.events.stop.connect(_stopped)
    gdb.events.new_objfile.connect(_objfile_added)
    gdb.events.exited.connect(_exited)
