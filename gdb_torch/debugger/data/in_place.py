"""The operands that are read where they lie: a tensor, a pointer or an array, with slices."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import Any, Union

import gdb

from ...cpython import pypaths
from ...errors import Error
from ...system import log
from ...tensors import dtypes, slicing
from ...tensors.array import Array, dense
from ...tensors.tensor import Tensor, UnusableTensor, from_array
from ..gdbapi import values
from . import arguments, names, numbers, sequences, tensors


@dataclass(frozen=True)
class _Pointer:
    """A pointer to numbers. Only the user knows how many there are."""

    address: int
    space: str
    device: str
    dtype: dtypes.DType | None
    row: tuple[int, ...]  # The shape of one element, such as [3] for float3.


_Operand = Union[Tensor, _Pointer, gdb.Value]


class _NoLength(values.WrongType):
    def __init__(self, text: str) -> None:
        Error.__init__(
            self, f"{text} is a pointer, which has no length: write {text}[:N], or give --shape"
        )


def resolve(text: str, shape: str | None = None, dtype: str | None = None) -> Tensor:
    """The tensor that an expression with NumPy's slices stands for.

    `shape` and `dtype` apply to the memory that the expression names, before any slices.
    """
    return _tensor(_resolver(shape, dtype).operand(text.strip()), text)


def reshaped(tensor: Tensor, shape: str | None, dtype: str | None) -> Tensor:
    return _tensor(_resolver(shape, dtype).reshaped(tensor), "")


def _resolver(shape: str | None, dtype: str | None) -> _Resolver:
    sizes = None
    if shape is not None:
        sizes = [_integer(size) for size in slicing.tuple_items(shape.strip("[]"))]
    return _Resolver(sizes, None if dtype is None else dtypes.parse(dtype))


def unquoted(text: str) -> str:
    """An operand without the quotes around it. Around a plain symbol, single ones are gdb's."""
    text = text.strip()
    if re.fullmatch(r""" "[^"]*" | '[^']*\]' """, text, re.VERBOSE):
        return text[1:-1].strip()
    return text


def tensor_or_none(value: gdb.Value) -> Tensor | None:
    """The tensor that a value is. It is None for a pointer to numbers, which has no length."""
    operand = _Resolver().classify(value, is_indexed=False)
    return operand if isinstance(operand, Tensor) else None


def _tensor(operand: _Operand, text: str) -> Tensor:
    if isinstance(operand, _Pointer):
        raise _NoLength(text)
    return operand if isinstance(operand, Tensor) else tensors.from_value(operand)


def _is_python_container(text: str) -> bool:
    """Whether a subscript after the text picks an item of a Python object, and slices nothing."""
    path = pypaths.parse(text)
    parts = slicing.subscript(text) if path else None
    if parts and not _is_python_container(parts[0]):  # A slice of a tensor is a tensor.
        return False
    found = tensors.in_python(text)
    return found is not None and not found.is_tensor and found.number is None


def _integer(text: str) -> int:
    def convert(value: gdb.Value) -> int:
        if values.plain_type(value.type).code not in (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_ENUM):
            raise Error(f"a size or an index must be an integer, and {text} is a {value.type}")
        return int(values.present(value))

    if not text:
        raise Error("a size or an index is missing between two commas")
    return int(text) if re.fullmatch(r"-?[1-9]\d*|0", text) else tensors.evaluate(text, convert)


def _item(text: str) -> Any:
    """One item of an index: an integer, a slice, None or Ellipsis."""
    if text == "...":
        return ...
    if text == "None":
        return None
    parts = slicing.split(text, ":")
    if text.startswith("[") or slicing.has_comma_operator(text):
        raise Error(f"{text} is a list of indices; an index must be an integer or a slice")
    if len(parts) == 1:
        return _integer(text)
    if re.search(r"[A-Za-z_]\w*::[A-Za-z_]", text):
        # `a::b` is a qualified name if C++ has one, and otherwise a slice with a step.
        scoped = re.sub(r"(?<=\w)::(?=[A-Za-z_])", "\0", text)
        scoped_parts = [part.replace("\0", "::") for part in slicing.split(scoped, ":")]
        with log.expected(gdb.error, names.UnknownName):
            return _slice(scoped_parts, text)
    return _slice(parts, text)


