"""The base of a piece of evidence that names calls of the past. It is gathered under its KEY."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, ClassVar, TypeVar

from .context import PastCall
from .evidence import Evidence

T = TypeVar("T", bound="Record")


@dataclass
class Record:
    KEY: ClassVar[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def in_evidence(cls: type[T], evidence: Evidence) -> T | None:
        if cls.KEY not in evidence.extras:
            return None
        values = dict(evidence.extras[cls.KEY])
        for name, value in values.items():
            if isinstance(value, dict):
                values[name] = PastCall.from_json(value)
        return cls(**values)
