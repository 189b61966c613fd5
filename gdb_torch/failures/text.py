"""A failure as text, from the verdict down."""

from __future__ import annotations

import re
import textwrap
from typing import Callable

from ..errors import escape_controls
from ..system import terminal
from ..tensors import summary
from . import calls, stacks
from .calls import Operator, Shown
from .failure import Compiled, Failure
from .findings import Explanation, Finding
from .stacks import Frame

Painter = Callable[[str, str], str]  # From code and its file's name to coloured code.

_MOST_MESSAGE_LINES = 6
_MOST_TENSORS = 12
_MOST_FINDINGS = 4
_MOST_CAUSES = 6
_MOST_ARGUMENTS = 24
_MOST_KERNELS = 3
_WIDEST_LINE = 160
_WIDEST_VALUE = 60
_WRAPPED_WIDTH = 96
_CORRECTION = "the debugger sees the kernel itself, so its account replaces the one above:"
_CAUSE_LABELS = {"error": "cause", "warning": "guess", "note": "note"}
_CALL_KINDS = {calls.TRITON: "the Triton kernel ", calls.AUTOGRAD: "the autograd node "}
_UNINFORMATIVE_FUNCTION = re.compile(r"c10::(detail::|function_ref)|\?\?$")


def render(failure: Failure, paint: Painter | None = None) -> str:
    """With `paint` the text is coloured. Either way, nothing in it can act on a terminal."""
    sections = _opening(failure, paint)
    for explanation in failure.explanations.values():
        if explanation.summary:
            sections.append(_escaped(_explanation(explanation)))
    sections.append(_own_frame(failure, paint))
    if not any(each.summary and each.findings for each in failure.explanations.values()):
        sections.append(_escaped(_tensors(failure)))
    sections.append(python_lines(failure, paint))
    sections.append(_escaped(_closing(failure)))
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def python_lines(failure: Failure, paint: Painter | None = None) -> list[str]:
    """Its Python frames, and the tensors of the line."""
    return _python(failure, paint) + _escaped(_table(failure.variables, indent=4))


