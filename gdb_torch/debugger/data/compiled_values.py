"""Describes the values of C++ and CUDA to the evaluator. Each is known by its expression."""

from __future__ import annotations

import gdb

from ...errors import Error, Unavailable
from ...ipc import descriptions
from ...ipc.descriptions import Description
from ...tensors.tensor import UndefinedTensor
from ..gdbapi import values
from ..inferior import memory
from . import in_place, numbers, sequences, tensors
from .stop_values import StopValue, TensorValue

_INTEGERS = (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_ENUM, gdb.TYPE_CODE_CHAR)


class CompiledValue(StopValue):
    def describe(self) -> Description:
        if tensors.is_this_without_debug_info(self.name):
            return TensorValue(self.name, self.handles, in_place.resolve(self.name)).describe()
        return tensors.evaluate(self.name, self._describe)

    def _describe(self, value: gdb.Value) -> Description:
        kind = values.plain_type(value.type)
        if kind.code == gdb.TYPE_CODE_BOOL:
            return Description(descriptions.PLAIN, bool(values.present(value)))
        if kind.code in _INTEGERS:
            return Description(descriptions.PLAIN, int(values.present(value)))
        if kind.code == gdb.TYPE_CODE_FLT or numbers.class_dtype(kind):
            return _number(value)
        if values.template_name(kind) in tensors.OPTIONALS and not tensors.is_tensor_type(kind):
            try:
                return self._describe(tensors.optional_content(values.present(value)))
            except UndefinedTensor:
                return Description(descriptions.PLAIN)
        items = sequences.items_of(value)
        if items and not _are_elements(items, kind):
            return self.lazy(descriptions.CONTAINER, items.length, base="list", has_items=True)
        return self._tensor_or_object(value, kind)

    def _tensor_or_object(self, value: gdb.Value, kind: gdb.Type) -> Description:
        try:
            tensor = in_place.tensor_or_none(value)
        except UndefinedTensor:
            return Description(descriptions.PLAIN)
        except values.WrongType:
            record = values.plain_type(kind.target()) if kind.code == gdb.TYPE_CODE_PTR else kind
            if record.code not in values.RECORDS:
                raise Error(
                    f"{self.name} is a {value.type}, which Python cannot be given"
                ) from None
            stored = [each.name for each in record.fields() if each.name and not each.is_base_class]
            type_name = values.template_name(record) or "struct"
            return self.lazy(
                descriptions.OBJECT, type_name=type_name, stored=stored, members=stored
            )
        if tensor is None:
            return self.lazy(descriptions.POINTER)
        if tensor.address:
            return TensorValue(self.name, self.handles, tensor).describe()
        return self.lazy(descriptions.TENSOR, tensor.to_json())  # A float3 has members too.

    def attribute(self, name: str) -> Description:
        if name == "grad" and self._has_no_member(name):
            return Description(descriptions.PLAIN)
        if self._has_no_member(name):
            return Description(descriptions.MISSING, f"{self.name} has no data member {name}")
        return CompiledValue(f"{self.name}.{name}", self.handles).describe()

    def _has_no_member(self, name: str) -> bool:
        try:
            kind = tensors.evaluate(f"{self.name}.{name}", lambda value: value.type)
        except gdb.error:
            return True
        return kind.code in (gdb.TYPE_CODE_METHOD, gdb.TYPE_CODE_FUNC, gdb.TYPE_CODE_XMETHOD)

    def item(self, key: str | StopValue) -> Description:
        name = f"{self.name}[{key}]"
        items = tensors.evaluate(self.name, sequences.items_of)
        if items is None:  # It is a pointer.
            return TensorValue(name, self.handles, in_place.resolve(name)).describe()
        if not (isinstance(key, str) and key.lstrip("-").isdigit()):
            raise Error(f"an index of {self.name} must be one integer")
        if not -items.length <= int(key) < items.length:
            raise Error(f"index {key} is out of range for {self.name}, of length {items.length}")
        return self._item_at(items, int(key) % items.length)

    def items(self) -> list[Description]:
        items = tensors.evaluate(self.name, sequences.items_of)
        assert items
        if items.length > descriptions.MOST_ITEMS:
            raise Unavailable(descriptions.too_long(self.name, items.length))
        return [self._item_at(items, position) for position in range(items.length)]

    def _item_at(self, items: sequences.Items, position: int) -> Description:
        value = items.at(position)
        name = f"{self.name}[{position}]"
        if value.address is not None and not tensors.is_tensor_type(value.type):
            name = f"(*({value.address.type}) {int(value.address):#x})"  # It needs no operator[].
        return CompiledValue(name, self.handles)._describe(value)


def _are_elements(items: sequences.Items, kind: gdb.Type) -> bool:
    """Numbers make a tensor, as elsewhere. But torch's own lists of integers are sizes."""
    dtype = numbers.scalar(items.element)
    is_torchs = values.template_name(kind) in sequences.NAMES
    return dtype is not None and not (is_torchs and dtype.kind == "int")


def _number(value: gdb.Value) -> Description:
    array = numbers.array_from_value(values.present(value))
    assert array
    number = array.gather(memory.read, [0])[0]
    if isinstance(number, complex):
        return Description(descriptions.BUILT_IN, ["complex", number.real, number.imag])
    return Description(descriptions.PLAIN, number)
