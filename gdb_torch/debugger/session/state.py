"""The one owner of a debugging session's state, and what it does at each of the debugger's events.

`Session.on_stop` is the way through a stop.
"""

from __future__ import annotations

import os
import time
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import ContextManager, Iterator, Mapping

import gdb

from ...diagnosis import investigation, throw_matching
from ...errors import Error
from ...failures import check_reports, text
from ...failures.failure import Failure
from ...ipc.mailbox import Topic
from ...ipc.plan import Plan
from ...ipc.protocol import Highlight
from ...ipc.settings import Settings
from ...system import log
from ..diagnosis import stops, throws
from ..diagnosis.build_hints import BuildHints
from ..diagnosis.evidence import DebuggersInvestigation
from ..diagnosis.launches import LaunchWatcher
from ..diagnosis.stops import Kind, Stop
from ..gdbapi import caches, output, settings
from ..inferior import (
    cuda,
    debugged,
    evaluator,
    frames,
    kernels,
    lazy_symbols,
    process,
    python,
    symbols,
    worker,
)
from ..inferior.hidden_breakpoints import HiddenBreakpoint
from . import own_aborts, signals
from .breakpoints import Breakpoints
from .exception_hold import ExceptionHold
from .family import Family
from .internal_stops import InternalStops
from .job import Job
from .missed_breakpoints import MissedBreakpoints

_RECENT_SECONDS = 2
_MOST_POSTED_THROWS = 8


