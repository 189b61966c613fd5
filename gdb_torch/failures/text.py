"""A failure as text, from the verdict down."""

from __future__ import annotations

import re
import textwrap
from typing import Callable

from ..errors import escape_controls
from ..system import terminal
from . import stacks
from .failure import Failure
from .findings import Explanation, Finding
from .stacks import Frame

Painter = Callable[[str, str], str]  # From code and its file's name to coloured code.

_MOST_MESSAGE_LINES = 6
_MOST_TENSORS = 12
_MOST_FINDINGS = 4
_WIDEST_LINE = 160
_UNINFORMATIVE_FUNCTION = re.compile(r"c10::detail::|\?\?$")


def render(failure: Failure, paint: Painter | None = None) -> str:
    """With `paint` the text is coloured. Either way, nothing in it can act on a terminal."""
    sections = [_opening(failure, paint)]
    for explanation in failure.explanations.values():
        sections.append(_escaped(_explanation(explanation)))
    sections.append(_own_frame(failure, paint))
    if not any(explanation.findings for explanation in failure.explanations.values()):
        sections.append(_escaped(_tensors(failure)))
    sections.append(_python(failure, paint))
    sections.append(_escaped(_closing(failure)))
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _escaped(lines: list[str]) -> list[str]:
    return [escape_controls(line) for line in lines]


def _opening(failure: Failure, paint: Painter | None) -> list[str]:
    label = "stopped:" if failure.kind == "stop" else "error:"
    if paint:
        label = terminal.painted(label, "error")
    message = escape_controls(failure.headline).strip().splitlines() or [""]
    if len(message) > _MOST_MESSAGE_LINES:
        message[2:-3] = ["..."]
    details = message[1:]
    if failure.cuda:
        details.append("in kernel {kernel}, block {block}, thread {thread}".format(**failure.cuda))
    if failure.how:
        details.append(failure.how)
    details += [f"hint: {hint}" for hint in failure.hints]
    return [f"{label} {message[0]}", *(f"  {line}" for line in _escaped(details))]


def _explanation(explanation: Explanation) -> list[str]:
    """The first finding is given in full, and the next few in a line each."""
    lines = []
    if explanation.summary:
        verdict = "" if explanation.findings else " no problems found"
        lines.append(f"{explanation.summary.heading}:{verdict}")
    for position, finding in enumerate(explanation.findings[:_MOST_FINDINGS]):
        lines.append(f"  {finding.severity}: {finding.message}")
        if position == 0:
            lines += _details(finding)
    return lines


def _details(finding: Finding) -> list[str]:
    first = [str(index) for index in finding.first]
    if finding.count > len(first):
        first.append("...")
    details = {
        "cause": finding.cause,
        "effect": finding.effect,
        "first": ", ".join(first),
        "fix": finding.fix,
    }
    return [f"    {name}: {detail}" for name, detail in details.items() if detail]


def _innermost(failure: Failure) -> Frame | None:
    for frame in failure.stack:
        is_machinery = frame.plumbing or _UNINFORMATIVE_FUNCTION.match(frame.function)
        if frame.language != stacks.PYTHON and not is_machinery:
            return frame
    return None


def _own_frame(failure: Failure, paint: Painter | None) -> list[str]:
    frame, innermost = failure.frame, _innermost(failure)
    lines = []
    if innermost and innermost != frame:
        lines.append(escape_controls(f"in {innermost}"))
    if frame is None:
        return lines
    preposition = "from" if lines else "in"
    number = "" if frame.level is None else f" (frame {frame.level})"
    lines.append(escape_controls(f"{preposition} {frame}{number}"))
    if failure.source:
        lines += _source(failure.source, frame, paint)
    elif not frame.file:
        lines.append('  it has no debug info; "gdb-torch build" gives its line and its tensors')
    return lines


def _source(source: list[tuple[int, str]], frame: Frame, paint: Painter | None) -> list[str]:
    code = textwrap.dedent("\n".join(escape_controls(text)[:_WIDEST_LINE] for _, text in source))
    if paint:
        code = paint(code, frame.file)
    lines = []
    for (number, _), text in zip(source, code.split("\n")):
        marker = ">" if number == frame.line else " "
        lines.append(f"  {marker}{number:>5}  {text}".rstrip())
    return lines


def _tensors(failure: Failure) -> list[str]:
    if not failure.tensors:
        return []
    lines = [f"tensors in {failure.tensors_of}:"]
    lines += [f"  {name} = {text}" for name, text in list(failure.tensors.items())[:_MOST_TENSORS]]
    if len(failure.tensors) > _MOST_TENSORS:
        lines.append("  ... (torch-tensors lists all)")
    return lines


def _python(failure: Failure, paint: Painter | None) -> list[str]:
    title = "Python, in the main thread:" if failure.python_is_main_threads else "Python:"
    lines: list[str] = []
    for frame, code in zip(failure.python, _escaped(failure.python_source)):
        lines.append(escape_controls(f"{'from' if lines else title} {frame}"))
        if code:
            lines.append(f"    {paint(code, '.py') if paint else code}")
    return lines


def _closing(failure: Failure) -> list[str]:
    if failure.rerun:
        return [*failure.notes, f"to stop there: {failure.rerun}"]
    return failure.notes
