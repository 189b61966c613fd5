"""The plugin in the pytest that has workers. It lays the end of one on what that was running."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from ...ipc.inbox import Inbox
from ...target.startup import sitecustomize
from .. import presenting
from . import options, progress, reporting, sole_worker
from .progress import COLLECT, FatalSteps, LastWords, Step

# These schedulers give a test that has ended one worker to the next.
_REPEATING = ("loadscope", "loadfile", "loadgroup")
_MOST_STRAY_ENDS = 4
_UNDER_LAUNCHER = (
    "error: the process has ended. If it crashed, gdb-torch has printed the cause above"
)


class _End(NamedTuple):
    step: Step
    cause: str
    sections: list[tuple[str, str]]


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        given = config.option
        self._config = config
        if not options.has_asked_for_workers(given):
            config.pluginmanager.register(sole_worker.ControllersSide(config))
        if given.maxworkerrestart is None:  # Nothing that has ended a worker is tried again.
            given.maxworkerrestart = str(sys.maxsize)
        self._folder = Path(tempfile.mkdtemp(prefix="gdb-torch-"))
        self._fatal = FatalSteps(self._folder)
        os.environ[options.FOLDER] = str(self._folder)
        config.add_cleanup(self._clean_up)
        self._ends: dict[str, _End] = {}  # By the worker's id.
        self._locations: dict[str, Any] = {}
        self._stray_ends = 0
        self._finished: list[Path] = []  # The folders of the workers that ran all their tests.
        self._late_crashes: list[str] = []
        self._summaries: dict[str, dict[str, Any]] = {}

    def _clean_up(self) -> None:
        os.environ.pop(options.FOLDER, None)
        shutil.rmtree(self._folder, ignore_errors=True)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    def pytest_runtest_logstart(self, nodeid: str, location: Any) -> None:
        self._locations[nodeid] = location

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self) -> None:
        """pytest-xdist does not count a crash for -x."""
        if self._session.shouldfail:
            distributor: Any = self._config.pluginmanager.get_plugin("dsession")
            distributor.shouldstop = distributor.shouldstop or self._session.shouldfail

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        name = node.gateway.id
        if hasattr(node, "workeroutput"):  # It has finished in order.
            self._finished.append(self._folder / name)
            if summary := node.workeroutput.get("gdb_torch"):
                self._summaries[name] = summary
            if request := node.workeroutput.get(options.EXIT):
                pytest.exit(*request)
            return
        if isinstance(error, pytest.ExceptionInfo):  # It is pytest-xdist that has failed.
            return
        end = self._ends[name] = _end_of(self._folder / name)
        step = end.step
        if step.fixture:
            self._fatal.add(step.fixture, end.cause)
        if step.phase == COLLECT or (step.phase and self._config.option.dist in _REPEATING):
            self._fatal.add(step.key, end.cause)
        if not step.phase:
            self._on_stray_end(name, end, has_begun=hasattr(node, "workerinfo"))

    def _on_stray_end(self, name: str, end: _End, has_begun: bool) -> None:
        """It was in no test, so the next worker may well end in the same way."""
        cause = f"{end.cause}\n\nworker {name} was running no test"
        report = pytest.CollectReport(f"worker {name}", "failed", cause, [])
        self._config.hook.pytest_collectreport(report=report)
        self._stray_ends += 1
        if not has_begun or self._stray_ends >= _MOST_STRAY_ENDS:
            pytest.exit("a worker has ended outside any test", pytest.ExitCode.INTERRUPTED)

    @pytest.hookimpl(tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any) -> None:
        step, cause, sections = self._ends.get(report.node.gateway.id) or _End(Step(), "", [])
        if step.phase not in ("", COLLECT):
            report.when, report.longrepr, report.sections = step.phase, cause, sections
            report.location = self._locations.get(crashitem, report.location)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """The workers have exited by now. A damaged heap often comes to light only then."""
        for folder in self._finished:
            pid = progress.last_step(folder).pid
            crashes = [each for each in Inbox(folder).take() if each.pid == pid]
            self._late_crashes += map(presenting.render, crashes)
        if self._late_crashes or any(each["obstacle"] for each in self._summaries.values()):
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """A worker's all-clear would mislead if another has found a mistake, or has died."""
        for cause in self._late_crashes:
            reporting.say_at_end(terminalreporter, [f"a worker crashed as it exited\n\n{cause}"])
        summaries = self._summaries
        has_found = any(each["has_found"] for each in summaries.values())
        is_clear = not (has_found or self._ends or self._late_crashes)
        for name, summary in sorted(summaries.items()):
            if is_clear or summary["obstacle"]:
                where = f"in {name}, " if len(summaries) > 1 else ""
                reporting.say_at_end(terminalreporter, [where + line for line in summary["lines"]])


def _end_of(folder: Path) -> _End:
    step = progress.last_step(folder)
    if words := LastWords.find(folder):
        return _End(step, *words)
    failures = Inbox(folder).take()
    own = [presenting.render(each) for each in failures if each.pid == step.pid]
    of_children = [presenting.of_child(each) for each in failures if each.pid != step.pid]
    unknown = _UNDER_LAUNCHER if sitecustomize.VARIABLES else presenting.UNSEEN_END
    told = progress.last_on_terminal(folder)  # As by pytest-timeout.
    if told and step.phase not in ("", COLLECT):
        unknown = f"error: the process ended, after pytest had written this:\n\n{told}"
    return _End(step, "\n\n".join([*(own or [unknown]), *of_children]), [])
