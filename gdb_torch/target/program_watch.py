"""The watch of `run --watch`. It lasts as long as the program, and says at the end what it saw."""

from __future__ import annotations

import atexit
import ctypes
import json
import multiprocessing.util
import os
import sys
from pathlib import Path
from typing import Any

from ..errors import Error
from ..failures import splat_reports
from ..ipc.watch_hits import WatchHit
from ..system import log
from ..system.wording import counted
from . import debugging, import_hooks
from .checks.coverage import Coverage
from .rasterizers.notices import BadCall, say
from .rasterizers.watching import watch

_FOUND_BAD_CALL, _COULD_NOT_RUN = 1, 2


class _Family:
    """How a job's other processes tell the first one that they have watched, through files.

    A file stays unless its process ends with no call examined. Under standby there is no folder.
    """

    def __init__(self, folder: str, launcher: int) -> None:
        self._folder = folder
        is_first = launcher == (os.getppid() if folder else os.getpid())
        self._first = os.getpid() if is_first else 0

    @property
    def is_first(self) -> bool:
        return self._first == os.getpid()

    def tell(self, status: int | None) -> None:
        """None takes back what this process has told."""
        if self.is_first or not self._folder:
            return
        file = Path(self._folder, f"watch-{os.getpid()}")
        with log.expected(OSError):
            if status is None:
                file.unlink()
            else:
                file.write_text(str(status))

    def statuses(self) -> set[int] | None:
        """Those of the other processes, or None if this one cannot know them."""
        if self.is_first and self._folder and not multiprocessing.active_children():
            with log.expected(OSError):
                return {int(file.read_text() or 0) for file in Path(self._folder).glob("watch-*")}
        return None


class _ProgramWatch(watch):
    """It stops in the debugger instead of raising, where there is one."""

    def __init__(self, wanted: dict[str, Any]) -> None:
        super().__init__(wanted["snapshots"], name=wanted["name"], late=bool(wanted["late"]))
        self._session_folder = wanted["folder"]
        self._family = _Family(wanted["folder"], wanted["launcher"])
        self.begin_process()

    def begin_process(self) -> None:
        """The child of a fork must not count what its parent has seen."""
        self._calls_before, self._before = self.calls, self._coverage()
        self._bad_calls = 0
        self._has_raised = self._has_finished = False
        self._family.tell(0)

    def _alarm(self, error: BadCall, message: str, notes: list[str]) -> None:
        self._bad_calls += 1
        if not (debugging.is_debugged() and self._tell_debugger(error, message, notes)):
            self._has_raised = True
            raise error
        debugging.breakpoint()
        with log.expected(OSError):
            WatchHit.file(self._session_folder, os.getpid()).unlink()

    def _tell_debugger(self, error: BadCall, message: str, notes: list[str]) -> bool:
        explanations = {}
        if error.report and not self._name:
            explanations[splat_reports.KEY] = splat_reports.to_explanation(error.report).to_json()
        hit = WatchHit(message, notes, error.snapshot, explanations)
        with log.expected(OSError):
            hit.write(self._session_folder, os.getpid())
            return True
        return False

    def start_or_end(self) -> None:
        try:
            self.__enter__()
        except Error as error:
            say(str(error))
            os._exit(_COULD_NOT_RUN)

    def finish(self) -> None:
        if self._has_finished:
            return
        self._has_finished = True
        if found := self._stop(has_failed=False):  # The program has ended, so nothing can catch it.
            say(str(found))
        coverage = self._coverage()
        coverage.examined -= self._before.examined
        coverage.skipped -= self._before.skipped
        others = self._family.statuses()
        status = self._status(coverage, others)
        self._say_closing_lines(coverage, others)
        self._family.tell(status if status or coverage.examined else None)
        if status and not hasattr(sys, "last_value"):  # That exception has failed the program.
            _exit_with(status)

    def _status(self, coverage: Coverage, others: set[int] | None) -> int:
        """It is 0 where the program's own status stands."""
        if self._has_raised or _FOUND_BAD_CALL in (others or ()):
            return _FOUND_BAD_CALL
        if coverage.obstacle or _COULD_NOT_RUN in (others or ()):
            return _COULD_NOT_RUN
        has_had_task = bool(self._name or coverage.skipped)
        return _COULD_NOT_RUN if has_had_task and not coverage.examined and others == set() else 0

    def _say_closing_lines(self, coverage: Coverage, others: set[int] | None) -> None:
        calls = self.calls - self._calls_before
        if coverage.obstacle:
            say(coverage.closing_lines("--watch")[0])
        elif calls or coverage.skipped or self._bad_calls:
            coverage.all_clear = self._verdict(coverage)
            title = f"watched {counted(calls, 'call')} of {self._name or 'the rasterizer'};"
            say("\n  ".join(coverage.closing_lines(title)))
        elif self._family.is_first or _may_be_the_job():
            ending = ", so it checked nothing" if others == set() else " in this process"
            say(f"--watch saw no call of {self._name or 'a known rasterizer'}{ending}")

    def _verdict(self, coverage: Coverage) -> str:
        if self._bad_calls:
            ending = ", and watched no further" if self._name and self._has_raised else ""
            return f"found {counted(self._bad_calls, 'bad call')}{ending}"
        if not coverage.examined:
            return "could examine none, so it checked nothing"
        return f"examined {coverage.examined:,}, and found no bad one"


def _may_be_the_job() -> bool:
    """A shell script may have started it. A DataLoader's worker is not expected to make calls."""
    return "torch" in sys.modules and multiprocessing.parent_process() is None


def _exit_with(status: int) -> None:
    """Python still ends in order, and flushes its files. glibc lets an exit handler call exit."""
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc.exit, ctypes.c_void_p(status), None)


def start(wanted: str) -> None:
    """Watch until the program exits. `wanted` is the JSON that the launcher put in its variable."""
    settings = json.loads(wanted)
    watcher = _ProgramWatch(settings)
    if settings["name"]:
        import_hooks.when_imported("torch", lambda _: watcher.start_or_end())
    else:
        watcher.__enter__()
    atexit.register(watcher.finish)
    os.register_at_fork(after_in_child=watcher.begin_process)
    # A child of multiprocessing may end without running what atexit has.
    multiprocessing.util.register_after_fork(
        watcher, lambda _: multiprocessing.util.Finalize(None, watcher.finish, exitpriority=-1000)
    )
