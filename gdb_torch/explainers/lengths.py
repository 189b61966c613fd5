"""Lengths and counts that are negative, or that do not fit what they measure."""

from __future__ import annotations

import math
from typing import Iterator

import numpy as np

from ..analysis import contracts, offenders, symptoms
from ..analysis.contracts import Check, integer, integers, quantity, required, shape_of
from ..failures.calls import Argument, Call
from ..failures.evidence import Evidence
from ..failures.findings import Finding
from ..tensors.array import Reader

_RULE = "invalid-length"
_COMPLAINTS = (
    r"[Rr]epeats (can not be |must be non-)negative|does not match required size"
    r"|Invalid input! In `repeat_interleave`|lengths contains negative|lengths along axis to sum"
    r"|_lengths to have value at|to have size at least \d+ at dimension 1.*'targets'"
    r"|number of ones in mask"
)


def explain(evidence: Evidence, read: Reader) -> Iterator[Finding]:
    if symptoms.could_be_out_of_bounds(evidence, _COMPLAINTS):
        yield from contracts.outermost(evidence, read, contracts.by_family(_CHECKS))


def _negative(read: Reader, argument: Argument, noun: str) -> Finding | None:
    found = offenders.outside(read, integers(argument), 0, None)
    if found is None:
        return None
    reason = f"a {noun} cannot be negative" + contracts.tally(found, f"{noun}s", "negative")
    return contracts.blame(_RULE, argument, found, reason)


def _too_long(read: Reader, argument: Argument, most: int, limit: str) -> Finding | None:
    found = offenders.search(read, lambda values: values > most, integers(argument))
    if found is None:
        return None
    reason = limit + contracts.tally(found, "lengths", "too long")
    return contracts.blame(_RULE, argument, found, reason)


def _repeats(call: Call, read: Reader) -> Iterator[Finding]:
    repeats = required(call, "repeats")
    if finding := _negative(read, repeats, "count"):
        yield finding
        return
    promised = contracts.optional_integer(call, "output_size")
    array = contracts.integer_array(repeats)
    # One count for all is expanded to the input's size, and is checked in the inner call.
    is_expanded = array.numel == 1 and call.argument("self") is not None
    if promised is None or is_expanded or len(array.shape) != 1:
        return
    total = int(offenders.sums(read, array))
    if total != promised:
        message = f"{repeats.label} adds up to {total}, but output_size is {promised}"
        yield Finding(_RULE, "error", repeats.name, message, value=total)


def _segments(call: Call, read: Reader) -> Iterator[Finding]:
    lengths, data = required(call, "lengths"), required(call, "data")
    if finding := _negative(read, lengths, "length"):
        yield finding
        return
    shape, axis = shape_of(data), integer(call, "axis")
    if not -len(shape) <= axis < len(shape):
        return
    totals = offenders.sums(read, contracts.integer_array(lengths))
    if found := offenders.outside(read, totals, shape[axis], shape[axis] + 1):
        total = int(found.values[0])
        message = (
            f"{contracts.element(lengths, found.index)} adds up to {total}, but {data.label} has "
            f"size {shape[axis]} in dimension {axis % len(shape)}"
        )
        yield Finding(_RULE, "error", lengths.name, message, value=total)


def _sequences(call: Call, read: Reader) -> Iterator[Finding]:
    """Check the two lists of lengths that a CTC loss takes."""
    scores, targets = required(call, "log_probs"), required(call, "targets")
    input_lengths, target_lengths = (
        required(call, "input_lengths"),
        required(call, "target_lengths"),
    )
    findings = [_negative(read, input_lengths, "length"), _negative(read, target_lengths, "length")]
    if shape_of(scores):
        steps = shape_of(scores)[0]
        limit = f"{scores.label} has {quantity(steps, 'time step')}"
        findings.append(_too_long(read, input_lengths, steps, limit))
    if len(shape_of(targets)) == 2:
        width = shape_of(targets)[1]
        limit = f"each row of {targets.label} has {quantity(width, 'label')}"
        findings.append(_too_long(read, target_lengths, width, limit))
    yield from filter(None, findings)


def _masked_scatter(call: Call, read: Reader) -> Iterator[Finding]:
    mask, source = required(call, "mask"), required(call, "source")
    shape, mask_shape = shape_of(required(call, "self")), shape_of(mask)
    if not offenders.can_broadcast(shape, mask_shape):
        return
    places = np.broadcast_to(True, shape)
    found = offenders.search(read, np.logical_and, contracts.numbers(mask), places)
    size = math.prod(shape_of(source))
    if found and found.count > size:
        message = (
            f"{mask.label} selects {quantity(found.count, 'element')}, "
            f"but {source.label} has only {size}"
        )
        yield Finding(_RULE, "error", mask.name, message, count=found.count - size)


_CHECKS: dict[str, Check] = {
    "repeat_interleave": _repeats,
    "segment_reduce": _segments,
    "segment_reduce_backward": _segments,
    "ctc_loss": _sequences,
    "ctc_loss_backward": _sequences,
    "cudnn_ctc_loss": _sequences,
    "masked_scatter": _masked_scatter,
}
