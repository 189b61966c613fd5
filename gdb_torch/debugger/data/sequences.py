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
    """A container's length, a function that gives the item at an index, and the items' type."""

    length: int
    at: Callable[[int], gdb.Value]
    element: gdb.Type


def _contiguous_items(first: gdb.Value, length: int) -> Items:
    if not 0 <= length < _LONGEST:
        raise Unavailable(f"its length is {length:,}: it is uninitialised or corrupt")
    return Items(
        length, lambda n: (first + n).dereference(), values.plain_type(first.type).target()
    )


def _pointer(address: int, element: gdb.Type) -> gdb.Value:
    return gdb.Value(address).cast(element.pointer())


def items_of(value: gdb.Value) -> Items | None:
    """The items of a container, or None if the value is not one that is known here."""
    name = values.template_name(value.type)
    if name not in (*NAMES, "std::vector"):
        return None
    value = values.present(value)
    if name in VIEWS:
        return _contiguous_items(
            values.required(value, "Data"), int(values.required(value, "Length"))
        )
    if name == "std::vector":
        return _vector_items(value)
    if name == "c10::IListRef":
        payload = values.required(value, "payload_")
        kind = str(values.required(value, "tag_")).rpartition("::")[2].lower()
        return items_of(values.pointee(values.required(payload, kind)))
    if name == "c10::List":
        return boxed_items(values.address(values.required(value, "target_")))
    element = values.plain_type(value.type).template_argument(0)
    assert isinstance(element, gdb.Type)
    first = _pointer(values.address(values.required(value, "BeginX")), element)
    return _contiguous_items(first, int(values.required(value, "Size")))


def _vector_items(vector: gdb.Value) -> Items | None:
    first = values.member(vector, "_M_start", "__begin_")
    end = values.member(vector, "_M_finish", "__end_")
    if first is None or end is None:
        return None
    if values.plain_type(first.type).code != gdb.TYPE_CODE_PTR:  # It is a vector<bool>.
        return None
    return _contiguous_items(first, int(end - first))


def start_of(items: Items) -> int:
    """The address of the first item, or 0 if there is none."""
    first = items.at(0).address if items.length else None
    return 0 if first is None else values.address(first)


def first_member(address: int) -> int:
    """The address of the first member of a reference-counted object, which follows its counts.

    That is the offset at which a TensorImpl has its storage.
    """
    return address + layouts.current().offsets.storage


def boxed_items(owner: int, is_tuple: bool = False) -> Items:
    """The IValues of a ListImpl or a Tuple, whose classes the debug info may not describe."""
    ivalue, start = gdb.lookup_type("c10::IValue"), first_member(owner)
    if is_tuple:  # A few are kept in place, and their count comes first.
        in_place, start = memory.objects.pointer(start), start + 8
        if in_place:
            return _contiguous_items(_pointer(start, ivalue), in_place)
    begin, end = memory.objects.pointer(start), memory.objects.pointer(start + 8)
    return _contiguous_items(_pointer(begin, ivalue), (end - begin) // ivalue.sizeof)
