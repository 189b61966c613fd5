"""The range of each of a call's tensors, in a few words."""

from __future__ import annotations

from typing import Any, Sequence

from ..errors import Unavailable
from ..ipc.shared_gpu import SharedGpu
from ..system import log
from ..tensors import summary
from ..tensors.array import Array, Reader
from . import statistics

_MOST_BYTES = (
    256 << 20
)  # A report must come quickly. What a GPU goes through itself is not counted.
_MOST_LISTED = 4


def affordable(arrays: Sequence[Array | None]) -> list[tuple[int, Array]]:
    """Those that can be read quickly, with their positions. The smallest come first."""
    present = [(position, array) for position, array in enumerate(arrays) if array and array.numel]
    chosen, spent = [], 0
    for position, array in sorted(present, key=lambda each: each[1].numel):
        spent += array.numel * array.dtype.size
        if spent <= _MOST_BYTES:
            chosen.append((position, array))
    return chosen


def describe_all(
    arrays: list[Array | None], read: Reader, gpu: SharedGpu | None = None
) -> list[str]:
    """One that is too large, or cannot be read, gets no text."""
    texts, rest = [""] * len(arrays), list(arrays)
    for position, array in enumerate(arrays):
        if gpu and array and (found := statistics.summarise_on_gpu(array, gpu, bins=False)):
            texts[position], rest[position] = _in_words(array, found), None
    for position, array in affordable(rest):
        with log.expected(Unavailable):
            texts[position] = _describe(array, read)
    return texts


def _describe(array: Array, read: Reader) -> str:
    if array.numel <= _MOST_LISTED:
        return summary.first_values(array, read, _MOST_LISTED)
    return _in_words(array, statistics.summarise(array, read, lambda _: None, bins=False))


def _in_words(array: Array, found: dict[str, Any]) -> str:
    parts = [f"{key} {summary.short(found[key])}" for key in ("min", "max") if found["finite"]]
    for key, name in (("nan", "NaN"), ("posinf", "Inf"), ("neginf", "-Inf")):
        if found[key]:
            parts.append(f"{found[key]:,} {name}")
    if array.dtype.kind == "complex":
        parts.append("by magnitude")
    return ", ".join(parts)
