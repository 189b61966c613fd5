"""The watch of `run --watch`. It lasts as long as the program, and says at the end what it saw."""

from __future__ import annotations

import multiprocessing.util
import os
import sys
from dataclasses import replace

from ..agent.coverage import Coverage
from ..errors import Error
from ..ipc.board import Mark
from ..ipc.references import Against
from ..ipc.settings import Watch
from ..system import import_hooks
from ..system.standard_streams import say
from ..system.wording import counted
from ..target import checking, delivery
from ..target.family import COULD_NOT_RUN, FOUND_MISTAKE, Family, exit_with
from .alarm import Found
from .watching import compared, watch


class _ProgramWatch(watch):
    """It stops in the debugger instead of raising, where there is one.

    Only the job's first process changes its exit status, since a parent may act on a child's.
    """

    def __init__(self, wanted: Watch, posts: str, family: Family) -> None:
        super().__init__(wanted.snapshots, name=wanted.name, late=wanted.is_late)
        self._against = Against.of(wanted.against) if wanted.against else None
        self._posts, self._family = posts, family
        self.begin_process()

    def begin_process(self) -> None:
        """The child of a fork must not count what its parent has seen."""
        self._calls_before, self._before = self.calls, self._coverage()
        self._bad_calls = 0
        self._has_raised = self._has_finished = False
        self.finish_at_exit()

    def finish_at_exit(self) -> None:
        """Unlike atexit's, this runs after children are joined, and in those children too."""
        multiprocessing.util.Finalize(None, self.finish, exitpriority=-1000)

    def _stop_for(self, found: Found) -> bool:
        self._bad_calls += 1
        has_stopped = delivery.stop_for(found.as_report(), self._posts, self._family)
        self._has_raised |= not has_stopped
        return has_stopped

    def start_or_end(self) -> None:
        try:
            if self._against:  # Only now may torch be imported.
                self._subjects = [compared(self._alarm, self._name, self._against)]
            self.__enter__()
        except Error as error:
            say(str(error))
            self._family.tell(Mark.COULD_NOT_RUN)
            os._exit(COULD_NOT_RUN)
        (named,) = self._subjects
        named.mark_at_call(self._family.places_of(Mark.CALLED))

    def finish(self) -> None:
        if self._has_finished:
            return
        self._has_finished = True
        if found := self._end(has_failed=False):  # The program has ended, so nothing can catch it.
            say(str(found))
        coverage = self._coverage()
        coverage.examined -= self._before.examined
        coverage.skipped -= self._before.skipped
        if coverage.examined:
            self._family.tell(Mark.STARTED)
        if coverage.obstacle:
            self._family.tell(Mark.COULD_NOT_RUN)
        is_first = self._family.pid == os.getpid() and not self._family.has_ancestors
        self._say_closing_lines(coverage, is_first)
        if is_first:
            self._close_job(coverage)

    def _say_closing_lines(self, coverage: Coverage, is_first: bool) -> None:
        calls = self.calls - self._calls_before
        if coverage.obstacle:
            say(coverage.closing_lines("--watch")[0])
        elif calls or coverage.skipped or self._bad_calls:
            coverage.all_clear = self._verdict(coverage)
            place = "" if is_first else f" in process {os.getpid()}"
            title = f"watched {counted(calls, 'call')} of {self._watched}{place};"
            if self._bad_calls or not checking.is_data_worker():
                say("\n  ".join(coverage.closing_lines(title)))
        elif is_first and self._has_job_no_call():
            say(f"--watch saw no call of {self._name} in this job, so it checked nothing")
        elif is_first and (self._family.is_the_program or "torch" in sys.modules):
            say(f"--watch saw no call of {self._name or 'a known rasterizer'} in this process")

    def _has_job_no_call(self) -> bool:
        family = self._family
        return bool(self._name) and not family.has_heard(Mark.CALLED) and family.is_whole_job_over()

    def _verdict(self, coverage: Coverage) -> str:
        if self._bad_calls:
            ending = ", and watched no further" if self._name and self._has_raised else ""
            return f"found {counted(self._bad_calls, 'bad call')}{ending}"
        if not coverage.examined:
            return "could examine none, so it checked nothing"
        return f"examined {coverage.examined:,}, and found no bad one"

    def _close_job(self, coverage: Coverage) -> None:
        has_heard = self._family.has_heard
        has_examined_none = coverage.skipped and not (has_heard(Mark.STARTED) or self._bad_calls)
        if has_heard(Mark.FOUND_MISTAKE):
            if not self._has_raised:
                say(f"--watch found a bad call of {self._watched} in a child process")
            exit_with(FOUND_MISTAKE)
        elif has_heard(Mark.COULD_NOT_RUN):
            if not coverage.obstacle:
                say("--watch could not run in a child process")
            exit_with(COULD_NOT_RUN)
        elif has_examined_none or self._has_job_no_call():
            exit_with(COULD_NOT_RUN)


def start(wanted: Watch, posts: str) -> Watch:
    """Watch until the program exits. Returns what to ask of this process's children."""
    family = Family(wanted.job)
    watcher = _ProgramWatch(wanted, posts, family)
    if wanted.name:
        import_hooks.when_imported("torch", lambda _: watcher.start_or_end())
    else:
        watcher.__enter__()
    os.register_at_fork(after_in_child=watcher.begin_process)
    multiprocessing.util.register_after_fork(watcher, _ProgramWatch.finish_at_exit)
    return replace(wanted, job=family.job_of_children)
