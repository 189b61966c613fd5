"""Explains a failure as it happens: at a stop, or when Python gives up on an exception."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import Callable

import gdb

from ...errors import Error
from ...failures import text
from ...failures.failure import Failure
from ..diagnosis import evidence, stops, throws
from ..gdbapi import output, settings
from ..inferior import process, python, worker
from ..inferior.hidden_breakpoints import HiddenBreakpoint
from . import family, internal_stops, streams

_RECENT_SECONDS = 2

always = False  # Otherwise only programs that use torch are explained.
is_attaching = False  # cuda-gdb may stop more than once before it has attached.
latest: Failure | None = None  # It outlives the process.
listeners: list[Callable[[Failure], None]] = []
before_showing: Callable[[], None] = lambda: None  # noqa: E731

_shown: list[float] = []


def show(failure: Failure, from_tty: bool = True) -> None:
    def paint(code: str, file: str) -> str:
        with suppress(Error):
            return str(worker.call("highlight", text=code, file=file))
        return code

    with streams.speaking():
        gdb.write(f"{text.render(failure, paint if output.wants_colour(from_tty) else None)}\n")


def announce(failure: Failure, is_news: bool = True) -> None:
    global latest
    if (
        latest
        and (latest.pid, latest.headline) == (failure.pid, failure.headline)
        and not failure.stack
    ):
        return  # The breakpoint has two locations in some builds of Python.
    latest = failure
    for listener in listeners:
        listener(failure)
    if is_news and failure.time not in _shown:
        _shown.append(failure.time)
        with streams.speaking():
            gdb.write("\n")
            show(failure)


def _is_wanted() -> bool:
    return bool(settings.why.value and (always or process.library("libc10.so")))


def _stopped(_event: gdb.StopEvent) -> None:
    if not (internal_stops.is_pending() or is_attaching):
        explain_stop()


def explain_stop(is_news: bool = True) -> None:
    """Report the stop if it is a failure, a catch or gdb_torch.breakpoint()."""
    try:
        is_asked = stops.is_python_breakpoint() and _is_wanted() and not stops.is_failure()
        if throws.stopped_at or is_asked:
            before_showing()
            stop = stops.explain()
            show(stop)
            evidence.select(stop.frame)
        elif stops.is_failure() and _is_wanted():
            before_showing()
            failure = stops.explain()
            announce(failure, is_news)
            evidence.select(failure.frame)
    except KeyboardInterrupt:
        pass
    except Exception as error:
        output.note(f"cannot explain this stop: {output.explain(error)}")


def _finalising() -> bool:
    """Python has printed any final traceback, and still holds its exception."""
    if _is_wanted() and (final := python.final_exception()):
        _python_gave_up(*final)
    return False


_watcher = HiddenBreakpoint("Py_FinalizeEx", _finalising)


def _python_gave_up(name: str, message: str) -> None:
    pid, record = gdb.selected_inferior().pid, throws.record_behind(message)
    if record:
        where = f"process {record.pid}" if record.pid != pid else f"thread {record.thread}"
        announce(stops.recalled(record, f"thrown in {where}; it ended the program as {name}"))
    elif name != "KeyboardInterrupt":
        failure = Failure("python", name, message, time=time.time(), pid=pid)
        announce(failure, is_news=bool(failure.to_json()["hints"]))  # Python has said the rest.


def _exited(event: gdb.ExitedEvent) -> None:
    """multiprocessing prints a child's traceback itself, and ends the child with status 1."""
    has_failed = family.plan.is_child and getattr(event, "exit_code", 0) == 1
    is_recent = throws.records and time.time() - throws.released_at < _RECENT_SECONDS
    if has_failed and is_recent and settings.why.value and not latest:
        last = throws.records[-1][1]
        how = f"process {last.pid} threw it just before it exited with status 1"
        announce(stops.recalled(last, how))


def _objfile_added(event: gdb.NewObjFileEvent) -> None:
    global latest
    name = os.path.basename(event.new_objfile.filename or "")
    if name.startswith("ld-") and gdb.selected_inferior().num == 1:  # A new run.
        latest = None
        throws.forget()
    if name.startswith(("ld-", "libpython", "libc.so")) and process.is_live():
        _watcher.start()


def register() -> None:
    gdb.events.stop.connect(_stopped)
    gdb.events.exited.connect(_exited)
    gdb.events.new_objfile.connect(_objfile_added)
