"""Tensors, wherever they are held. In an editor they open one dimension at a time."""

from __future__ import annotations

import itertools
import json
import struct
from typing import Any, Iterator

import gdb

from ...errors import Unavailable
from ...system import log
from ...tensors import dtypes, slicing
from ...tensors.array import Array
from ...tensors.summary import (
    FIRST_VALUES,
    describe,
    element_text,
    first_values,
    short,
    unavailable_values,
)
from ...tensors.tensor import Tensor, from_array
from ..data import numbers, tensors
from ..gdbapi import output, values
from ..inferior import memory
from .kinds import Kind, View, most_elements

_MOST_CHILDREN = 100
# A part of a tensor is no C++ object, so it travels as JSON in an array with this lower bound.
_PART = 0x7047
_lists = itertools.count()
_being_shown: dict[int, int] = {}  # For each list of parts: the one that it has just given out.


def view(tensor: Tensor, title: str = "") -> View:
    """A tensor in one line, with children for an editor. `title` replaces the word "Tensor"."""
    text = describe(tensor)
    if title:
        text = f"{title} {text.partition(' ')[2]}"
    if tensor.device == "meta":
        return View(text)
    try:
        array = tensor.elements()
        text += f" {first_values(array, memory.read, most_elements(FIRST_VALUES))}"
    except Unavailable as error:
        return View(f"{text} {unavailable_values(error)}")
    if not (array.shape and array.numel and output.has_front_end()):
        return View(text)

    def children() -> Iterator[tuple[str, Any]]:
        # Over MI, older debuggers show any value that has children as "{...}".
        yield "summary", _packed(text)
        yield from _children(array, 0, None)

    return View(text, children)


def _part(array: Array, start: int, owner: tuple[int, int]) -> gdb.Value:
    return _packed([array.to_json(), start, owner])


def _packed(content: Any) -> gdb.Value:
    """Wrap JSON in a gdb value that only the TensorPart printer accepts."""
    raw = json.dumps(content).encode()
    raw += b" " * (-len(raw) % 8)
    return gdb.Value(raw, gdb.lookup_type("long").array(_PART, _PART + len(raw) // 8 - 1))


def _is_part(kind: gdb.Type) -> bool:
    return kind.code == gdb.TYPE_CODE_ARRAY and kind.range()[0] == _PART


def _show_part(value: gdb.Value) -> View:
    words = [int(value[n]) for n in range(_PART, value.type.range()[1] + 1)]
    content = json.loads(struct.pack(f"<{len(words)}q", *words))
    if isinstance(content, str):
        return View(content)
    record, start, owner = content
    array = Array.from_json(record)
    text = f"{list(array.shape)} {first_values(array, memory.read, most_elements(FIRST_VALUES))}"
    return View(text, lambda: _children(array, start, owner))


def _children(array: Array, start: int, owner: list[int] | None) -> Iterator[tuple[str, Any]]:
    """The children of an array, a hundred at most: ranges of rows, rows, or numbers.

    `start` is the index of the array's first row in the whole tensor. `owner` is the list that gave
    out this part, and the part's place in that list.

    To print a value the debugger opens each child before it takes the next, all the way down. That
    would read the whole tensor, so a part that is opened then gives only its first child.
    """
    size, step, own = array.shape[0], 1, next(_lists)
    while size > step * _MOST_CHILDREN:
        step *= _MOST_CHILDREN
    is_flat = step == 1 and len(array.shape) == 1
    elements = array.gather(memory.read, array.offsets([range(size)])) if is_flat else []
    for at in range(0, size, step):
        if at and owner and _being_shown.get(owner[0]) == owner[1]:
            break
        if is_flat:
            yield f"[{start + at}]", _number(elements[at], array)
            continue
        _being_shown[own] = at
        if step == 1:
            yield f"[{start + at}]", _part(slicing.index(array, [at]), 0, (own, at))
        else:
            name = f"[{start + at}:{start + min(at + step, size)}]"
            yield name, _part(array.rows(at, at + step), start + at, (own, at))
    _being_shown.pop(own, None)


def _number(value: complex, array: Array) -> Any:
    if array.dtype.name == dtypes.PACKED_FLOAT4:
        return element_text(value, array.dtype)
    if isinstance(value, float) and array.dtype.size <= 4:
        return gdb.Value(struct.pack("<f", value), gdb.lookup_type("float"))
    return short(value) if isinstance(value, complex) else gdb.Value(value)


def _is_python_object(kind: gdb.Type) -> bool:
    kind = values.plain_type(kind)
    if kind.code == gdb.TYPE_CODE_PTR:
        return values.plain_type(kind.target()).tag == "_object"
    return kind.tag in ("pybind11::handle", "pybind11::object")


def _show_python_object(value: gdb.Value) -> View | None:
    """Show a Python object that is a tensor, and leave any other to the debugger."""
    with log.expected(Unavailable, values.WrongType, gdb.error):
        return view(tensors.from_value(value))
    return None


def _show_tensor(value: gdb.Value) -> View:
    return view(tensors.from_value(value), tensors.adapter_title(value.type))


def _show_accessor(value: gdb.Value) -> View:
    name = values.template_name(value.type).rpartition("::")[2].replace("Generic", "")
    return view(from_array(numbers.array_from_accessor(value)), title=name)


KINDS = [
    Kind("Tensor", tensors.is_tensor_type, _show_tensor),
    Kind("TensorPart", _is_part, _show_part),
    Kind("TensorAccessor", numbers.is_accessor, _show_accessor),
    Kind("PyObject", _is_python_object, _show_python_object),
]
