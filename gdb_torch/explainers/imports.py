"""A compiled module or library that does not load."""

from __future__ import annotations

from typing import Iterator

from ..failures.evidence import Evidence
from ..failures.findings import Finding
from ..linking import causes
from ..linking.attempts import Attempt
from ..tensors.array import Reader


def explain(evidence: Evidence, read: Reader) -> Iterator[Finding]:
    if "import" in evidence.extras:
        yield from causes.explain(Attempt.from_json(evidence.extras["import"]))
