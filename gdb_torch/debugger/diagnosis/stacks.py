"""Collects the frames of a thread, in all three languages."""

from __future__ import annotations

from dataclasses import replace
from itertools import dropwhile

import gdb

from ...errors import Error
from ...failures import stacks
from ...failures.stacks import CUDA, NATIVE, PYTHON, Frame
from ...failures.threads import Thread
from ...ipc.protocol import PythonStacks
from ...system import log, procfs
from ..inferior import cuda, debugged, frames, lazy_symbols, python, worker

_DEEPEST = 1000
_PARKING_FRAMES = 6  # The C library's own frames for the wait come first.


def compiled(most: int = _DEEPEST) -> list[Frame]:
    """The frames of the selected thread or kernel."""
    lazy_symbols.read_for_stack()
    language = CUDA if cuda.focus() else NATIVE
    found = [describe(frame, language) for frame in frames.outwards(gdb.newest_frame(), most)]
    found = _without_parking(found)
    for at in range(1, len(found)):
        if "__device_stub" in found[at - 1].function:
            found[at] = replace(found[at], is_stub=True)
    faulting = _faulting_frame(found[0]) if language == CUDA else None
    return [faulting, *found] if faulting else found


def _without_parking(found: list[Frame]) -> list[Frame]:
    """Standby keeps a thread still in a signal's handler. The next frame returns from that."""
    for at, frame in enumerate(found[:_PARKING_FRAMES]):
        if frame.function == "gdb_torch::stay_parked" and found[at + 2 :]:
            return found[at + 2 :]
    return found


def _faulting_frame(reported: Frame) -> Frame | None:
    """A warp runs on a little before its exception is noticed. The device keeps the true place."""
    with log.expected(RuntimeError):  # This is gdb.error's base, and block_for_pc raises it.
        pc = int(gdb.parse_and_eval("$errorpc"))
        place, block = gdb.find_pc_line(pc), gdb.block_for_pc(pc)
        while block and not block.function:
            block = block.superblock
        if pc and block and block.function and place.symtab and place.line != reported.line:
            name = stacks.short_name(block.function.print_name)
            return Frame(CUDA, name, place.symtab.fullname(), place.line)
    return None


def describe(frame: gdb.Frame, language: str) -> Frame:
    place = frame.find_sal()
    file = place.symtab.fullname() if place.symtab else ""
    library = gdb.solib_name(frame.pc()) or gdb.selected_inferior().progspace.filename or ""
    return Frame(
        language,
        stacks.short_name(frames.name_of(frame) or "??"),
        file,
        place.line,
        library if language == NATIVE else "",
        frame.level(),
    )


def python_of(tid: int, notes: list[str]) -> list[tuple[Frame, bool]]:
    """A thread's Python frames, as `merge` takes them. What prevents that goes into `notes`."""
    try:
        thread = python.threads().get(tid)
    except Error as error:
        note = f"Python frames unavailable: {error}"
        if note not in notes:
            notes.append(note)
        return []
    listed = thread.frames if thread else []
    return [(Frame(PYTHON, f.function, f.file, f.line), f.is_entry) for f in listed]


def whole(notes: list[str]) -> list[Frame]:
    """From the focused kernel, if there is one, out through the host thread that launched it."""
    found = compiled() if cuda.focus() else []
    with frames.selection_kept():
        if frames.leave_kernel():
            found += stacks.merge(compiled(), python_of(gdb.selected_thread().ptid[1], notes))
    if debugged.current().is_at_own_breakpoint():
        return list(dropwhile(_only_reports_breakpoint, found))
    return found


def _only_reports_breakpoint(frame: Frame) -> bool:
    is_torchs_hook = frame.function.startswith("at::RecordFunction")
    return bool(frame.plumbing or is_torchs_hook or stacks.is_gdb_torchs_python(frame.file))


def of_exception() -> list[Frame]:
    """The traceback of the exception that has ended the program, innermost first."""
    found = debugged.current().python.last_traceback_frames()
    return [each for each in found if not stacks.is_gdb_torchs_python(each.file)]


def number_of(thread: gdb.InferiorThread) -> str:
    """The thread's number, as the debugger's `thread` command takes it."""
    is_alone = [inferior.num for inferior in gdb.inferiors()] == [1]
    return str(thread.num) if is_alone else f"{thread.inferior.num}.{thread.num}"


def all_threads(notes: list[str]) -> list[Thread]:
    """The threads of every process under the debugger, each with its whole stack."""
    found = []
    with frames.selection_kept():
        for inferior in gdb.inferiors():
            for thread in sorted(inferior.threads(), key=lambda thread: thread.num):
                with log.expected(gdb.error):
                    frames.select_host_thread(thread)
                    tid = thread.ptid[1]
                    merged = stacks.merge(compiled(), python_of(tid, notes))
                    found.append(
                        Thread(number_of(thread), inferior.pid, tid, merged, _has_gil(tid))
                    )
    return found


def python_threads(notes: list[str]) -> list[Thread]:
    """As `all_threads`, but with only the Python frames, which need no library's symbols."""
    inferior, found = gdb.selected_inferior(), []
    for thread in sorted(inferior.threads(), key=lambda thread: thread.num):
        tid = thread.ptid[1]
        if listed := [frame for frame, _ in python_of(tid, notes)]:
            found.append(Thread(number_of(thread), inferior.pid, tid, listed, _has_gil(tid)))
    return found


def of_stuck_job() -> list[Thread]:
    """Under standby, the program's threads without the one that holds it, and its children's."""

    def holds(thread: Thread) -> bool:
        return any(f.function.startswith("gdb_torch::catch_hangs") for f in thread.frames)

    return [thread for thread in all_threads([]) if not holds(thread)] + _threads_of_children()


def _threads_of_children() -> list[Thread]:
    """The Python stacks of the main threads of the children that stand by. None is stopped."""
    found = []
    for pid in filter(procfs.stands_by, procfs.descendants(gdb.selected_inferior().pid)):
        with log.expected(Error):
            for thread in worker.ask(PythonStacks(pid, with_variables=False)):
                if thread["tid"] == pid:
                    places = thread["frames"]
                    listed = [Frame(PYTHON, f["function"], f["file"], f["line"]) for f in places]
                    found.append(Thread(f"1 of process {pid}", pid, pid, listed))
    return found


def _has_gil(tid: int) -> bool:
    with log.expected(Error):
        thread = python.threads().get(tid)
        return thread is not None and thread.holds_gil
    return False
