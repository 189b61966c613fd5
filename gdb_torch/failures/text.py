"""A failure as text, from the verdict down."""

from __future__ import annotations

import re
import textwrap
from typing import Any, Callable

from ..errors import escape_controls
from ..system import terminal
from . import hints, stacks
from .failure import Failure

Painter = Callable[[str, str], str]  # From code and its file's name to coloured code.

_MOST_MESSAGE_LINES, _MOST_TENSORS, _WIDEST = 6, 12, 160


def render(failure: Failure, paint: Painter | None = None) -> str:
    label = "stopped" if failure.kind == "stop" else "error"
    message = escape_controls(failure.headline).strip().splitlines()
    if len(message) > _MOST_MESSAGE_LINES:
        message[2:-3] = ["..."]
    head = [terminal.painted(f"{label}:", "error") if paint else f"{label}:", "\n  ".join(message)]
    opening = [
        failure.how,
        *(f"hint: {hint}" for hint in hints.for_message(failure.headline, failure.kind)),
    ]
    if failure.cuda:
        opening.insert(
            0, "in kernel {kernel}, block {block}, thread {thread}".format(**failure.cuda)
        )
    parts = [
        "\n".join([" ".join(head), *(f"  {escape_controls(line)}" for line in opening if line)]),
        escape_controls(_verdict(failure.splats)) if failure.splats else "",
        _own_frame(failure, paint),
        escape_controls(_tensors(failure)),
        _python(failure, paint),
        escape_controls(
            "\n".join([*failure.notes, *[f"to stop there: {failure.rerun}"] * bool(failure.rerun)])
        ),
    ]
    return "\n\n".join(filter(None, parts))


def _own_frame(failure: Failure, paint: Painter | None) -> str:
    frame = failure.frame
    compiled = (f for f in failure.stack if f.language != stacks.PYTHON and not f.plumbing)
    inner = next((f for f in compiled if not re.match(r"c10::detail::|\?\?$", f.function)), None)
    lines = [escape_controls(f"in {inner}")] if inner and inner != frame else []
    if frame:
        number = "" if frame.level is None else f" (frame {frame.level})"
        lines.append(escape_controls(f"{'from' if lines else 'in'} {frame}{number}"))
    if frame and failure.source:
        code = textwrap.dedent(
            "\n".join(escape_controls(text)[:_WIDEST] for _, text in failure.source)
        )
        painted = (paint(code, frame.file) if paint else code).split("\n")
        for (line, _), text in zip(failure.source, painted):
            lines.append(f"  {'>' if line == frame.line else ' '}{line:>5}  {text}".rstrip())
    elif frame and not frame.file:
        lines.append('  it has no debug info; "gdb-torch build" gives its line and its tensors')
    return "\n".join(lines)


def _tensors(failure: Failure) -> str:
    shown = list(failure.tensors.items())[:_MOST_TENSORS]
    lines = [f"  {name} = {text}" for name, text in shown]
    lines += ["  ... (torch-tensors lists all)"] * (len(failure.tensors) > len(shown))
    return "\n".join([f"tensors in {failure.tensors_of}:", *lines]) if lines else ""


def _python(failure: Failure, paint: Painter | None) -> str:
    lines: list[str] = []
    for frame, code in zip(failure.python, map(escape_controls, failure.python_source)):
        title = "Python, in the main thread:" if failure.python_is_main_threads else "Python:"
        lines.append(escape_controls(f"{'from' if lines else title} {frame}"))
        lines += [f"    {paint(code, '.py') if paint else code}"] if code else []
    return "\n".join(lines)


def _verdict(report: dict[str, Any]) -> str:
    heading = f"splat-inspect ({report['count']:,} Gaussians, {report['profile']} rasterizer):"
    if not report["findings"]:
        return f"{heading} no problems found"
    first, *others = report["findings"]
    ids = ", ".join([*map(str, first["first"]), *["..."] * (first["count"] > len(first["first"]))])
    details = {
        "cause": first["cause"],
        "effect": first["effect"],
        "first": ids,
        "fix": first["fix"],
    }
    lines = [heading, f"  {first['severity']}: {first['message']}"]
    lines += [f"    {name}: {detail}" for name, detail in details.items() if detail]
    lines += [f"  {other['severity']}: {other['message']}" for other in others[:3]]
    return "\n".join(lines)
