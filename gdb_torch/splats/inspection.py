"""Reads a scene's inputs into a table, and runs the rules."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Iterator

import numpy as np

from ..analysis.arrays import load
from ..errors import Unavailable
from . import model
from .findings import Finding
from .rules import RULES
from .rules.prediction import BYTES_PER_INTERSECTION
from .scene import PER_GAUSSIAN, Input, Scene, field_name
from .study import Study, Values

_CHUNK_BYTES = 16 << 20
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

    def widen(self, values: Values) -> bool:
        """Take in more values. Returns whether all of them are finite."""
        if values.dtype.kind == "c" or not values.size:
            return bool(np.isfinite(values).all())
        low, high = float(values.min()), float(values.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            self.widen(values[np.isfinite(values)])
            return False
        self.low = low if self.low is None else min(low, self.low)
        self.high = high if self.high is None else max(high, self.high)
        return True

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
    scene = study.scene
    columns = [Column(role, source) for role, source in scene.inputs.items()]
    findings = [finding for column in columns for finding in _read(study, column)]
    per_gaussian = [column for column in columns if column.role in PER_GAUSSIAN]
    if per_gaussian and all(column.problem for column in per_gaussian):
        first = per_gaussian[0]
        raise Unavailable(f"cannot read the Gaussians: {first.input.variable}: {first.problem}")
    notes = list(scene.notes)
    said = {column.problem for column in columns}
    for rule in RULES:
        try:
            findings += rule(study)
        except Unavailable as error:
            is_moot = (scene.has("rows") or scene.is_raw) and "modelled" in str(error)
            notes += [] if is_moot or str(error) in said else [f"not checked: {error}"]
    findings.sort(key=lambda f: (_SEVERITIES.index(f.severity), f.rule not in _VERDICTS))
    return Inspection(scene, columns, findings, _prediction(study), list(dict.fromkeys(notes)))


def _chunks(study: Study, role: str) -> Iterator[Values]:
    """An input's values, one row a Gaussian. SH is most of the bytes, so it is not kept."""
    array, scene = study.array(role), study.scene
    if role not in PER_GAUSSIAN or not array.numel or not array.shape:
        yield study.values(role).reshape(1, -1)
    elif role != "sh":
        is_batched = scene.profile.conventions.get("batched") and not array.numel % scene.count
        yield study.values(role).reshape(scene.count if is_batched else array.shape[0], -1)
    else:
        step = max(1, _CHUNK_BYTES * array.shape[0] // (array.numel * array.dtype.size))
        for start in range(0, array.shape[0], step):
            study.progress(f"reading {scene.name(role)}: {100 * start // array.shape[0]}%")
            values = load(array.rows(start, start + step), study.read)
            yield values.reshape(len(values), -1)


def _read(study: Study, column: Column) -> Iterator[Finding]:
    """Fill in the column, and report values that are not finite."""
    name, field = column.input.variable, field_name(column.role)
    try:
        masks = [
            np.zeros(len(rows), bool) if column.widen(rows) else ~np.isfinite(rows).all(axis=1)
            for rows in _chunks(study, column.role)
        ]
    except Unavailable as error:
        column.low, column.high, column.problem = None, None, str(error)
        yield Finding("unavailable", "warning", field, f"{name} was not checked: {error}")
        return
    mask, fault = np.concatenate(masks), f"{name} holds NaN or Inf"
    if not mask.any():
        return
    fix = f"find the step that first makes {name} non-finite"
    if column.role not in PER_GAUSSIAN:
        study.offenders[fault] = np.ones(study.scene.count, bool)
        yield Finding("non-finite", "error", field, fault, fix)
        return
    if len(mask) == study.scene.count:
        study.offenders[fault] = mask
    yield Finding("non-finite", "error", field, f"{fault} for {{them}}", fix).of(mask)


def _prediction(study: Study) -> dict[str, Any] | None:
    with suppress(Unavailable):
        projection = study.projection()
        counts = np.bincount(projection.fate, minlength=len(model.FATES)).tolist()
        return {
            "visible": counts[model.VISIBLE],
            "culled": dict(zip(model.FATES[1 : model.UNWRITTEN], counts[1:])),
            "intersections": projection.intersections,
            "bytes": projection.intersections * BYTES_PER_INTERSECTION,
            "unwritten_keys": int(projection.tiles[projection.fate == model.UNWRITTEN].sum()),
        }
    return None
