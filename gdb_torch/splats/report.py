"""An inspection as text that fits a screen."""

from __future__ import annotations

from .findings import Finding, gaussians
from .inspection import Column, Inspection
from .scene import field_name

_COLOURS = {"error": 31, "warning": 33, "note": 36}


def text(result: Inspection, colour: bool) -> str:
    scene = result.scene
    heading = f"{gaussians(scene.count)}, {scene.profile.name} rasterizer, in {scene.function}"
    findings = [_finding(finding, colour) for finding in result.findings]
    return "\n\n".join([heading, _table(result.columns), *(findings or ["no problems found"])])


def _table(columns: list[Column]) -> str:
    rows = [["field", "variable", "type", "device", "finite range"]]
    for column in columns:
        array = column.input.array
        extent = "none" if column.low is None else f"{column.low:.4g} to {column.high:.4g}"
        rows.append(
            [
                field_name(column.role),
                column.input.variable,
                f"{array.dtype.name}{list(array.shape)}" if array else "",
                array.device if array else "",
                "unavailable" if column.problem else extent,
            ]
        )
    widths = [max(map(len, cells)) for cells in zip(*rows)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _finding(finding: Finding, colour: bool) -> str:
    label = f"{finding.severity}:"
    if colour:
        label = f"\033[1;{_COLOURS[finding.severity]}m{label}\033[0m"
    lines = [f"{label} {finding.message}"]
    if finding.first:
        more = ", ..." if finding.count > len(finding.first) else ""
        lines.append(f"  first: {', '.join(map(str, finding.first))}{more}")
    if finding.fix:
        lines.append(f"  fix: {finding.fix}")
    return "\n".join(lines)
