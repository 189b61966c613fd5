"""What a check has examined and skipped. csrc/agent/coverage.h keeps the counts."""

from __future__ import annotations

import ctypes
from collections import Counter
from dataclasses import dataclass, field

_MOST_REASONS = 32


class _Skipped(ctypes.Structure):
    _fields_ = (("reason", ctypes.c_char_p), ("count", ctypes.c_uint64))


class _Counts(ctypes.Structure):
    _fields_ = (
        ("examined", ctypes.c_uint64),
        ("obstacle", ctypes.c_char_p),
        ("skipped", _Skipped * _MOST_REASONS),
    )


@dataclass
class Coverage:
    """Each check gives one as the program ends, unless it has found a mistake."""

    examined: int = 0
    skipped: Counter[str] = field(default_factory=Counter)  # How many, for each reason.
    obstacle: str = ""  # Why the check could not do its work.
    all_clear: str = ""  # Such as "found no mistake; 2 of 2 tensors had a guard".
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_agent(cls, library: ctypes.CDLL, symbol: str) -> Coverage:
        return cls.at(ctypes.addressof(_Counts.in_dll(library, symbol)))

    @classmethod
    def at(cls, address: int) -> Coverage:
        counts = _Counts.from_address(address)
        skipped: Counter[str] = Counter()
        for each in counts.skipped:
            if each.reason:
                skipped[each.reason.decode()] += each.count
        return cls(counts.examined, skipped, (counts.obstacle or b"").decode())

    def closing_lines(self, title: str) -> list[str]:
        """`title` is such as "the NaN check"."""
        if self.obstacle:
            return [f"{title} could not run: {self.obstacle}"]
        skipped = [f"skipped {reason}: {count:,}" for reason, count in self.skipped.most_common()]
        return [f"{title} {self.all_clear}", *skipped, *self.notes]
