"""The outcome of the checks, and the facts that two environments are compared by."""

from __future__ import annotations

import subprocess
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Check:
    name: str
    status: str  # "ok", or a finding's severity.
    message: str
    fix: str
    cause: str  # For an import that fails, this is the rule that `torch-why` would give.


@dataclass
class Report:
    checks: list[Check] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)

    def add(self, name: str, status: str, message: str, fix: str = "", cause: str = "") -> None:
        self.checks.append(Check(name, status, message, fix, cause))

    def to_json(self) -> dict[str, Any]:
        findings = [
            {
                "rule": c.name,
                "severity": c.status,
                "message": c.message,
                "fix": c.fix,
                "cause": c.cause,
            }
            for c in self.checks
            if c.status != "ok"
        ]
        checks = [asdict(check) for check in self.checks]
        return {"format": 1, "checks": checks, "findings": findings, "facts": self.facts}


def output_of(*command: str, seconds: int = 90) -> str:
    """All that a command prints, or why it could not run."""
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=seconds,
            cwd="/",
        ).stdout.strip()
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)


def last_line(text: str) -> str:
    return text.rpartition("\n")[2] or "no output"
