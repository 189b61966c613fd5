"""With no -n, one worker runs the tests. This makes that run as much like a plain one as it can."""

from __future__ import annotations

import fcntl
import logging
import os
import sys
import warnings
from typing import Any, Generator

import pytest

from ...system import log

Wrapper = Generator[None, Any, Any]

KEY = "gdb_torch_sole_worker"  # In a worker's input.
PLAIN = (str, int, float, complex, bool, bytes, type(None))
_OTHER_TESTS = "the new process has collected other tests than the first, so the rest were not run"


class ControllersSide:
    def __init__(self, config: pytest.Config) -> None:
        config.option.numprocesses = 1
        self._config = config
        self._streams = _own_streams(config)
        self._order: list[str] = []  # The first worker's tests.
        self._reported: list[str] = []  # The collectors that have failed or been skipped.

    def pytest_configure_node(self, node: Any) -> None:
        earlier = {"order": self._order, "reported": self._reported}
        node.workerinput[KEY] = {"streams": self._streams, "argv": sys.argv, **earlier}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._reported.append(report.nodeid)

    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        if self._order and list(ids) != self._order:
            pytest.exit(_OTHER_TESTS, pytest.ExitCode.INTERRUPTED)
        self._order = list(ids)

    def pytest_handlecrashitem(self, sched: Any) -> None:
        if isinstance(getattr(sched, "pending", None), list):
            sched.pending.sort()  # The worker's other tests have been put last.

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        """pytest-xdist takes -x for an interruption, which has another exit status."""
        try:
            return (yield)
        except KeyboardInterrupt as error:
            if session.shouldfail and type(error) is not KeyboardInterrupt:
                raise session.Failed(session.shouldfail) from None
            raise


class WorkersSide:
    def __init__(
        self, streams: list[str], argv: list[str], order: list[str], reported: list[str]
    ) -> None:
        sys.argv[:] = argv
        self._positions = {name: position for position, name in enumerate(order)}
        self._streams, self._reported = streams, reported

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> Wrapper:
        """Each new process would otherwise report a file's error once more."""
        report = yield
        if not report.passed and report.nodeid in self._reported:
            return pytest.CollectReport(report.nodeid, "passed", None, [])
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Wrapper:
        """Parameters that come from a set have another order in each process."""
        result = yield
        items.sort(key=lambda item: self._positions.get(item.nodeid, 0))
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        """A worker's streams lead nowhere, but with -s the tests are to have pytest's own."""
        config = session.config
        if config.getoption("capture", "no") in ("no", "tee-sys"):
            self._take_streams()
        live_log = getattr(config.pluginmanager.get_plugin("logging-plugin"), "log_cli_handler", 0)
        if isinstance(live_log, logging.StreamHandler):
            with log.expected(OSError):
                output = open(self._streams[1], "a", errors="replace")  # noqa: SIM115
                live_log.setStream(type(live_log.stream)(config, output))
        return (yield)

    def pytest_enter_pdb(self) -> None:
        self._take_streams()

    def _take_streams(self) -> None:
        for number, flags in ((0, os.O_RDONLY), (1, os.O_WRONLY | os.O_APPEND)):
            with log.expected(OSError):
                stream = os.open(self._streams[number], flags)
                os.dup2(stream, number)
                os.close(stream)
        with log.expected(AttributeError):
            sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]

    @pytest.hookimpl(wrapper=True)
    def pytest_report_to_serializable(self) -> Wrapper:
        return _as_plain_data((yield))

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        """The controller would import the module of its class, which is slow and may fail."""
        category = warning_message.category
        if category.__module__ not in ("builtins", "pytest"):
            warning_message.message = f"{category.__name__}: {warning_message.message}"
            warning_message.category = Warning


def _own_streams(config: pytest.Config) -> list[str]:
    """The paths of the standard input and output. pytest has put the input aside."""
    capturing = getattr(
        config.pluginmanager.get_plugin("capturemanager"), "_global_capturing", None
    )
    source = getattr(getattr(capturing, "in_", None), "targetfd_save", 0)
    with log.expected(OSError):  # If the output is a file, both processes must append to it.
        fcntl.fcntl(1, fcntl.F_SETFL, fcntl.fcntl(1, fcntl.F_GETFL) | os.O_APPEND)
    return [f"/proc/{os.getpid()}/fd/{number}" for number in (source, 1)]


def _as_plain_data(value: Any) -> Any:
    """A worker can send nothing else, but a test may record a tensor as a property."""
    if type(value) is dict:
        return {_as_plain_data(key): _as_plain_data(each) for key, each in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(_as_plain_data, value))
    return value if type(value) in PLAIN else str(value)
