"""Puts a cause into pytest's reports, from which the terminal and JUnit XML both take it."""

from __future__ import annotations

import sys
from typing import Any, Iterator

import pytest

from ..presenting import RULE, TITLE

_MOST_ERRORS = 4


def attach(report: pytest.TestReport | pytest.CollectReport, cause: str) -> None:
    shown: Any = report.longrepr
    if hasattr(shown, "addsection"):
        shown.addsection(TITLE, cause)
    else:
        report.longrepr = f"{shown}\n{RULE}\n{cause}"


def errors_in(error: BaseException) -> list[BaseException]:
    """The program's own exceptions, which pytest or doctest may have wrapped."""
    return list(_unwrapped(error))[:_MOST_ERRORS]


def _unwrapped(error: Any) -> Iterator[BaseException]:
    doctest, kind = sys.modules.get("doctest"), type(error).__name__
    if doctest and isinstance(error, doctest.UnexpectedException):
        yield error.exc_info[1]
    elif isinstance(error, pytest.Collector.CollectError) and error.__cause__:
        yield error.__cause__
    elif kind in ("MultipleDoctestFailures", "ExceptionGroup", "BaseExceptionGroup"):
        for each in getattr(error, "failures", None) or error.exceptions:
            yield from _unwrapped(each)
    else:
        yield error


def say_at_end(terminal: Any, lines: list[str]) -> None:
    for line in lines:
        terminal.write_line(f"{TITLE}: {line}")
