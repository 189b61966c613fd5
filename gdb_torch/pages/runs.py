"""The page of `gdb-torch diff --html`."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..runs import reporting
from ..runs.comparison import Comparison, OfProcess, Step
from .rendering import render

_MOST_COLUMNS, _MOST_CHARTS = 100, 8


class _Column(NamedTuple):
    label: str
    counts: Step
    has_origin: bool


def page(found: Comparison) -> str:
    first = found.first
    processes = sorted(found.compared, key=lambda each: each is not first)
    charts = []
    for each in processes[:_MOST_CHARTS]:
        columns = _columns(each)
        tallest = max((sum(column.counts) for column in columns), default=1)
        charts.append((each.title if len(processes) > 1 else "", columns, tallest))
    return render(
        "runs.html",
        title=reporting.headline(found),
        is_bad=bool(found.status),
        origin=first.origin if first else None,
        charts=charts,
        charts_left_out=len(processes[_MOST_CHARTS:]),
        text=reporting.text(found),
    )


def _columns(found: OfProcess) -> list[_Column]:
    """Of a long run, each has several steps."""
    steps = list(found.steps)
    width = max(1, math.ceil(len(steps) / _MOST_COLUMNS))
    columns = []
    for start in range(0, len(steps), width):
        own = steps[start : start + width]
        ends = dict.fromkeys("none" if each is None else f"{each:,}" for each in (own[0], own[-1]))
        counts = Step(*map(sum, zip(*(found.steps[each] for each in own))))
        has_origin = bool(found.origin and found.origin.calls[0].step in own)
        columns.append(_Column(" to ".join(ends), counts, has_origin))
    return columns
