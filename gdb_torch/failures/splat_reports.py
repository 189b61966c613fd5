"""Converts between the JSON of `splat-inspect` and an explanation.

In format 1 of rank reports, and in `torch-why --json`, a failure has that JSON under its own key.
"""

from __future__ import annotations

from typing import Any

from .findings import Explanation, Finding, Summary

KEY = "splats"  # It is also the name of the explainer.


def to_explanation(report: dict[str, Any]) -> Explanation:
    heading = f"splat-inspect ({report['count']:,} Gaussians, {report['profile']} rasterizer)"
    details = {key: value for key, value in report.items() if key != "findings"}
    findings = [Finding.from_json(finding) for finding in report["findings"]]
    return Explanation(findings, Summary(heading, details))


def from_explanation(explanation: Explanation | None) -> dict[str, Any] | None:
    if explanation is None or explanation.summary is None:
        return None
    findings = [finding.to_json() for finding in explanation.findings]
    return {**explanation.summary.details, "findings": findings}