def sequel(failure: Failure, shown: Failure, paint: Painter | None = None) -> str:
    """What a debugger has found beyond `shown`, which was found with none and has been printed."""
    if not _has_same_cause(failure, shown):
        return f"{_CORRECTION}\n\n{render(failure, paint)}"
    headline, *details = _own_error(failure)
    said = _own_error(shown)
    lines = [] if headline == said[0] else [f"  {headline}"]
    lines += [line for line in details if line not in said]
    known = {(finding.rule, finding.field): finding for finding in shown.findings}
    for finding in failure.findings[:_MOST_CAUSES]:
        earlier = known.get((finding.rule, finding.field))
        if earlier is None or (earlier.severity, finding.severity) == ("warning", "error"):
            lines += _escaped(_cause_lines([finding], failure.operator))
        else:  # Its later lines may have the address or the thread.
            more = finding.message.splitlines()[1:]
            lines += _escaped([f"  {line}" for line in more if line not in earlier.message])
    closing = [line for line in _closing(failure) if line not in _closing(shown)]
    sections = [
        ["the debugger adds:", *lines] if lines else [],
        _own_frame(failure, paint),
        _escaped(_tensors(failure)),
        _escaped(closing),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _has_same_cause(failure: Failure, shown: Failure) -> bool:
    def gist(account: Failure) -> tuple[str, str, set[tuple[str, str]]]:
        operator = account.operator
        line = operator.called_at.place if operator and operator.called_at else ""
        causes = {(each.rule, each.field) for each in account.findings if each.severity != "note"}
        return operator.name if operator else "", line, causes

    (*call, causes), (*shown_call, shown_causes) = gist(failure), gist(shown)
    return call == shown_call and bool(causes & shown_causes)


def _escaped(lines: list[str]) -> list[str]:
    return [escape_controls(line) for line in lines]


def _opening(failure: Failure, paint: Painter | None) -> list[list[str]]:
    """The first paragraphs. A cause that has been checked comes before the program's own error."""
    label = "stopped:" if failure.kind in ("stop", "interrupt") else "error:"
    if paint:
        label = terminal.painted(label, "error")
    causes = _causes(failure)
    operator = failure.operator
    where = [f"  {line}" for line in failure.context.lines()]
    about_call = _escaped(where + _cause_lines(causes, operator) + _operator_lines(operator))
    headline, *details = _own_error(failure)
    of_check = next((each for each in failure.explanations.values() if each.is_of_check), None)
    is_verdict = causes and (causes[0].severity == "error" or failure.kind == "check")
    if is_verdict and of_check and causes[0] in of_check.findings:
        verdict = _verdict_of_check(label, causes, failure)
        if failure.kind == "check":
            return [verdict]
        return [verdict, [f"original error: {headline}", *details]]
    if causes and causes[0].severity == "error":
        title = causes[0].title or f"{_title(causes[0].rule)} {_place(failure)}".rstrip()
        verdict = [f"{label} {escape_controls(title)}", *about_call]
        return [verdict, [f"original error: {headline}", *details]]
    details += [f"  hint: {hint}" for hint in failure.hints]
    if operator is None:
        return [[f"{label} {headline}", *details, *about_call]]
    return [[f"{label} {headline}", *details], [escape_controls(_place(failure)), *about_call]]


def _verdict_of_check(label: str, causes: list[Finding], failure: Failure) -> list[str]:
    """A check's finding is a whole account, whose first line is the headline."""
    headline, *details = causes[0].message.splitlines()
    operator = failure.operator
    details[:0] = filter(None, [_place(failure), *failure.context.lines()])
    if causes[0].fix:
        details.append(f"fix: {causes[0].fix}")
    lines = [f"  {line}" for line in details] + _operator_lines(operator)
    return [f"{label} {escape_controls(headline)}", *_escaped(lines)]


def _title(rule: str) -> str:
    """The rule's name in words. A few pairs of words keep their hyphen."""
    return re.sub(r"(?<!\d)-(?!only)", " ", rule)


def _own_error(failure: Failure) -> list[str]:
    message = escape_controls(failure.headline).strip().splitlines() or [""]
    if len(message) > _MOST_MESSAGE_LINES and not message[0].startswith("BadCall: "):
        message[2:-3] = ["..."]
    details = message[1:]
    if failure.cuda:
        details.append("in kernel {kernel}, block {block}, thread {thread}".format(**failure.cuda))
    if failure.how:
        details.append(failure.how)
    return [message[0], *(f"  {line}" for line in _escaped(details))]


def _causes(failure: Failure) -> list[Finding]:
    """The findings that are not shown under a heading of their own."""
    headed = [each.findings for each in failure.explanations.values() if each.summary]
    return [finding for finding in failure.findings if not any(finding in each for each in headed)]


def _place(failure: Failure) -> str:
    operator, context = failure.operator, failure.context
    if operator is None:
        lines = " from ".join(filter(None, [context.library_line, context.line]))
        is_about_tensors = any(each.origin for each in failure.findings)  # An import's is not.
        return f"at {lines}" if lines and is_about_tensors else ""
    place = f"in {_CALL_KINDS.get(operator.kind, '')}{operator.name}"
    line = operator.called_at.place if operator.called_at else ""
    if context.library_line and line in ("", context.line):
        line = " from ".join(filter(None, [context.library_line, line]))
    return f"{place}, called at {line}" if line else place


def _cause_lines(causes: list[Finding], operator: Operator | None) -> list[str]:
    lines = []
    for finding in causes[:_MOST_CAUSES]:
        first, *more = finding.message.splitlines()
        lines.append(f"  {_CAUSE_LABELS[finding.severity]}: {first}")
        lines += [f"    {line}" for line in more]
        for argument in operator.arguments if operator else []:
            is_unsaid = argument.variable and argument.variable not in finding.message
            if argument.name == finding.field and is_unsaid:
                lines.append(f"  in Python, that is {argument.variable}{finding.index or ''}")
        if finding.fix:
            lines.append(f"  fix: {finding.fix}")
    return lines


def _operator_lines(operator: Operator | None) -> list[str]:
    if operator is None:
        return []
    lines = _table(operator.arguments, indent=2)
    if operator.callers:
        lines.append(f"  it was called by {' -> '.join(operator.callers)}")
    if operator.callees:
        lines.append(f"  it was running {' -> '.join(operator.callees)}")
    if operator.note:
        lines.append(f"  {operator.note}")
    return lines


def _table(arguments: list[Shown], indent: int) -> list[str]:
    """A line for each tensor, and then the other values together."""
    tensors = [each for each in arguments if each.dtype]
    rows = [[each.label, each.summary, each.statistics] for each in tensors[:_MOST_ARGUMENTS]]
    lines = [line[2:] for line in summary.table(rows).splitlines()]
    if len(tensors) > _MOST_ARGUMENTS:
        lines.append(f"... and {len(tensors) - _MOST_ARGUMENTS} more tensors")
    others = [f"{each.name}={each.summary[:_WIDEST_VALUE]}" for each in arguments if not each.dtype]
    lines += textwrap.wrap(", ".join(others), _WRAPPED_WIDTH)
    return [" " * indent + line for line in lines]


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
    # Which of torch's functions has checked an operator's arguments adds nothing to its name.
    is_refusal = failure.kind in ("exception", "stop") and failure.operator and frame is None
    if innermost and innermost != frame and not (is_refusal and innermost.is_torchs):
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


def _compiled_lines(compiled: Compiled | None) -> list[str]:
    if compiled is None:
        return []
    lines, count = [], len(compiled.kernels)
    if 0 < count <= _MOST_KERNELS:
        which = "the kernel" if count == 1 else "one of the kernels"
        lines.append(f"torch.compile ran it in {which} {', '.join(compiled.kernels)}")
    return lines + compiled.remarks


def _closing(failure: Failure) -> list[str]:
    lines = [*_compiled_lines(failure.compiled), *failure.notes]
    if failure.test:
        lines.append(f"in the test {failure.test}")
    if failure.rerun:
        lines.append(f"to stop there: {failure.rerun}")
    return lines
