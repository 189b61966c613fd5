"""Reads a scene's inputs into a table, and runs the rules."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Iterator

import numpy as np

from ..errors import Unavailable
from ..failures.findings import Finding
from ..formats.source import Damaged
from . import model, survey
from .findings import for_gaussians
from .roles import PER_GAUSSIAN, field_name
from .rules import RULES, others
from .rules.prediction import BYTES_PER_INTERSECTION, totals
from .scene import Input, Scene
from .study import Part, Study, Values

_CHUNK = 1 << 21  # Elements.
_SEVERITIES = ("error", "warning", "note")
_VERDICTS = ("unwritten-keys", "kernel-did-not-run")  # They tell the whole story, so they lead.


@dataclass
class Column:
    """One input's line in the table. The range covers finite values."""

    role: str
    input: Input
    low: float | None = None
    high: float | None = None
    problem: str = ""

    def to_json(self) -> dict[str, Any]:
        array = self.input.array
        return {
            "field": field_name(self.role),
            "variable": self.input.variable,
            "dtype": array and array.dtype.name,
            "shape": array and list(array.shape),
            "device": array and array.device,
            "min": self.low,
            "max": self.high,
            "unavailable": self.problem or None,
        }


@dataclass
class Inspection:
    scene: Scene
    columns: list[Column]
    findings: list[Finding]
    prediction: dict[str, Any] | None
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        scene = self.scene
        return {
            "operator": scene.operator,
            "profile": scene.profile.name,
            "count": scene.count,
            "function": scene.function,
            "pass": "backward" if scene.backward else "forward",
            "call": scene.call,
            "stages_done": list(scene.done),
            "buffers": list(scene.buffers),
            "focus": scene.focus or None,
            "fields": [column.to_json() for column in self.columns],
            "prediction": self.prediction,
            "findings": [finding.to_json() for finding in self.findings],
            "notes": self.notes,
        }


def inspect(study: Study) -> Inspection:
    """Run every rule. Raises Unavailable if none of the Gaussians' inputs can be read."""
    scene = study.scene
    columns = [Column(role, source) for role, source in scene.inputs.items()]
    findings = [finding for column in columns for finding in _read(study, column)]
    per_gaussian = [column for column in columns if column.role in PER_GAUSSIAN]
    if per_gaussian and all(column.problem for column in per_gaussian):
        first = per_gaussian[0]
        refusal = Damaged if scene.is_file else Unavailable
        raise refusal(f"cannot read the Gaussians: {first.input.variable}: {first.problem}")
    notes = list(scene.notes)
    shown_in_table = {column.problem for column in columns}  # A note would only repeat these.
    for rule in (*RULES, *scene.own_rules):
        try:
            findings += rule(study)
        except Unavailable as error:
            is_moot = (scene.has("rows") or scene.is_raw) and isinstance(error, model.NotModelled)
            if not is_moot and str(error) not in shown_in_table:
                notes.append(f"not checked: {error}")
    if unplaced := others.describe_unplaced(scene):
        notes.append(unplaced)
    findings.sort(key=lambda f: (_SEVERITIES.index(f.severity), f.rule not in _VERDICTS))
    return Inspection(scene, columns, findings, _prediction(study), list(dict.fromkeys(notes)))


@dataclass
class _Summary:
    ends: list[float]  # The least and the greatest finite value, if there is one.
    bad: survey.Packed


def _summarise(rows: Values) -> _Summary:
    ends = [rows.min(), rows.max()] if rows.size and rows.dtype.kind != "c" else []
    if ends and all(map(math.isfinite, ends)):
        return _Summary([*map(float, ends)], (len(rows), None))
    is_finite = np.isfinite(rows)
    ends = _summarise(rows[is_finite][:, None]).ends if ends else []
    return _Summary(ends, survey.pack(np.asarray(~is_finite.all(axis=1))))


def _row_count(study: Study, role: str) -> int:
    array, scene = study.array(role), study.scene
    if role not in PER_GAUSSIAN or not array.numel or not array.shape:
        return 1
    is_batched = scene.profile.conventions.get("batched") and role != "sh"
    return scene.count if is_batched and not array.numel % scene.count else array.shape[0]


def _of_part(role: str, part: Part) -> _Summary | None:
    return _summarise(part.values(role)) if _row_count(part, role) == part.scene.count else None


# No rule reads SH, which is most of the bytes, so it goes by itself in smaller pieces.
_SURVEYED = {r: survey.each_part(partial(_of_part, r)) for r in PER_GAUSSIAN if r != "sh"}


def _summaries(study: Study, role: str) -> Iterator[_Summary]:
    count = _row_count(study, role)
    if role in _SURVEYED and count == study.scene.count:
        yield from filter(None, _SURVEYED[role](study))
        return
    width = study.array(role).numel // count
    step = max(1, _CHUNK // max(1, width))
    for start in range(0, count, step):
        study.progress(f"reading {study.scene.name(role)}: {100 * start // count}%")
        stop = min(count, start + step)
        yield _summarise(study.run(role, start * width, stop * width).reshape(stop - start, width))


def _read(study: Study, column: Column) -> Iterator[Finding]:
    """Fill in the column, and report values that are not finite."""
    name, field = column.input.variable, field_name(column.role)
    try:
        summaries = list(_summaries(study, column.role))
    except Unavailable as error:
        column.problem = str(error)
        yield Finding("unavailable", "warning", field, f"{name} was not checked: {error}")
        return
    ends = [end for summary in summaries for end in summary.ends]
    column.low, column.high = min(ends, default=None), max(ends, default=None)
    mask, fault = survey.join(summary.bad for summary in summaries), f"{name} holds NaN or Inf"
    if not mask.any():
        return
    fix = f"find the step that first makes {name} non-finite"
    if column.role not in PER_GAUSSIAN:
        study.offenders[fault] = np.broadcast_to(True, study.scene.count)
        yield Finding("non-finite", "error", field, fault, fix)
        return
    if len(mask) == study.scene.count:
        study.offenders[fault] = mask
    yield for_gaussians(mask, Finding("non-finite", "error", field, f"{fault} for {{them}}", fix))


def _prediction(study: Study) -> dict[str, Any] | None:
    try:
        total = totals(study)
    except Unavailable:  # The rules that need the model have already noted why.
        return None
    return {
        "visible": total.fates[model.VISIBLE],
        "culled": dict(zip(model.FATES[1 : model.UNWRITTEN], total.fates[1:])),
        "intersections": total.intersections,
        "bytes": total.intersections * BYTES_PER_INTERSECTION,
        "unwritten_keys": total.unwritten_keys,
    }
