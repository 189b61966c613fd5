"""Runs the rules over a scene, a chunk of Gaussians at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Callable

import numpy as np

from ..analysis.arrays import load
from ..errors import Unavailable
from ..tensors.array import Array, Reader
from .findings import Finding, Tally, gaussians
from .rules import RULES, Rows
from .scene import PER_GAUSSIAN, Input, Scene, field_name

_CHUNK_BYTES = 16 << 20
_SEVERITIES = ("error", "warning", "note")


@dataclass
class Column:
    """One input's line in the table. The range covers finite values."""

    role: str
    input: Input
    low: float | None = None
    high: float | None = None
    problem: str = ""

    def widen(self, rows: Rows) -> None:
        if rows.dtype.kind == "c" or not rows.size:
            return
        low, high = float(rows.min()), float(rows.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            return self.widen(rows[np.isfinite(rows)])
        self.low = low if self.low is None else min(low, self.low)
        self.high = high if self.high is None else max(high, self.high)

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

    def to_json(self) -> dict[str, Any]:
        return {
            "profile": self.scene.profile.name,
            "count": self.scene.count,
            "function": self.scene.function,
            "fields": [column.to_json() for column in self.columns],
            "findings": [finding.to_json() for finding in self.findings],
        }


def inspect(scene: Scene, read: Reader, progress: Callable[[str], None]) -> Inspection:
    columns, findings = [], []
    for role, source in scene.inputs.items():
        column = Column(role, source)
        try:
            if source.array is None:
                raise Unavailable(source.problem)
            with np.errstate(all="ignore"):
                findings += _check(column, source.array, read, progress)
        except Unavailable as error:
            column = Column(role, source, problem=str(error))
            message = f"{source.variable} was not checked: {error}"
            findings.append(Finding("unavailable", "warning", field_name(role), message, fix=""))
        columns.append(column)
    per_gaussian = [column for column in columns if column.role in PER_GAUSSIAN]
    if per_gaussian and all(column.problem for column in per_gaussian):
        first = per_gaussian[0]
        raise Unavailable(f"cannot read the Gaussians: {first.input.variable}: {first.problem}")
    findings.sort(key=lambda finding: _SEVERITIES.index(finding.severity))
    return Inspection(scene, columns, findings)


def _check(
    column: Column, array: Array, read: Reader, progress: Callable[[str], None]
) -> list[Finding]:
    variable = column.input.variable
    tallies = [(rule, Tally()) for rule in RULES if column.role in rule.roles]
    per_gaussian = column.role in PER_GAUSSIAN and bool(array.shape)
    total = array.shape[0] if per_gaussian else 1
    step = max(1, _CHUNK_BYTES * total // max(1, array.numel * array.dtype.size))
    for start in range(0, total if array.numel else 0, step):
        progress(f"reading {variable}: {100 * start // total}%")
        values = load(array.rows(start, start + step) if per_gaussian else array, read)
        rows = values.reshape(min(step, total - start), -1)
        column.widen(rows)
        for rule, tally in tallies:
            tally.add(start, rule.check(rows))
    return [
        Finding(
            rule=rule.name,
            severity=rule.severity,
            field=field_name(column.role),
            message=rule.message.format(variable=variable)
            + (f" for {gaussians(tally.count)}" if per_gaussian else ""),
            fix=rule.fix.format(variable=variable),
            count=tally.count if per_gaussian else 0,
            first=tally.first if per_gaussian else [],
        )
        for rule, tally in tallies
        if tally.count
    ]
