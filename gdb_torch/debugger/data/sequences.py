"""The items of torch's containers and of std::vector, with no call to their methods."""

from __future__ import annotations

from typing import Callable, NamedTuple

import gdb

from ...errors import Unavailable
from ..gdbapi import values
from ..inferior import layouts, memory

_LONGEST = 1 << 32
VIEWS = ("c10::ArrayRef", "c10::HeaderOnlyArrayRef")
NAMES = (*VIEWS, "c10::SmallVector", "c10::SmallVectorImpl", "c10::List", "c10::IListRef")


class Items(NamedTuple):
    length: int
    at: Callable[[int], gdb.Value]
    element: gdb.Type


def _from(first: gdb.Value, length: int) -> Items:
    if not 0 <= length < _LONGEST:
        raise Unavailable(f"its length is {length:,}: it is uninitialised or corrupt")
    return Items(
        length, lambda n: (first + n).dereference(), values.plain_type(first.type).target()
    )


def _pointer(address: int, element: gdb.Type) -> gdb.Value:
    return gdb.Value(address).cast(element.pointer())


def items_of(value: gdb.Value) -> Items | None:
    name = values.template_name(value.type)
    if name not in (*NAMES, "std::vector"):
        return None
    value = values.present(value)
    if name in VIEWS:
        return _from(values.required(value, "Data"), int(values.required(value, "Length")))
    if name == "std::vector":
        first, end = (
            values.member(value, *n) for n in (("_M_start", "__begin_"), ("_M_finish", "__end_"))
        )
        is_plain = first is not None and values.plain_type(first.type).code == gdb.TYPE_CODE_PTR
        return (
            _from(first, int(end - first))
            if is_plain and first is not None and end is not None
            else None
        )
    if name == "c10::IListRef":
        payload = values.required(value, "payload_")
        kind = str(values.required(value, "tag_")).rpartition("::")[2].lower()
        return items_of(values.pointee(values.required(payload, kind)))
    if name == "c10::List":
        return boxed(values.address(values.required(value, "target_")))
    element = values.plain_type(value.type).template_argument(0)
    assert isinstance(element, gdb.Type)
    first = _pointer(values.address(values.required(value, "BeginX")), element)
    return _from(first, int(values.required(value, "Size")))


def past_counts(address: int) -> int:
    """The first member of a counted object. It is where a TensorImpl has its storage."""
    return address + layouts.current().offsets.storage


def boxed(owner: int, is_tuple: bool = False) -> Items:
    """The IValues of a ListImpl or a Tuple, whose classes the debug info may not describe."""
    ivalue, start = gdb.lookup_type("c10::IValue"), past_counts(owner)
    if is_tuple:  # A few are kept in place, and their count comes first.
        in_place, start = memory.objects.pointer(start), start + 8
        if in_place:
            return _from(_pointer(start, ivalue), in_place)
    begin, end = memory.objects.pointer(start), memory.objects.pointer(start + 8)
    return _from(_pointer(begin, ivalue), (end - begin) // ivalue.sizeof)
