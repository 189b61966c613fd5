"""An inspection as text: the verdict first, then the evidence."""

from __future__ import annotations

from typing import Any

from ..failures.findings import Finding
from ..system import terminal
from ..system.wording import counted
from ..tensors.summary import table
from .inspection import Column, Inspection
from .roles import field_name
from .rules.others import describe_unplaced
from .scene import Scene

_MOST_IN_FULL = 3


def heading(scene: Scene) -> str:
    size = "{width:.0f}x{height:.0f}, ".format(**scene.numbers) if scene.has("tiles") else ""
    rasterizer = f"{scene.profile.name} rasterizer"
    if scene.backward:
        rasterizer += ", backward"
    if scene.call:
        rasterizer += f", call {scene.call:,}"
    if scene.is_raw:
        rasterizer = f"{scene.layout or scene.profile.name} layout"
    place = f"{'in' if scene.is_file else 'stopped in'} {scene.function}"
    line = f"{counted(scene.count, 'Gaussian')}, {size}{rasterizer}, {place}"
    return f"{line}\n{scene.focus}" if scene.focus else line


def text(result: Inspection, colour: bool) -> str:
    command = "gdb-torch inspect" if result.scene.is_file else "splat-inspect"
    findings = [_finding(finding, colour, command) for finding in result.findings]
    brief = "\n".join(finding.partition("\n")[0] for finding in findings[_MOST_IN_FULL:])
    buffers = [role.replace("row_", "") for role in result.scene.buffers]
    checked = f"buffers checked: {', '.join(buffers)}" if buffers else ""
    last = [describe_prediction(result.prediction), checked, *result.notes]
    all_clear = "no problems found"
    if describe_unplaced(result.scene):
        all_clear += " in the arguments that were placed"
    parts = [heading(result.scene), *(findings[:_MOST_IN_FULL] or [all_clear]), brief]
    parts += [_fields(result.columns), "\n".join(line for line in last if line)]
    return "\n\n".join(part for part in parts if part)


def finite_range(column: Column) -> str:
    if column.problem:
        return "unavailable"
    return "none" if column.low is None else f"{column.low:.4g} to {column.high:.4g}"


def _fields(columns: list[Column]) -> str:
    rows = [["field", "variable", "type", "device", "finite range"]]
    for column in columns:
        array = column.input.array
        rows.append(
            [
                field_name(column.role),
                column.input.variable,
                f"{array.dtype.name}{list(array.shape)}" if array else "",
                array.device if array else "",
                finite_range(column),
            ]
        )
    return table(rows) if columns else ""


def describe_prediction(prediction: dict[str, Any] | None) -> str:
    if prediction is None:
        return ""
    culled = "".join(f", {n:,} {reason}" for reason, n in prediction["culled"].items() if n)
    cost = f"{prediction['intersections']:,} intersections ({prediction['bytes'] / 2**20:,.1f} MiB)"
    return f"predicted: {prediction['visible']:,} visible{culled}; {cost}"


def _finding(finding: Finding, colour: bool, command: str) -> str:
    label = f"{finding.severity}:"
    if colour:
        label = terminal.painted(label, finding.severity)
    first = ", ".join(str(index) for index in finding.first)
    if finding.count > len(finding.first):
        first += ", ..."
    if finding.first:
        first += f"  ({command} --id {finding.first[0]})"
    details = {"cause": finding.cause, "effect": finding.effect, "first": first, "fix": finding.fix}
    lines = (f"\n  {name}: {detail}" for name, detail in details.items() if detail)
    return f"{label} {finding.message}{''.join(lines)}"
