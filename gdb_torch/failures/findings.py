"""What a check or an explainer has found."""

from __future__ import annotations

import dataclasses
from dataclasses import asdict, dataclass
from typing import Any


@dataclass
class Finding:
    rule: str
    severity: str  # An "error" will crash or corrupt, a "warning" is suspicious, or it is a "note".
    field: str  # What it is about, such as an argument or one of the Gaussians' fields.
    message: str
    fix: str = ""
    count: int = 0  # How many are affected. The splat rules count Gaussians, not elements.
    first: list[int] = dataclasses.field(default_factory=list)  # The first few of them.
    cause: str = ""
    effect: str = ""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Finding:
        """Keys that a later release has added are left out."""
        names = {each.name for each in dataclasses.fields(cls)}
        return cls(**{name: value for name, value in record.items() if name in names})


@dataclass
class Summary:
    """What an explainer has examined. It is worth showing even if nothing was wrong there."""

    heading: str
    details: dict[str, Any]  # These appear only in JSON.


@dataclass
class Explanation:
    """All that one explainer has said."""

    findings: list[Finding] = dataclasses.field(default_factory=list)
    summary: Summary | None = None

    def add(self, found: Finding | Summary) -> None:
        if isinstance(found, Summary):
            self.summary = found
        else:
            self.findings.append(found)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Explanation:
        findings = [Finding.from_json(finding) for finding in record["findings"]]
        return cls(findings, Summary(**record["summary"]) if record["summary"] else None)
