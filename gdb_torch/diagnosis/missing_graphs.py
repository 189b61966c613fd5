"""Finds why the tensor at which a backward pass was to begin has no graph."""

from __future__ import annotations

import ast
import linecache
import re
from typing import Any

from ..cpython import pystatements
from ..failures import context, stacks
from ..failures.autograd_errors import MissingGraph
from ..failures.context import PastCall, TensorHistory
from ..failures.evidence import Evidence
from ..failures.stacks import PYTHON, Frame
from ..program.program import Program
from . import backward_passes, model_parameters, past

_COMPLAINT = re.compile(r"element (\d+) of tensors does not require grad")
_SWITCHES = re.compile(r"\b(no_grad|inference_mode|set_grad_enabled|enable_grad)\b")


def as_evidence(program: Program, evidence: Evidence) -> dict[str, Any] | None:
    complaint = _COMPLAINT.search(evidence.message)
    known = past.of(program) if complaint else None
    if not (complaint and known):
        return None
    roots, position = backward_passes.roots(program), int(complaint[1])
    root = roots[position] if position < len(roots) else None
    history = known.of_tensor(root) if root and not root.requires_grad else None
    if not (root and history and history.made):
        return None
    names = [each.name for each in evidence.variables if each.tensor == root]
    found = MissingGraph(next(iter(names), ""), history.made, None, "", _source(history))
    # What `Module` does to a parameter that is frozen later, as for a state dict, cuts no graph.
    if history.cut and not history.cut.file.endswith("/torch/nn/modules/module.py"):
        found.cut, found.cut_how = history.cut, history.cut_how
    elif known.history.storages[root.storage].graph_passes:
        found.cut_how = context.BY_DATA  # It is itself such an alias.
    if found.cut and found.cut_how == context.BY_MODE:
        found.switch, found.switch_around = _switch(program, [found.cut, history.made])
        if not found.switch:
            found.left_off = _left_off(known, known.history.storages[root.storage].made_order)
    newest = max(known.history.nodes(), key=lambda each: each.order, default=None)
    if found.source and newest and not newest.latest_pass.place:
        found.is_after_forward = newest.made.place < found.source.place_number
    parameters = model_parameters.of(program)
    found.trainable = sum(each.requires_grad for each in parameters)
    found.frozen = len(parameters) - found.trainable
    learning = {each.model for each in parameters if each.requires_grad}
    found.frozen_models = sorted({each.model for each in parameters} - learning)
    return found.to_json()


def _left_off(known: past.Past, order: int) -> PastCall | None:
    """The line that switched gradients off before that moment, if they have been off ever since."""
    root = known.history.root
    call = known.call_at(root.switched_off) if root.switched_off_order < order else None
    # The end of a block or of a decorated function only goes back to an earlier setting.
    is_statement = (
        call and "set_grad_enabled" in call.source and not call.source.startswith("with ")
    )
    return call if is_statement else None


def _source(history: TensorHistory) -> PastCall | None:
    """A conversion hides what came before it from one of the two, but seldom from both."""
    calls = [each for each in (history.device_since, history.dtype_since) if each]
    return min(calls, key=lambda each: each.name == "aten::to", default=None)


def _switch(program: Program, calls: list[PastCall]) -> tuple[str, str]:
    """The block or decorator around one of these calls or a running line, and that line."""
    python, frames = program.python, []
    for call in calls:
        file, _, line = call.context.line.rpartition(":")
        if line:
            frames.append(Frame(PYTHON, "", file, int(line)))
    frames += python.running_places()
    for frame in frames:
        found = None if stacks.is_torchs_python(frame.file) else _switch_around(frame)
        if found:
            text, number = found
            place = Frame(PYTHON, "", frame.file, number).place
            return ("", "") if "enable_grad" in text else (f"{text} at {place}", frame.place)
    return "", ""


def _switch_around(frame: Frame) -> tuple[str, int] | None:
    """The innermost one's text and line."""
    source = "".join(linecache.getlines(frame.file))
    tree, found = pystatements.parse(source), None
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.With):
            expressions = [item.context_expr for item in node.items]
        elif isinstance(node, ast.FunctionDef):
            expressions = node.decorator_list
        else:
            continue
        for each in expressions if node.lineno <= frame.line <= (node.end_lineno or 0) else ():
            text = " ".join((ast.get_source_segment(source, each) or "").split())
            if _SWITCHES.search(text):
                found = text, each.lineno
    return found
