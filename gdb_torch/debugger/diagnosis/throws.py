"""Watches C++ throws: keeps a bounded record of them, and stops at those the user asked for."""

from __future__ import annotations

import os
import re
import shlex
import time
from collections import Counter, deque
from dataclasses import dataclass

import gdb

from ...errors import escape_controls
from ...failures import cxx
from ...failures.failure import Failure
from ..gdbapi import caches, output, settings, values
from ..inferior import memory, process, x86_64
from ..inferior.hidden_breakpoints import HiddenBreakpoint
from ..session import family
from . import evidence

_MOST_RECORDS, _MOST_TOLD, _MOST_COUNTED = 64, 8, 4096
_QUOTED = 60  # Characters of a message that identify it.
_FULL_RECORDS, _SECONDS_FOR_ANOTHER = 4, 5
# These carry Python's own control flow and errors through C++.
_PYTHONS_OWN = re.compile(
    r"(torch::)?python_error$|pybind11::(error_already_set|stop_iteration|(reference_)?cast_error)$"
)
# torch rewrites these on the way to Python.
_TENSOR_TYPE = re.compile(r"(Variable\[)?(Sparse)?(CPU|CUDA)\w+Type\]?|torch(\.\w+)*\.\w+Tensor\]?")


@dataclass
class Catch:
    type: str = ""
    message: str = ""  # A regular expression.
    library: str = ""
    skip: int = 0
    logs: bool = False
    hits: int = 0

    def accepts(self, thrown: cxx.Thrown) -> bool:
        if self.type:
            fits = any(f"::{name}".endswith(f"::{self.type}") for name in thrown.classes)
        else:
            fits = _is_error(thrown)
        return fits and bool(re.search(self.message, thrown.message or ""))

    def accepts_place(self, failure: Failure) -> bool:
        """The library is that of the user's own frame, or of the code that raised the error."""
        helpers = ("libc10.so", "libstdc++")
        raising = (f for f in failure.stack if not os.path.basename(f.library).startswith(helpers))
        places = filter(None, (next(raising, None), failure.frame))
        return not self.library or any(self.library in frame.library for frame in places)


catches: list[Catch] = []
command_line = "PROGRAM"  # For the advice on running again.
records: deque[tuple[int, Failure]] = deque(maxlen=_MOST_RECORDS)  # With each object's address.
stopped_at: Failure | None = None
released_at = 0.0  # When the program went on from the latest throw.

_seen: Counter[tuple[int, str]] = Counter()
_full_records_due = 0.0


def _is_error(thrown: cxx.Thrown) -> bool:
    return "std::exception" in thrown.classes and not any(map(_PYTHONS_OWN.match, thrown.classes))


def _may_record_in_full() -> bool:
    """A full record takes a tenth of a second or more, so only a few in a row are."""
    global _full_records_due
    now = time.monotonic()
    if _full_records_due > now + (_FULL_RECORDS - 1) * _SECONDS_FOR_ANOTHER:
        return False
    _full_records_due = max(_full_records_due, now) + _SECONDS_FOR_ANOTHER
    return True


def as_failure(thrown: cxx.Thrown) -> Failure:
    failure = Failure("exception", thrown.classes[0], (thrown.message or "").strip())
    if thrown.message is None and not failure.type.startswith("std::bad_"):
        failure.notes.append("its message is unavailable: only a call to what() could tell it")
    return failure


def _rerun(failure: Failure) -> str:
    words = failure.message.partition("\n")[0][:_QUOTED]
    key = (gdb.selected_thread().ptid[1], words or failure.type)
    skip = f"--skip {_seen[key]} " * bool(_seen[key])
    if key in _seen or len(_seen) < _MOST_COUNTED:
        _seen[key] += 1
    chosen = f"{'-- ' * words.startswith('-')}{words}" if words else f"--type {failure.type}"
    return f"gdb-torch run --catch {shlex.quote(skip + chosen)} -- {command_line}"


def _thrown() -> bool:
    global stopped_at, released_at
    if not (catches or settings.record_throws.value):
        return False
    frame = gdb.newest_frame()
    first, second = x86_64.INTEGER[frame.architecture().name()][:2]
    address, type_info = (values.address(frame.read_register(name)) for name in (first, second))
    thrown = cxx.read(memory.objects, address, type_info)
    wanting = [catch for catch in catches if catch.accepts(thrown)]
    if not (wanting or (_is_error(thrown) and settings.record_throws.value)):
        return False
    failure = evidence.gather(as_failure(thrown), _may_record_in_full())
    failure.rerun = _rerun(failure)
    records.append((address, failure))
    if family.plan.is_child:  # Its parent may be the one to give up on it.
        family.tell("throws", [each.to_json() for _, each in list(records)[-_MOST_TOLD:]])
    released_at = time.time()
    for catch in (catch for catch in wanting if catch.accepts_place(failure)):
        catch.hits += 1
        if catch.hits > catch.skip and catch.logs:
            first_line = escape_controls(failure.headline.partition("\n")[0])
            place = f", in {failure.frame}" if failure.frame else ""
            output.note(f"thread {failure.thread} throws {first_line}{place}")
        elif catch.hits > catch.skip:
            stopped_at = as_failure(thrown)
    return stopped_at is not None


_watcher = HiddenBreakpoint("__cxa_throw", _thrown)


def record_of(thrown: cxx.Thrown) -> Failure | None:
    pid, message = gdb.selected_inferior().pid, (thrown.message or "").strip()
    found = (f for at, f in reversed(records) if (at, f.pid) == (thrown.address, pid))
    return next((failure for failure in found if failure.message == message), None)


def record_behind(python_message: str) -> Failure | None:
    """The latest throw whose message a Python exception repeats, perhaps from another process."""
    said = _TENSOR_TYPE.sub("", python_message)
    told = [Failure.from_json(each) for listed in family.heard("throws") for each in listed]
    known = sorted([*told, *(failure for _, failure in records)], key=lambda each: each.time)
    fitting = [f for f in known if f.message[3:] and _TENSOR_TYPE.sub("", f.message) in said]
    return max(reversed(fitting), key=lambda failure: len(failure.message), default=None)


def watch() -> None:
    """Begin once the program has a C++ runtime."""
    has_runtime = any("/libstdc++" in (objfile.filename or "") for objfile in gdb.objfiles())
    if has_runtime and process.is_live():
        _watcher.start()


def _objfile_added(event: gdb.NewObjFileEvent) -> None:
    name = os.path.basename(event.new_objfile.filename or "")
    if name.startswith(("libc10.so", "libstdc++")) and (catches or process.library("libc10.so")):
        watch()


def forget() -> None:
    records.clear()
    _seen.clear()


def _resumed() -> None:
    global stopped_at, released_at
    if stopped_at:
        stopped_at, released_at = None, time.time()


def register() -> None:
    gdb.events.new_objfile.connect(_objfile_added)
    caches.on_resume(_resumed)
