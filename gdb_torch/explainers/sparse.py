"""A sparse tensor whose indices break the invariants of its layout.

torch does not check them unless it is asked to, so such a tensor usually fails in a later operator.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Iterator

import numpy as np

from ..analysis import arrays, boundaries, contracts, offenders, sparse_forms, symptoms
from ..analysis.contracts import blame, integer_array, quantity, shape_of, tally
from ..analysis.offenders import Values
from ..analysis.sparse_forms import Compressed, Coordinates
from ..failures.calls import Argument, Call
from ..failures.evidence import Evidence
from ..failures.findings import Finding
from ..tensors.array import Reader
from ..tensors.slicing import index

_RULE = "invalid-sparse-tensor"
_ABOUT_ORDER = r"is not satisfied|cannot set is_coalesced"
_COMPLAINTS = (
    rf"{_ABOUT_ORDER}|inconsistent with indices|found negative index|must have same nnz"
    r"|must be equal to (nnz|the number of)|(?<!Dimension )out of (range|(row |column )?bound)"
)
_CHECK_EARLY = (
    "to fail where it is built, call torch.sparse.check_sparse_tensor_invariants.enable()"
)


def explain(evidence: Evidence, read: Reader) -> Iterator[Finding]:
    if symptoms.could_be_out_of_bounds(evidence, _COMPLAINTS):
        yield from contracts.outermost(evidence, read, partial(_check, evidence))


def _check(evidence: Evidence, call: Call, read: Reader) -> Iterator[Finding]:
    if contracts.family(call) == "convert_indices_from_csr_to_coo":
        offsets, indices = (contracts.required(call, f"{n}_indices") for n in ("crow", "col"))
        yield from filter(None, [_bad_offsets(read, offsets, indices)])
    for form in sparse_forms.in_call(call):
        is_argument = "." in form.indices.name
        if isinstance(form, Coordinates):
            finding = _bad_coordinates(read, form)
        else:
            finding = _bad_compressed(read, form)
        finding = finding or _bad_order(evidence, read, form, is_argument)
        if finding:
            yield replace(finding, fix=_CHECK_EARLY) if is_argument else finding


def _bad_coordinates(read: Reader, form: Coordinates) -> Finding | None:
    indices = integer_array(form.indices)
    if len(indices.shape) != 2:
        return None
    dims, count = indices.shape
    if finding := _wrong_count(form, count, shape_of(form.values)[:1]):
        return finding
    if form.shape is None:
        return _out_of_range(read, form.indices, None, "")
    if dims > len(form.shape):
        return None
    sizes = np.array(form.shape[:dims], np.int64)[:, None]
    found = offenders.search(read, lambda at, size: (at < 0) | (at >= size), indices, sizes)
    if found is None:
        return None
    limit = f"{form.label} has size {found.values[1]} in dimension {found.index[0]}"
    return blame(_RULE, form.indices, found, limit + tally(found, "indices", "out of range"))


def _bad_compressed(read: Reader, form: Compressed) -> Finding | None:
    offsets, indices = integer_array(form.offsets), integer_array(form.indices)
    batch = len(offsets.shape) - 1
    if offsets.shape[:-1] != indices.shape[:-1]:
        return None
    if finding := _wrong_count(form, indices.shape[-1], shape_of(form.values)[batch : batch + 1]):
        return finding
    extents = _extents(form, batch)
    if extents is None:
        finding = _bad_offsets(read, form.offsets, form.indices)
        return finding or _out_of_range(read, form.indices, None, "")
    (lines, line_limit), (places, place_limit) = extents
    if offsets.shape[-1] != lines + 1:
        message = (
            f"{form.offsets.label} has {quantity(offsets.shape[-1], 'offset')}, "
            f"but {line_limit}, so it needs {lines + 1}"
        )
        return Finding(_RULE, "error", form.offsets.name, message)
    finding = _bad_offsets(read, form.offsets, form.indices)
    return finding or _out_of_range(read, form.indices, places, place_limit)


def _extents(form: Compressed, batch: int) -> list[tuple[int, str]] | None:
    """The sizes of the compressed dimension and of the other, each with a clause that gives it."""
    block = shape_of(form.values)[batch + 1 : batch + 3] if form.has_blocks else (1, 1)
    sizes = (form.shape or ())[batch : batch + 2]
    if len(sizes) != 2 or len(block) != 2 or 0 in block:
        return None
    extents = []
    for size, side, noun in zip(sizes, block, ("row", "column")):
        clause = f"{form.label} has {quantity(size // side, noun)}"
        extents.append((size // side, f"{clause} of blocks" if form.has_blocks else clause))
    return extents if form.is_by_rows else extents[::-1]


def _wrong_count(
    form: Coordinates | Compressed, count: int, stored: tuple[int, ...]
) -> Finding | None:
    """`stored` holds the number of values, or is empty if their tensor lacks that dimension."""
    if not stored or stored[0] == count:
        return None
    message = (
        f"{form.indices.label} locates {quantity(count, 'element')}, "
        f"but {form.values.label} has {stored[0]}"
    )
    return Finding(_RULE, "error", form.indices.name, message)


def _bad_offsets(read: Reader, offsets: Argument, indices: Argument) -> Finding | None:
    count = integer_array(indices).shape[-1]
    limit = f"{indices.label} has length {count}"
    return (
        boundaries.wrong_start(_RULE, offsets, read)
        or boundaries.out_of_range(_RULE, offsets, read, count, limit)
        or boundaries.decreasing(_RULE, offsets, read)
        or boundaries.wrong_end(_RULE, offsets, read, count, limit)
    )


def _out_of_range(read: Reader, indices: Argument, size: int | None, limit: str) -> Finding | None:
    found = offenders.outside(read, integer_array(indices), 0, size)
    if found is None:
        return None
    reason = limit or "a sparse index cannot be negative"
    return blame(_RULE, indices, found, reason + tally(found, "indices", "out of range"))


def _bad_order(
    evidence: Evidence, read: Reader, form: Coordinates | Compressed, is_argument: bool
) -> Finding | None:
    """Most operators tolerate unsorted indices, so they are a cause only where torch checks."""
    is_checked = symptoms.raised(evidence, _ABOUT_ORDER) or symptoms.is_device_assert(evidence)
    is_cause = is_checked and not is_argument
    if not is_cause and not symptoms.is_bad_access(evidence):
        return None
    finding = _uncoalesced(read, form) if isinstance(form, Coordinates) else _unsorted(read, form)
    return finding if finding is None or is_cause else replace(finding, severity="warning")


def _uncoalesced(read: Reader, form: Coordinates) -> Finding | None:
    indices = integer_array(form.indices)
    if not form.is_coalesced or len(indices.shape) != 2 or not indices.numel:
        return None
    dims = indices.shape[0]

    def is_not_after(*rows: Values) -> Values:
        """It gets the rows of the later columns, and then those of the columns before them."""
        is_bad = np.ones(rows[0].shape, bool)
        for this, before in reversed(list(zip(rows[:dims], rows[dims:]))):
            is_bad = (this < before) | ((this == before) & is_bad)
        return is_bad

    later = [index(indices, [dim, slice(1, None)]) for dim in range(dims)]
    earlier = [index(indices, [dim, slice(0, -1)]) for dim in range(dims)]
    found = offenders.search(read, is_not_after, *later, *earlier)
    if found is None:
        return None
    column, values = found.index[0] + 1, [int(value) for value in found.values]
    message = (
        f"{form.indices.label}[:, {column}] is {values[:dims]} and follows {values[dims:]}, but "
        f"{form.label} is marked as coalesced, so its indices must be sorted and distinct"
    )
    field, count = form.indices.name, found.count
    return Finding(_RULE, "error", field, message, count=count, index=[0, column], value=values[0])


def _unsorted(read: Reader, form: Compressed) -> Finding | None:
    """The offsets have been checked by now, so each is a position in the indices or their end."""
    offsets, indices = integer_array(form.offsets), integer_array(form.indices)
    if offsets.shape[:-1] != indices.shape[:-1]:
        return None
    starts_line = np.zeros((*indices.shape[:-1], indices.shape[-1] + 1), bool)
    for tile in arrays.tiles(offsets):
        starts = arrays.load(index(offsets, tile), read).astype(np.int64)
        np.put_along_axis(starts_line[tile[:-1]], starts, True, axis=-1)
    found = offenders.search(
        read,
        lambda this, before, is_first: (this <= before) & ~is_first,
        index(indices, [..., slice(1, None)]),
        index(indices, [..., slice(0, -1)]),
        starts_line[..., 1:-1],
    )
    if found is None:
        return None
    line = "row" if form.is_by_rows else "column"
    reason = f"it follows {found.values[1]}, and a {line}'s indices must be sorted and distinct"
    return blame(_RULE, form.indices, boundaries.moved(found, 1), reason)