class Session:
    """There is one for each debugger. `gatherers` add to the evidence of each failure."""

    _current: Session | None = None

    def __init__(self, gatherers: Mapping[str, investigation.Gatherer]) -> None:
        self.job: Job | None = None  # There is none if the user started the debugger.
        self.family = Family(Plan(python=""))
        self.internal_stops = InternalStops()
        self.throws = throws.ThrowLog(self._investigate, self._share_throws)
        self.latest_failure: Failure | None = None  # It outlives the process.
        self._gatherers = gatherers
        self._launches = LaunchWatcher()
        self._build_hints = BuildHints()
        self.breakpoints = Breakpoints()
        self._missed_breakpoints = MissedBreakpoints(self.breakpoints)
        self._python_exit = HiddenBreakpoint("Py_FinalizeEx", self._on_python_exit)
        self.exception_hold = ExceptionHold()
        self.own_aborts = own_aborts.OwnAborts()
        self._own_abort = HiddenBreakpoint(own_aborts.FUNCTION, self._before_own_abort)
        self._times_shown: set[float] = set()  # A failure's time identifies it.

    @classmethod
    def current(cls) -> Session:
        assert cls._current, "gdb-torch is not installed in this debugger"
        return cls._current

    def install(self) -> None:
        Session._current = self
        gdb.events.stop.connect(self.on_stop)
        gdb.events.exited.connect(self.on_exit)
        gdb.events.new_objfile.connect(self.on_new_objfile)
        gdb.events.breakpoint_created.connect(lazy_symbols.on_new_breakpoint)
        self.breakpoints.install()
        gdb.events.before_prompt.connect(self.on_prompt)
        gdb.events.gdb_exiting.connect(self.on_quit)
        caches.on_resume(self.on_resume)

    def start_job(self, plan: Plan) -> Job:
        self.family = Family(plan)
        self.throws.command_line = plan.command_line or "PROGRAM"
        self.throws.is_in_child = plan.is_child
        self.breakpoints.will_have_agent = plan.loads_agent
        self.job = Job(self.family, self.internal_stops)
        return self.job

    # The way through a stop.

    def on_stop(self, event: gdb.StopEvent) -> None:
        self.own_aborts.on_stop()
        symbols.hit[:] = getattr(event, "breakpoints", ())
        if self.job and (name := signals.name_in(event)):
            self.job.on_signal(name)
        self.breakpoints.on_stop()
        thread = gdb.selected_thread()
        if thread and thread.is_valid() and not self.internal_stops.is_pending:
            if getattr(event, "stop_signal", "") == "SIGINT":
                kernels.focus_on_any()
            lazy_symbols.on_stop()
            self._build_hints.on_stop()
            stop = Stop(Kind.OTHER)
            with guarded("explain this stop"):
                stop = self.classify()
                if self._should_report(stop) and not self.breakpoints.is_silent:
                    self.report(stop)
            if self.job:
                self.job.on_stop(event, stop)
            self.exception_hold.on_stop()
        if self.job:
            self.job.on_idle()

    def classify(self) -> Stop:
        if self.breakpoints.stopped_for:
            return Stop(Kind.PYTHON_BREAKPOINT, meaning=self.breakpoints.stopped_for)
        stuck_for = self.job.stuck_for if self.job else 0
        return stops.classify(self.throws.stopped_at, self._launches.stopped_at, stuck_for)

    def diagnose(self, stop: Stop) -> Failure:
        """The stop with all that can be said about it."""
        failure = self._diagnose_alone(stop)
        return self.job.held.with_known_cause(failure) if self.job and self.job.held else failure

    def _diagnose_alone(self, stop: Stop) -> Failure:
        if stop.kind is Kind.PYTHON_ERROR:
            return self._diagnose_held_exception()
        headline = stops.describe(stop)
        if headline.kind == check_reports.WATCH:  # The watch has explained it already.
            is_past = bool(stop.report and stop.report.seen.get("is_past"))
            return self._investigation().with_callers(headline, is_past)
        failure = self._investigate(headline)
        if stop.kind is Kind.ABORT and stop.thrown:
            return self.throws.trace_to_origin(
                failure, stop.thrown, self._investigation().complete_late
            )
        return failure

    def _investigate(self, headline: Failure, in_full: bool = True) -> Failure:
        inquiry = self._investigation()
        return inquiry.complete(headline) if in_full else inquiry.complete_briefly(headline)

    def _investigation(self) -> DebuggersInvestigation:
        held = self.job.held if self.job else None
        return DebuggersInvestigation(self._gatherers, held.known if held else None)

    def report(self, stop: Stop, is_silent: bool = False) -> None:
        """Diagnose the stop, tell the user and the job, and select the user's own frame."""
        if self.job:
            self.job.take_prompt()
        failure = self.diagnose(stop)
        if stop.is_failure:
            is_awaited = bool(self.job and self.job.held)  # Standby has said that it is attaching.
            is_worth_saying = is_awaited or _has_news(failure)
            self._announce(failure, is_silent or not is_worth_saying)
        else:
            self.show(failure)
        _select_own_frame(failure)

    def _before_own_abort(self) -> bool:
        self.own_aborts.expect(self.job.stdout if self.job else None)
        return False

    def _should_report(self, stop: Stop) -> bool:
        if stop.kind is Kind.OTHER or (self.job and self.job.is_attaching):
            return False
        if self.exception_hold.is_holding:  # It has just been reported.
            return False
        if self.breakpoints.stopped_for:
            return not self.breakpoints.is_at_one_off  # The command that waits for that shows it.
        return stop.kind in (Kind.THROW, Kind.HANG) or self.explains_failures

    @property
    def explains_failures(self) -> bool:
        """In a debugger that the user started, only programs that use torch are explained."""
        return bool(settings.why.value and (self.job or process.library("libc10.so")))

    def _announce(self, failure: Failure, is_silent: bool = False) -> None:
        latest = self.latest_failure
        is_repeat = latest and (latest.pid, latest.headline) == (failure.pid, failure.headline)
        if is_repeat and not failure.stack:
            return  # The breakpoint at Python's exit has two locations in some builds.
        self.latest_failure = failure
        if self.job:
            self.job.on_failure(failure)
        if not is_silent and failure.time not in self._times_shown:
            self._times_shown.add(failure.time)
            with self._stdout_released():
                gdb.write("\n")
                self.show(
                    failure, shown=self.job.held.shown if self.job and self.job.held else None
                )

    def show(self, failure: Failure, from_tty: bool = True, shown: Failure | None = None) -> None:
        """`shown` is an account of the same failure that is on the screen already."""
        paint = _highlight if output.wants_colour(from_tty) else None
        report = text.sequel(failure, shown, paint) if shown else text.render(failure, paint)
        with self._stdout_released():
            gdb.write(f"{report}\n")
            gdb.flush()

    def _stdout_released(self) -> ContextManager[None]:
        return self.job.stdout.released() if self.job and self.job.stdout else nullcontext()

    # Failures that come with no stop.

    def _on_python_exit(self) -> bool:
        """Python has printed any final traceback, and still holds its exception."""
        final = debugged.current().python.final_exception() if self.explains_failures else None
        if final and final[0] != "KeyboardInterrupt":
            recorded = self.throws.merged_with(self.family.throws())
            failure = self._investigation().of_final_exception(recorded)
            self._announce(failure, is_silent=not _has_news(failure))
            return bool(self.job) and self.exception_hold.begin_if_wanted(self.family)
        return False

    def _diagnose_held_exception(self) -> Failure:
        if self.exception_hold.is_holding and self.latest_failure:
            return self.latest_failure
        failure = self._investigation().of_held_exception()
        if failure.kind != "exception":
            return failure
        return replace(failure, rerun=self.throws.command_that_stops_at(failure))

    def _explain_child_status(self, code: int | None) -> None:
        """multiprocessing prints a child's traceback itself, and ends the child with status 1."""
        has_failed = self.family.plan.is_child and code == 1 and not self.latest_failure
        is_recent = self.throws.records and time.time() - self.throws.released_at < _RECENT_SECONDS
        if has_failed and is_recent and settings.why.value:
            last = self.throws.failures[-1]
            how = f"process {last.pid} threw it just before it exited with status 1"
            self._announce(throw_matching.recalled(last, how))

    def _share_throws(self) -> None:
        """A child's exception may be raised again in its parent, and end the program there."""
        if self.family.plan.is_child:
            examined = [each.failure for each in self.throws.records if not each.is_passed]
            latest = examined[-_MOST_POSTED_THROWS:]
            self.family.post(Topic.THROWS, [failure.to_json() for failure in latest])

    # The other events.

    def on_resume(self) -> None:
        symbols.hit.clear()
        python.forget_selection()
        self.exception_hold.end()
        worker.leave_gpu()
        self.breakpoints.on_resume()
        self.throws.on_resume()
        self._launches.on_resume()
        self.family.join(gdb.selected_inferior().pid)
        if self.job:
            self.job.on_resume()

    def on_exit(self, event: gdb.ExitedEvent) -> None:
        self.own_aborts.on_stop()
        self.exception_hold.end()
        lazy_symbols.on_exit(event.inferior)
        worker.leave_gpu()
        if event.inferior.num != 1:  # The user has had the debugger follow a fork.
            return
        code = getattr(event, "exit_code", None)
        with guarded("explain how the program ended"):
            self._build_hints.on_exit()
            self._missed_breakpoints.on_exit(self.family, has_exited_by_itself=code is not None)
            self._explain_child_status(code)
        if self.job:
            self.job.on_exit(code)
            if self.job.status and not (self.family.plan.is_child or self.latest_failure):
                of_children = self.family.failures()
                self.latest_failure = min(of_children, key=lambda each: each.time, default=None)
            self.job.release_children()
            self.job.on_idle()

    def on_new_objfile(self, event: gdb.NewObjFileEvent) -> None:
        lazy_symbols.on_new_objfile(event)
        name = os.path.basename(event.new_objfile.filename or "")
        if name.startswith("ld-") and gdb.selected_inferior().num == 1:  # This is a new run.
            self.latest_failure = None
            self.throws.forget()
            self.exception_hold = ExceptionHold()
        if name.startswith(("ld-", "libpython", "libc.so")) and process.is_live():
            self._python_exit.start()
        if name == "libgdb_torch_agent.so" and self._runs_checks():
            self._own_abort.start()
        self._build_hints.on_library(name)
        self._missed_breakpoints.on_library(name, self.family)
        self.breakpoints.on_library(name)
        self.throws.on_library(name)
        self._launches.on_library(name)

    def _runs_checks(self) -> bool:
        """A held job has made its report before the debugger came."""
        if self.job and not self.job.held and process.is_live():
            with log.expected(Error):
                return bool(Settings.of(debugged.current().environment()).checks)
        return False

    def on_prompt(self, _event: object = None) -> None:
        try:
            self.internal_stops.settle()  # A command that the user typed may have ended in one.
        except (KeyboardInterrupt, gdb.error) as error:
            gdb.write(f"{error}\n", gdb.STDERR)
        lazy_symbols.read_for_stack()  # The user may have selected another thread.
        if self.job:
            self.job.on_prompt()

    def let_held_program_end(self) -> None:
        """Its exit handlers have yet to run, and its files to be closed."""
        if self.job and self.exception_hold.is_holding:
            with guarded("let the program end"):
                self.job.run_to_end()

    def on_quit(self, event: gdb.GdbExitingEvent) -> None:
        self.let_held_program_end()
        worker.stop()
        evaluator.stop()
        if self.job:
            self.job.on_quit(event.exit_code)


@contextmanager
def guarded(purpose: str) -> Iterator[None]:
    """Neither Ctrl-C nor an error in the block may keep the session from its next step."""
    try:
        yield
    except KeyboardInterrupt:
        pass
    except Exception as error:
        output.note(f"cannot {purpose}: {output.explain(error)}")


def _has_news(failure: Failure) -> bool:
    """Whether there is anything to add to the traceback that Python has printed."""
    context = failure.context
    is_training = context.module or context.step is not None or context.describe_samples()
    has_news = failure.hints or failure.findings or failure.variables or is_training
    return failure.kind != "python" or bool(has_news)


def _highlight(code: str, file: str) -> str:
    with log.expected(Error):
        return worker.ask(Highlight(code, file))
    return code


def _select_own_frame(failure: Failure) -> None:
    """Then the user's own variables are at hand."""
    frame = failure.frame
    if frame and frame.file and frame.level and (frame.language == "cuda") == bool(cuda.focus()):
        frames.at_level(frame.level).select()
