"""Reads the symbols of torch's large libraries only when a breakpoint or a stack needs them.

`auto-solib-add` is off while a program that may use torch runs. Hidden breakpoints in the dynamic
linker, at the places where gdb learns of new libraries, then read all the other libraries.

A `gdb.execute` that fails while the program runs gives the prompt back too early, even when the
error is caught. So what runs from the linker's events uses only commands that cannot fail.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Iterator

import gdb

from ...agent import places
from ...errors import Error, Unavailable
from ...failures import locations, stacks
from ...system import libraries, log
from ...system.binaries import Binary
from ..gdbapi import caches, hooks, output, settings
from . import cuda, frames, plt_stubs, process, safe_path, symbols

_LONGEST_PRINTED_NAME = 300


@dataclass
class _Linker:
    """What has been done to the debugger's own handling of the dynamic linker."""

    is_watched: bool = False  # The hidden breakpoints in it exist.
    is_deferring: bool = False  # `auto-solib-add` has been turned off.
    is_between_images: bool = False  # The program has called exec, and the new linker is not read.


_linker = _Linker()


class _LinkerEvent(gdb.Breakpoint):
    def stop(self) -> bool:
        with log.expected(gdb.error):
            _libraries_changed()
        return False


@lru_cache(maxsize=None)
def _may_use_torch(program: str) -> bool:
    with log.expected(Unavailable):
        return os.path.basename(program).startswith("python") or Binary(program).uses_torch
    return False


def _is_wanted() -> bool:
    program = gdb.selected_inferior().progspace.filename
    return bool(program and process.is_local() and _may_use_torch(program))


def on_new_objfile(event: gdb.NewObjFileEvent) -> None:
    path, program = event.new_objfile.filename or "", gdb.selected_inferior().progspace.filename
    name = os.path.basename(path)
    is_libc = name.startswith(("libc.so", "libpthread"))
    if path == program and _linker.is_deferring and _has_just_executed(path):
        gdb.execute("set auto-solib-add on")  # Our breakpoints need the linker's symbols.
        _linker.is_between_images = True
    elif name.startswith(("ld-linux", "ld-2.")):
        if _linker.is_between_images:
            gdb.execute("set auto-solib-add off")
            _linker.is_between_images = False
        if not _linker.is_watched and _is_wanted():
            _watch()
    elif is_libc and _linker.is_deferring and not symbols.is_reading:
        _libraries_changed()  # After a fork or an attach the debugger reads this one by itself.


def _has_just_executed(program: str) -> bool:
    """Whether the process has called exec. After a fork it would have its libraries already."""
    caches.forget_stop()
    with log.expected(Unavailable):
        is_dynamic = ".interp" in Binary(program).sections
        return is_dynamic and not any("/libc" in region.path for region in process.mappings())
    return False


def defer() -> None:
    """Call this before attaching to a process."""
    if not _linker.is_deferring and not output.has_front_end() and gdb.parameter("auto-solib-add"):
        gdb.execute("set auto-solib-add off")
        _linker.is_deferring = True


def _watch() -> None:
    events = ["-qualified _dl_debug_state"]
    probes = gdb.execute("info probes stap rtld", to_string=True)
    events += [f"-probe-stap rtld:{p}" for p in ("init_complete", "reloc_complete") if p in probes]
    for place in events:
        _LinkerEvent(place, internal=True)
    _linker.is_watched = True
    hooks.before("backtrace", read_for_stack)


def _libraries_changed() -> None:
    # An editor lists the frames of every thread, and runs no hooks when it does.
    wanted = _is_wanted() and not output.has_front_end()
    if wanted:
        defer()
    if _linker.is_deferring:
        unread = symbols.unread()
        if wanted and settings.lazy_symbols.value:
            wanted_places = [b.location for b in gdb.breakpoints() if b.visible and b.location]
            unread = [p for p in unread if not _can_wait(p) or _is_named(p, wanted_places)]
        safe_path.allow_scripts_of(unread)
        symbols.read(unread)
    plt_stubs.disable()


@lru_cache(maxsize=None)
def _can_wait(library: str) -> bool:
    """torch's large libraries can, and so can the many Python modules that do not use torch."""
    with log.expected(Unavailable):
        if re.search(r"/(lib-dynload|numpy|scipy|PIL|[\w.]+\.libs)/|/lib(ssl|crypto)\.", library):
            return not Binary(library).uses_torch
    return libraries.is_large(library)


def _is_named(library: str, wanted: list[str]) -> bool:
    return any(_may_hold(library, place) for place in wanted)


@lru_cache(maxsize=None)
def _may_hold(library: str, location: str) -> bool:
    if places.is_never_compiled(location):
        return False
    try:
        binary = Binary(library)
    except Unavailable:
        return True
    file, function = locations.split(location)
    return binary.may_have_source(file) if file else binary.may_define(function)


def on_new_breakpoint(breakpoint: gdb.Breakpoint) -> None:
    if _linker.is_deferring and breakpoint.visible and breakpoint.location:
        for _ in _each_process():
            symbols.read([p for p in symbols.unread() if _is_named(p, [breakpoint.location])])
        plt_stubs.disable()


def _each_process() -> Iterator[None]:
    """Select each of the debugger's processes in turn."""
    thread = gdb.selected_thread()
    if not (thread and thread.is_stopped()):
        yield
        return
    with frames.selection_kept():
        for inferior in gdb.inferiors():
            for other in inferior.threads()[:1]:
                if inferior != thread.inferior or gdb.selected_inferior() != inferior:
                    other.switch()
                yield


def read_for_stack() -> None:
    """Read the libraries that the selected thread's stack passes through, so as to unwind it."""
    thread = gdb.selected_thread()
    if not _linker.is_deferring or thread is None or cuda.focus():
        return
    with log.expected(gdb.error, Error), frames.selection_kept():
        unread = set(symbols.unread())
        while unread:
            passed = (
                gdb.solib_name(frame.pc()) for frame in frames.outwards(gdb.newest_frame(), 4000)
            )
            needed = next((library for library in passed if library in unread), None)
            if needed is None:
                break
            unread.remove(needed)
            symbols.read_for_frames([needed])


def enter_host() -> bool:
    """`frames.leave_kernel`, with the symbols that the launcher's stack needs."""
    is_on_host = frames.leave_kernel()
    read_for_stack()
    return is_on_host


def on_stop() -> None:
    """The debugger has printed the frame. If it had no plain name for it then, print it again."""
    with log.expected(gdb.error):
        printed = gdb.newest_frame().name()
        read_for_stack()
        frame = gdb.newest_frame()
        name = frames.name_of(frame)
        if not _linker.is_deferring or not name or name == printed:
            return
        start = f"#0  {frame.pc():#018x} in"
        if len(name) > _LONGEST_PRINTED_NAME:
            gdb.write(f"{start} {stacks.short_name(name)} ()\n")
        elif name != frame.name():
            gdb.write(f"{start} {name} () from {gdb.solib_name(frame.pc())}\n")
        else:
            gdb.execute("frame")


def on_exit(ended: gdb.Inferior) -> None:
    if _linker.is_deferring and not any(each.pid for each in gdb.inferiors() if each != ended):
        gdb.execute("set auto-solib-add on")
        _linker.is_deferring = False