def _slice(parts: list[str], text: str) -> Any:
    if len(parts) > 3:
        raise Error(f"a slice is START:STOP:STEP, unlike {text}")
    bounds = [_integer(part) if part else None for part in parts]
    return slice(*bounds) if len(parts) > 1 else bounds[0]


class _Resolver:
    """Turns expressions and values into operands, under the user's --shape and --dtype."""

    def __init__(self, shape: list[int] | None = None, dtype: dtypes.DType | None = None) -> None:
        self._shape, self._dtype = shape, dtype

    def operand(self, text: str, is_indexed: bool = False) -> _Operand:
        """What the text stands for. `is_indexed` says that a subscript follows it."""
        text = unquoted(text)
        argument = arguments.lookup(text)
        if argument:
            return self.reshaped(argument)
        parts = slicing.subscript(text)
        if parts is None or _is_python_container(parts[0]):
            if not text:
                raise Error("an expression is missing")
            if text.count("[") != text.count("]") and not pypaths.parse(text):
                raise Error(f"the brackets of {text} do not match")
            found = tensors.from_expression(text, lambda v: self._whole(v, text, is_indexed))
            return self.reshaped(found)
        base_text, index_text = parts
        base = self.operand(base_text, is_indexed=True)
        index = slicing.tuple_items(index_text)
        if isinstance(base, gdb.Value):
            return self.reshaped(self.classify(_element(base, index, text), is_indexed))
        items = [_item(item) for item in index] or [...]
        if isinstance(base, _Pointer):
            base = self._reshaped_pointer(base, _length(items[0], base_text))
        return from_array(slicing.index(base.elements(), items))

    def _whole(self, value: gdb.Value, text: str, is_indexed: bool) -> _Operand:
        """The operand for the value of an expression that has no subscript of its own.

        A pointer with no length is refused with a WrongType. In a kernel, that makes
        `tensors.evaluate` go on to the launcher's tensor of the same name.
        """
        literal = values.string_literal(value)
        if literal is not None:
            return self.operand(literal, is_indexed)
        operand = self.classify(value, is_indexed)
        if isinstance(operand, _Pointer) and not is_indexed and self._shape is None:
            raise _NoLength(text)
        return operand

    def classify(self, value: gdb.Value, is_indexed: bool) -> _Operand:
        """Make a tensor or a pointer of a value. A container to be indexed stays a gdb value."""
        is_reference = value.type.strip_typedefs().code in values.REFERENCES
        if not (is_reference and tensors.is_tensor_type(value.type)):
            value = values.present(value)
        kind = values.plain_type(value.type)
        if tensors.is_tensor_type(kind) or _points_to_one(value):
            return tensors.from_value(value)
        if numbers.is_accessor(kind):
            return from_array(numbers.array_from_accessor(value))
        pointer = self._as_pointer(value, is_indexed)
        if pointer:
            return pointer
        items = sequences.items_of(value)
        array = None
        if items:
            array = _array_from_items(items)
        elif kind.code not in (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_FLT, gdb.TYPE_CODE_BOOL):
            array = numbers.array_from_value(value)
        if array:
            return from_array(array)
        is_container = items or kind.code in (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_ARRAY)
        if is_indexed and is_container:
            return value
        try:
            return tensors.from_value(value)
        except values.WrongType:
            if is_indexed and kind.code in values.RECORDS:  # It may have an operator[].
                return value
            raise

    def _as_pointer(self, value: gdb.Value, is_indexed: bool) -> _Pointer | None:
        """The value as the address of numbers, or None if it is something else."""
        kind = values.plain_type(value.type)
        is_raw = bool(self._shape or self._dtype)
        if kind.code == gdb.TYPE_CODE_INT and is_raw:
            return _Pointer(*numbers.place(values.address(value), kind), None, ())
        if kind.code == gdb.TYPE_CODE_ARRAY and not kind.sizeof:  # As with extern __shared__.
            dtype = numbers.scalar(kind)
            if value.address is None or dtype is None:
                return None
            place = numbers.place(values.address(value.address), value.type)
            return _Pointer(*place, dtype, numbers.shape_of(kind.target()))
        if kind.code != gdb.TYPE_CODE_PTR:
            return None
        target = kind.target()
        plain_target = values.plain_type(target)
        dtype = numbers.scalar(target)
        if plain_target.code == gdb.TYPE_CODE_VOID or plain_target.name == "char":
            if not (is_raw or is_indexed):  # By itself, it is taken for the address of a tensor.
                return None
        elif dtype is None:
            return None
        if not int(value):
            raise UnusableTensor("null pointer")
        row = numbers.shape_of(target) if dtype else ()
        return _Pointer(*numbers.place(values.address(value), target), dtype, row)

    def reshaped(self, operand: _Operand) -> _Operand:
        """The operand with --shape and --dtype applied."""
        if isinstance(operand, _Pointer):
            if self._shape is None:
                return operand
            if min(self._shape) < 0:
                raise Error(f"a pointer has no length, so its sizes cannot be {self._shape}")
            return self._reshaped_pointer(operand, None)
        if isinstance(operand, Tensor) and (self._shape or self._dtype):
            return from_array(slicing.view(operand.elements(), self._shape, self._dtype))
        return operand

    def _reshaped_pointer(self, pointer: _Pointer, length: int | None) -> Tensor:
        if self._dtype:
            pointer = replace(pointer, dtype=self._dtype, row=())
        if pointer.dtype is None:
            raise Error("that address has no element type; give one with --dtype")
        if length is not None:
            shape = [length, *pointer.row]
        else:
            shape = self._shape or []
            if len(shape) == 1 and shape != list(pointer.row):  # A single size counts the rows.
                shape = [*shape, *pointer.row]
        if math.prod(max(1, size) for size in shape) >> 48:
            raise Error(f"the shape {shape} is larger than any memory")
        return from_array(
            dense(pointer.address, pointer.space, pointer.dtype, shape, pointer.device)
        )


