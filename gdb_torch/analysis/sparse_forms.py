"""The sparse tensors in a call: those among its arguments, and one that it is to construct."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Iterator

from ..errors import Unavailable
from ..failures.calls import Argument, Call
from . import contracts

_CONSTRUCTOR = re.compile(r"(?:validate_)?sparse_(coo|csr|csc|bsr|bsc|compressed)_tensor\w*")
_LAYOUTS = {2: "csr", 4: "csc", 5: "bsr", 6: "bsc"}  # By the number of the c10::Layout.


@dataclass(frozen=True)
class Coordinates:
    """A tensor in the COO layout."""

    label: str
    shape: tuple[int, ...] | None  # It is None if torch is to infer it from the indices.
    indices: Argument
    values: Argument
    is_coalesced: bool


@dataclass(frozen=True)
class Compressed:
    """A tensor in the CSR, CSC, BSR or BSC layout."""

    label: str
    shape: tuple[int, ...] | None
    offsets: Argument  # Its crow_indices or ccol_indices.
    indices: Argument  # Its col_indices or row_indices.
    values: Argument
    is_by_rows: bool
    has_blocks: bool


def in_call(call: Call) -> Iterator[Coordinates | Compressed]:
    """An `out` argument is left out, because it may be half written."""
    for argument in call.arguments:
        is_sparse = argument.tensor is not None and argument.tensor.kind == "sparse"
        if is_sparse and argument.name != "out" and (form := _from_parts(call, argument)):
            yield form
    if named := _CONSTRUCTOR.fullmatch(contracts.family(call)):
        yield _constructed(call, named.group(1))


def _from_parts(call: Call, whole: Argument) -> Coordinates | Compressed | None:
    def part(*names: str) -> Argument | None:
        found = call.argument(*(f"{whole.name}.{name}" for name in names))
        if found is None:
            return None
        return replace(found, variable=found.variable or _part_name(whole, found))

    shape, values = contracts.shape_of(whole), part("values")
    offsets = part("crow_indices", "ccol_indices")
    indices = part("indices", "col_indices", "row_indices")
    if values is None or indices is None:
        return None
    if offsets is None:
        flag = part("is_coalesced")
        return Coordinates(whole.label, shape, indices, values, bool(flag and flag.value is True))
    is_by_rows = offsets.name.endswith("crow_indices")
    has_blocks = len(contracts.shape_of(values)) > len(shape)
    return Compressed(whole.label, shape, offsets, indices, values, is_by_rows, has_blocks)


def _part_name(whole: Argument, part: Argument) -> str:
    """The user's name for a part, such as "adjacency.indices", if the whole has one."""
    return whole.variable + part.name[len(whole.name) :] if whole.variable else ""


def _constructed(call: Call, layout: str) -> Coordinates | Compressed:
    size, values = call.argument("size"), contracts.required(call, "values")
    shape = contracts.shape_of(size) if size else None
    if layout == "coo":
        is_coalesced = bool(contracts.optional_integer(call, "is_coalesced"))
        indices = contracts.required(call, "indices")
        return Coordinates("the tensor", shape, indices, values, is_coalesced)
    if layout == "compressed":
        layout = _LAYOUTS.get(contracts.integer(call, "layout"), "")
    if not layout:
        raise Unavailable(f"{call.name} was given a layout that is not compressed")
    offsets = contracts.required(call, "crow_indices", "ccol_indices", "compressed_indices")
    indices = contracts.required(call, "col_indices", "row_indices", "plain_indices")
    is_by_rows, has_blocks = layout.endswith("r"), layout.startswith("b")
    return Compressed("the tensor", shape, offsets, indices, values, is_by_rows, has_blocks)
