"""The items of Python's built-in containers, read from bytes."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Iterator

from ..errors import Unavailable
from .pyobjects import PyObjects

LIST, TUPLE, DEQUE = "list", "tuple", "collections.deque"
SEQUENCES = (LIST, TUPLE, DEQUE)
SETS = ("set", "frozenset")
MOST_ITEMS = 1 << 18

_SIZE, _LISTS_ITEMS = 16, 24
_DEQUE_BLOCK = 64  # A deque is a chain of blocks, each with so many items between two links.
_FIRST_NODE = 48  # An OrderedDict keeps its order in a chain of nodes.
_LONGEST_KEY, _DEEPEST_KEY = 16, 4


@dataclass(frozen=True)
class PyRef:
    """A Python object in the program. Two are equal if they are the same object."""

    address: int


def length(objects: PyObjects, address: int) -> int:
    """The number of items in a sequence or a dict."""
    count = objects.memory.number("q", address + _SIZE)
    if not 0 <= count < 1 << 40:
        raise Unavailable(f"the Python object at {address:#x} claims to have {count} items")
    return count


def sequence_items(objects: PyObjects, address: int, kind: str, wanted: range) -> list[int]:
    """The addresses of consecutive items of one of the SEQUENCES, as far as it has them."""
    start, stop = wanted.start, min(wanted.stop, length(objects, address))
    if kind == DEQUE:
        return list(_deque_items(objects, address, start, stop))
    if kind == LIST:
        first = objects.memory.pointer(address + _LISTS_ITEMS)
    else:
        first = address + objects.items_offset
    return list(objects.words(first + 8 * start, 8 * (stop - start)))


def _deque_items(objects: PyObjects, address: int, start: int, stop: int) -> Iterator[int]:
    block, unused = struct.unpack("<24xQ8xQ", objects.memory.read(address, 48))
    start, stop = start + unused, stop + unused  # The first block may begin with unused places.
    for first in range(0, min(stop, _DEQUE_BLOCK * MOST_ITEMS), _DEQUE_BLOCK):
        low, high = max(start - first, 0), min(stop - first, _DEQUE_BLOCK)
        yield from objects.words(block + 8 + 8 * low, 8 * (high - low))
        block = objects.memory.pointer(block + 8 + 8 * _DEQUE_BLOCK)


def set_items(objects: PyObjects, address: int) -> list[int]:
    """The addresses of a set's items."""
    mask, table = struct.unpack("<32xQQ", objects.memory.read(address, 48))
    words = list(objects.words(table, 16 * min(mask + 1, MOST_ITEMS)))
    is_deleted = (1 << 64) - 1  # It is the hash that no object has.
    return [key for key, hashed in zip(words[::2], words[1::2]) if key and hashed != is_deleted]


def pairs_in_order(objects: PyObjects, address: int) -> list[tuple[int, int]]:
    """The addresses of a dict's keys and values. An OrderedDict may have moved some."""
    values = dict(objects.pairs(address, MOST_ITEMS))
    if objects.type_name(address) != "OrderedDict":
        return list(values.items())
    ordered = []
    node = objects.memory.pointer(address + _FIRST_NODE)
    for _ in values:
        key, node = struct.unpack("<Q8xQ", objects.memory.read(node, 24))
        if key not in values:
            raise Unavailable(f"the order of the OrderedDict at {address:#x} cannot be read")
        ordered.append((key, values[key]))
    return ordered


def as_key(objects: PyObjects, address: int, depth: int = 0) -> object:
    """A string, a number, None or a tuple of those as its value, and anything else as a PyRef."""
    kind = objects.type_name(address)
    if kind == "NoneType":
        return None
    try:
        if kind == "tuple" and depth < _DEEPEST_KEY:
            items = objects.items(address, _LONGEST_KEY)
            return tuple(as_key(objects, item, depth + 1) for item in items)
        return objects.text(address) if kind == "str" else objects.number(address)
    except Unavailable:
        return PyRef(address)
