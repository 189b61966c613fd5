"""Finds the test that pytest is running, which it keeps in the program's environment."""

from __future__ import annotations

import re

from ...errors import Unavailable
from ...failures.failure import Failure
from ...system import log
from ..data.current_call import Chain
from ..inferior import memory, process, symbols

_PREFIX = "PYTEST_CURRENT_TEST="
_MOST_VARIABLES, _LONGEST = 4096, 1024


def behind(failure: Failure, chain: Chain) -> str:
    """Such as "test_ops.py::test_scale[3]". It is empty if the failure may be another test's."""
    inherited = process.environment().get(_PREFIX[:-1])  # A test may have started this program.
    if not process.has_host():
        return ""
    test = ""
    with log.expected(Unavailable):
        current = _current()
        if current != inherited:
            test = re.sub(r" \(\w+\)$", "", current)
    function = test.partition("[")[0].rpartition("::")[2]
    if chain.is_elsewhere and not any(frame.function == function for frame in failure.stack):
        return ""
    return test


def _current() -> str:
    """/proc has only the environment that the program started with."""
    objects = memory.objects
    entries = objects.pointer(symbols.address_of("__environ") or 0)
    for position in range(_MOST_VARIABLES):
        entry = objects.pointer(entries + 8 * position)
        if not entry:
            break
        if objects.text(entry, len(_PREFIX)).startswith(_PREFIX):
            return objects.text(entry + len(_PREFIX), _LONGEST)
    return ""
