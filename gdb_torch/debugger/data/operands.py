"""What the tensor commands take: a tensor, a pointer or an array, with NumPy's slices."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import Any, Union

import gdb

from ...errors import Error
from ...tensors import dtypes, slicing
from ...tensors.array import dense
from ...tensors.tensor import Tensor, UnusableTensor, from_array
from ..gdbapi import values
from ..gdbapi.command import Call, Option
from . import names, numbers, sequences, tensors

SHAPE = Option("--shape", "the sizes of raw memory, such as P,3; they may be expressions", "SIZES")
DTYPE = Option("--dtype", "read the bytes as this type", "DTYPE")


@dataclass(frozen=True)
class _Pointer:
    """Numbers, of a length that only the user knows."""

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


def from_call(call: Call, text: str | None = None) -> Tensor:
    text = call.operand if text is None else text
    return resolve(text, call.options.get(SHAPE.flag), call.options.get(DTYPE.flag))


def resolve(text: str, shape: str | None = None, dtype: str | None = None) -> Tensor:
    """A shape and a dtype apply to the memory that the expression names, before any slices."""
    sizes = None
    if shape is not None:
        sizes = [_integer(size) for size in slicing.tuple_items(shape.strip("[]"))]
    kind = None if dtype is None else dtypes.parse(dtype)
    return _tensor(_Resolver(sizes, kind).operand(text.strip()), text)


def unquoted(text: str) -> str:
    """An operand without the quotes around it. Around a plain symbol, single ones are gdb's."""
    text = text.strip()
    if re.fullmatch(r""" "[^"]*" | '[^']*\]' """, text, re.VERBOSE):
        return text[1:-1].strip()
    return text


def _tensor(operand: _Operand, text: str) -> Tensor:
    if isinstance(operand, _Pointer):
        raise _NoLength(text)
    return operand if isinstance(operand, Tensor) else tensors.from_value(operand)


def _integer(text: str) -> int:
    def convert(value: gdb.Value) -> int:
        if values.plain_type(value.type).code not in (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_ENUM):
            raise Error(f"a size or an index must be an integer, and {text} is a {value.type}")
        return int(values.present(value))

    if not text:
        raise Error("a size or an index is missing between two commas")
    return int(text) if re.fullmatch(r"-?[1-9]\d*|0", text) else tensors.evaluate(text, convert)


def _item(text: str) -> Any:
    if text in ("...", "None"):
        return ... if text == "..." else None
    parts = slicing.split(text, ":")
    if text.startswith("[") or slicing.has_comma_operator(text):
        raise Error(f"{text} is a list of indices; an index must be an integer or a slice")
    if len(parts) == 1:
        return _integer(text)
    if re.search(r"[A-Za-z_]\w*::[A-Za-z_]", text):  # C++'s scope, if it has such a name.
        try:
            scoped = re.sub(r"(?<=\w)::(?=[A-Za-z_])", "\0", text)
            return _slice([part.replace("\0", "::") for part in slicing.split(scoped, ":")], text)
        except (gdb.error, names.UnknownName):
            pass
    return _slice(parts, text)


def _slice(parts: list[str], text: str) -> Any:
    if len(parts) > 3:
        raise Error(f"a slice is START:STOP:STEP, unlike {text}")
    bounds = [_integer(part) if part else None for part in parts]
    return slice(*bounds) if len(parts) > 1 else bounds[0]


