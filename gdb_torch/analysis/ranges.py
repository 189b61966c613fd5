"""The range of each of a call's tensors, in a few words."""

from __future__ import annotations

from typing import Sequence

from ..errors import Unavailable
from ..system import log
from ..tensors import summary
from ..tensors.array import DEVICE, Array, Reader
from . import statistics

# A report must come quickly, and device memory comes at about 100 MB/s.
_DEVICE_BYTES, _HOST_BYTES = 32 << 20, 256 << 20
_MOST_LISTED = 4


def affordable(arrays: Sequence[Array | None]) -> list[tuple[int, Array]]:
    """Those that can be read quickly, with their positions. The smallest come first."""
    present = [(position, array) for position, array in enumerate(arrays) if array and array.numel]
    chosen, spent = [], 0.0
    for position, array in sorted(present, key=lambda each: each[1].numel):
        allowed = _DEVICE_BYTES if array.space == DEVICE else _HOST_BYTES
        spent += array.numel * array.dtype.size / allowed
        if spent <= 1:
            chosen.append((position, array))
    return chosen


def describe_all(arrays: list[Array | None], read: Reader) -> list[str]:
    """One that is too large, or cannot be read, gets no text."""
    texts = [""] * len(arrays)
    for position, array in affordable(arrays):
        with log.expected(Unavailable):
            texts[position] = _describe(array, read)
    return texts


def _describe(array: Array, read: Reader) -> str:
    if array.numel <= _MOST_LISTED:
        return summary.first_values(array, read, _MOST_LISTED)
    found = statistics.summarise(array, read, lambda _: None, bins=False)
    parts = [f"{key} {summary.short(found[key])}" for key in ("min", "max") if found["finite"]]
    for key, name in (("nan", "NaN"), ("posinf", "Inf"), ("neginf", "-Inf")):
        if found[key]:
            parts.append(f"{found[key]:,} {name}")
    if array.dtype.kind == "complex":
        parts.append("by magnitude")
    return ", ".join(parts)
