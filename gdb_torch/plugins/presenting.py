"""A failure as a plugin shows it, under the test or the cell that it belongs to."""

from __future__ import annotations

from dataclasses import replace

from ..errors import escape_controls
from ..failures import text
from ..failures.failure import Failure

TITLE = "gdb-torch"
RULE = f" {TITLE} ".center(75, "-")
UNSEEN_END = (
    "error: the process ended with no crash that could be examined\n"
    "  hint: it ends so if it calls exit, or is killed, as when the machine runs out of memory"
)
_MOST_LINES = 8


def render(failure: Failure) -> str:
    """It leaves out what only a debugger's prompt has a use for."""
    stack = [replace(frame, level=None) for frame in failure.stack]
    return text.render(replace(failure, stack=stack, test="", rerun=""))


def beyond_traceback(failure: Failure) -> str:
    """For an exception that has been shown already. With no cause it has the line's tensors."""
    if failure.findings or failure.operator or failure.compiled:
        return render(failure)
    return "\n".join(text.python_lines(failure)) if failure.variables else ""


def of_child(failure: Failure) -> str:
    return f"a child, process {failure.pid}, has failed meanwhile:\n\n{render(failure)}"


def excerpt(source: str) -> str:
    lines = escape_controls(source).strip().splitlines()
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = ["..."]
    return "\n".join(f"    {line}" for line in lines)