def _array_from_items(items: sequences.Items) -> Array | None:
    """The descriptor of a container's items, if they are numbers."""
    dtype = numbers.scalar(items.element)
    if dtype is None:
        return None
    address, space, device = numbers.place(sequences.start_of(items), items.element)
    shape = (items.length, *numbers.shape_of(items.element))
    return dense(address, space, dtype, shape, device)


def _points_to_one(value: gdb.Value) -> bool:
    """A TensorImpl* or a PyObject* is a tensor, where a Tensor* may be the first of several."""
    kind = values.plain_type(value.type)
    if kind.code == gdb.TYPE_CODE_PTR and values.template_name(kind.target()).endswith(
        "TensorImpl"
    ):
        return True
    return tensors.python_object(value) is not None


def _length(first: Any, name: str) -> int:
    """How many elements of a pointer the first index reaches."""
    if isinstance(first, int) and first >= 0:
        return first + 1
    if isinstance(first, slice) and first.stop is not None:
        counts_from_end = min(first.start or 0, first.stop, first.step or 1) < 0
        if not counts_from_end:
            return int(first.stop)
    raise Error(
        f"{name} is a pointer, which has no end to count from: write {name}[:N], or give --shape"
    )


def _element(container: gdb.Value, index: list[str], text: str) -> gdb.Value:
    items = sequences.items_of(container)
    if items is None and values.plain_type(container.type).code in values.RECORDS:
        return tensors.evaluate(text, lambda value: value)  # Its own operator[].
    position = _item(index[0]) if len(index) == 1 else None
    if not isinstance(position, int):
        raise Error(f"{text} needs one integer first: a {container.type} holds several values")
    if items is None:
        return container[position]
    if not -items.length <= position < items.length:
        raise Error(f"index {position} is out of range for a list of {items.length}")
    return items.at(position % items.length)


def from_value(value: gdb.Value, length: int | None = None) -> Tensor:
    """The tensor for a value that is given to a convenience function."""
    resolver = _Resolver(None if length is None else [length])
    operand = resolver.reshaped(resolver.classify(value, False))
    if isinstance(operand, _Pointer):  # The debugger also passes a C array as a pointer.
        raise Error('that is a pointer: add its length, or quote it, as in "array" or "p[:N]"')
    return _tensor(operand, "")
