"""Offsets that do not cut a tensor into consecutive bags or segments."""

from __future__ import annotations

import math
from typing import Iterator

from ..analysis import boundaries, contracts, symptoms
from ..analysis.contracts import Check, integer, quantity, required, shape_of
from ..failures.calls import Call
from ..failures.evidence import Evidence
from ..failures.findings import Finding
from ..tensors.array import Reader

_RULE = "invalid-offsets"
_COMPLAINTS = (
    r"offsets\[|offsets.* (empty|monotonic|non-decreasing)|< index_size|sum of lengths"
    r"|index out of range in self"
)


def explain(evidence: Evidence, read: Reader) -> Iterator[Finding]:
    if symptoms.could_be_out_of_bounds(evidence, _COMPLAINTS):
        yield from contracts.outermost(evidence, read, contracts.by_family(_CHECKS))


def _bags(call: Call, read: Reader) -> Iterator[Finding]:
    offsets, indices = required(call, "offsets"), required(call, "indices")
    size = math.prod(shape_of(indices))
    limit = f"{indices.label} has {quantity(size, 'element')}"
    finding = (
        boundaries.wrong_start(_RULE, offsets, read)
        or boundaries.out_of_range(_RULE, offsets, read, size, limit)
        or boundaries.decreasing(_RULE, offsets, read)
    )
    count = math.prod(shape_of(offsets))
    bags = count - 1 if contracts.optional_integer(call, "include_last_offset") else count
    if finding:
        yield finding
    elif size and bags < 1:
        message = (
            f"{offsets.label} has {quantity(count, 'element')} and defines no bag, but {limit}"
        )
        yield Finding(_RULE, "error", offsets.name, message)


def _segments(call: Call, read: Reader) -> Iterator[Finding]:
    offsets, data = required(call, "offsets"), required(call, "data")
    shape, axis = shape_of(data), integer(call, "axis")
    if not -len(shape) <= axis < len(shape):
        return
    limit = f"{data.label} has size {shape[axis]} in dimension {axis % len(shape)}"
    if finding := boundaries.out_of_range(_RULE, offsets, read, shape[axis], limit):
        yield finding


_CHECKS: dict[str, Check] = {
    "embedding_bag": _bags,
    "embedding_bag_forward_only": _bags,
    "embedding_bag_backward": _bags,
    "embedding_bag_per_sample_weights_backward": _bags,
    "segment_reduce": _segments,
    "segment_reduce_backward": _segments,
}
