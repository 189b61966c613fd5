"""The range of each of a call's tensors, in a few words."""

from __future__ import annotations

from ..errors import Unavailable
from ..system import log
from ..tensors import summary
from ..tensors.array import DEVICE, Array, Reader
from . import statistics

# A report must come quickly, and device memory comes at about 100 MB/s.
_DEVICE_BYTES, _HOST_BYTES = 32 << 20, 256 << 20
_MOST_LISTED = 4


def describe_all(arrays: list[Array | None], read: Reader) -> list[str]:
    """The smallest are read first. One that is too large, or cannot be read, gets no text."""
    texts = [""] * len(arrays)
    present = [(position, array) for position, array in enumerate(arrays) if array]
    spent = 0.0
    for position, array in sorted(present, key=lambda each: each[1].numel):
        spent += (
            array.numel
            * array.dtype.size
            / (_DEVICE_BYTES if array.space == DEVICE else _HOST_BYTES)
        )
        if array.numel and spent <= 1:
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