class _Resolver:
    def __init__(self, shape: list[int] | None = None, dtype: dtypes.DType | None = None) -> None:
        self._shape, self._dtype = shape, dtype

    def operand(self, text: str, is_indexed: bool = False) -> _Operand:
        text = unquoted(text)
        parts = slicing.subscript(text)
        if parts is None:
            if not text or text.count("[") != text.count("]"):
                raise Error(
                    f"the brackets of {text} do not match" if text else "an expression is missing"
                )
            found = tensors.from_expression(text, lambda v: self._whole(v, text, is_indexed))
            return self.reshaped(found)
        base, index = self.operand(parts[0], True), slicing.tuple_items(parts[1])
        if isinstance(base, gdb.Value):
            return self.reshaped(self.classify(_element(base, index, text), is_indexed))
        items = [_item(item) for item in index] or [...]
        if isinstance(base, _Pointer):
            base = self._reshaped_pointer(base, _length(items[0], parts[0]))
        return from_array(slicing.index(base.elements(), items))

    def _whole(self, value: gdb.Value, text: str, is_indexed: bool) -> _Operand:
        """Refusing a kernel's bare pointer leads on to the launcher's tensor of that name."""
        if (literal := values.string_literal(value)) is not None:
            return self.operand(literal, is_indexed)
        operand = self.classify(value, is_indexed)
        if isinstance(operand, _Pointer) and not is_indexed and self._shape is None:
            raise _NoLength(text)
        return operand

    def classify(self, value: gdb.Value, is_indexed: bool) -> _Operand:
        """A value stays one only if it is a container that is about to be indexed."""
        if value.type.strip_typedefs().code not in values.REFERENCES or not tensors.is_tensor_type(
            value.type
        ):
            value = values.present(value)
        kind = values.plain_type(value.type)
        is_raw = bool(self._shape or self._dtype)
        if _points_to_one(value):
            return tensors.from_value(value)
        if numbers.is_accessor(kind):
            return from_array(numbers.of_accessor(value))
        if kind.code == gdb.TYPE_CODE_INT and is_raw:
            return _Pointer(*numbers.place(values.address(value), kind), None, ())
        has_no_length = kind.code == gdb.TYPE_CODE_ARRAY and not kind.sizeof  # extern __shared__
        if has_no_length and value.address is not None and (dtype := numbers.scalar(kind)):
            place = numbers.place(values.address(value.address), value.type)
            return _Pointer(*place, dtype, numbers.shape_of(kind.target()))
        if kind.code == gdb.TYPE_CODE_PTR:
            target = kind.target()
            is_bytes = (
                values.plain_type(target).code == gdb.TYPE_CODE_VOID
                or values.plain_type(target).name == "char"
            )
            dtype = numbers.scalar(target)
            if (is_raw or is_indexed) if is_bytes else dtype:
                if not int(value):
                    raise UnusableTensor("null pointer")
                row = numbers.shape_of(target) if dtype else ()
                return _Pointer(*numbers.place(values.address(value), target), dtype, row)
        items = sequences.items_of(value)
        if items and (dtype := numbers.scalar(items.element)):
            first = items.at(0).address if items.length else None
            address, space, device = numbers.place(
                0 if first is None else values.address(first), items.element
            )
            shape = (items.length, *numbers.shape_of(items.element))
            return from_array(dense(address, space, dtype, shape, device))
        is_number = kind.code in (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_FLT, gdb.TYPE_CODE_BOOL)
        if not is_number and not items and (array := numbers.of_value(value)):
            return from_array(array)
        is_container = items or kind.code in (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_ARRAY)
        if is_indexed and is_container:
            return value
        try:
            return tensors.from_value(value)
        except values.WrongType:
            if is_indexed and kind.code in values.RECORDS:
                return value
            raise

    def reshaped(self, operand: _Operand) -> _Operand:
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
        shape = self._shape or [] if length is None else [length, *pointer.row]
        if (
            pointer.row
            and length is None
            and shape[-len(pointer.row) :] != list(pointer.row)
            and len(shape) == 1
        ):
            shape = [*shape, *pointer.row]
        if math.prod(max(1, size) for size in shape) >> 48:
            raise Error(f"the shape {shape} is larger than any memory")
        return from_array(
            dense(pointer.address, pointer.space, pointer.dtype, shape, pointer.device)
        )


def _points_to_one(value: gdb.Value) -> bool:
    """A TensorImpl* or a PyObject* is a tensor, where a Tensor* may be the first of several."""
    kind = values.plain_type(value.type)
    is_impl = kind.code == gdb.TYPE_CODE_PTR and values.template_name(kind.target()).endswith(
        "TensorImpl"
    )
    return is_impl or tensors.python_object(value) is not None


def _length(first: Any, name: str) -> int:
    """How many elements of a pointer the first index reaches."""
    if isinstance(first, int) and first >= 0:
        return first + 1
    if (
        isinstance(first, slice)
        and first.stop is not None
        and min(first.start or 0, first.stop, first.step or 1) >= 0
    ):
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
    """For a convenience function's argument, which may also be an expression in a string."""
    resolver = _Resolver(None if length is None else [length])
    if (text := values.string_literal(value)) is not None:
        return _tensor(resolver.operand(text), text)
    operand = resolver.reshaped(resolver.classify(value, False))
    if isinstance(operand, _Pointer):  # As the debugger makes of a C array too.
        raise Error('that is a pointer: add its length, or quote it, as in "array" or "p[:N]"')
    return _tensor(operand, "")
