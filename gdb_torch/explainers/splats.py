"""A failure inside a known rasterizer: what `splat-inspect` says about its call."""

from __future__ import annotations

from typing import Iterator

from ..failures import splat_reports
from ..failures.evidence import Evidence
from ..failures.findings import Finding, Summary
from ..tensors.array import Reader


def explain(evidence: Evidence, read: Reader) -> Iterator[Finding | Summary]:
    if "rasterizer" not in evidence.extras:
        return
    from ..splats import service  # Its rules take a while to import, so other failures skip them.

    answer = service.serve(read, lambda _: None, "inspect", evidence.extras["rasterizer"], {})
    explanation = splat_reports.to_explanation(answer["json"])
    if explanation.summary:
        yield explanation.summary
    yield from explanation.findings
