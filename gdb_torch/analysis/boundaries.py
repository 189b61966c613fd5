"""Checking a list of boundaries, such as the offsets of bags or the row starts of a CSR matrix."""

from __future__ import annotations

from dataclasses import replace

from ..failures.calls import Argument
from ..failures.findings import Finding
from ..tensors.array import Reader
from ..tensors.slicing import index
from . import offenders
from .contracts import blame, integer_array, tally
from .offenders import Offenders


def wrong_start(rule: str, argument: Argument, read: Reader) -> Finding | None:
    """A finding if a list does not start at 0. The lists lie along the last dimension."""
    starts = index(integer_array(argument), [..., slice(0, 1)])
    found = offenders.outside(read, starts, 0, 1)
    return blame(rule, argument, found, "the first offset must be 0") if found else None


def wrong_end(rule: str, argument: Argument, read: Reader, end: int, why: str) -> Finding | None:
    """A finding if a list does not end at `end`. `why` says what has that many elements."""
    array = integer_array(argument)
    found = offenders.outside(read, index(array, [..., slice(-1, None)]), end, end + 1)
    if found is None:
        return None
    found = moved(found, array.shape[-1] - 1)
    return blame(rule, argument, found, f"{why}, so the last offset must be {end}")


def out_of_range(rule: str, argument: Argument, read: Reader, end: int, why: str) -> Finding | None:
    """A finding if a boundary is negative or is beyond `end`."""
    found = offenders.outside(read, integer_array(argument), 0, end + 1)
    if found is None:
        return None
    return blame(rule, argument, found, why + tally(found, "offsets", "out of range"))


def decreasing(rule: str, argument: Argument, read: Reader) -> Finding | None:
    """A finding if a boundary is less than the one before it."""
    array = integer_array(argument)
    later, earlier = index(array, [..., slice(1, None)]), index(array, [..., slice(0, -1)])
    found = offenders.search(read, lambda this, before: this < before, later, earlier)
    if found is None:
        return None
    reason = f"the offset before it is {found.values[1]}, and offsets must not decrease"
    return blame(rule, argument, moved(found, 1), reason)


def moved(found: Offenders, steps: int) -> Offenders:
    """Turn a place in a slice of the last dimension into the place in the whole."""
    return replace(found, index=(*found.index[:-1], found.index[-1] + steps))
