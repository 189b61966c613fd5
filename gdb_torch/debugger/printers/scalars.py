"""Numbers, devices, options, storages and errors."""

from __future__ import annotations

import json
import struct
from typing import Callable

import gdb

from ...errors import Unavailable
from ...failures import cxx
from ...system import log
from ...tensors import dtypes
from ...tensors.array import DEVICE, HOST, dense
from ...tensors.summary import FIRST_VALUES, first_values
from ..data import numbers
from ..gdbapi import values
from ..gdbapi.values import type_named
from ..inferior import layouts, memory
from .kinds import Kind, most_elements

_SYMBOLIC_BELOW = -(1 << 62)


def enumerator(value: gdb.Value) -> str:
    """The unqualified name of an enum's value. Raises Unavailable if the number has no name."""
    kind = values.plain_type(value.type)
    for field in kind.fields():
        if field.name and field.enumval == int(value):
            return field.name.rpartition("::")[2]
    raise Unavailable(f"{int(value)} is no {kind}: it is uninitialised")


def quoted(text: str, most: int) -> str:
    """The first `most` characters in quotes, followed by "..." if there are more."""
    shown = json.dumps(text[:most])
    return f"{shown}..." if len(text) > most else shown


def sym_int(value: gdb.Value) -> str:
    """The number in a c10::SymInt, or "<symbolic>"."""
    number = int(values.required(value, "data_"))
    return "<symbolic>" if number < _SYMBOLIC_BELOW else str(number)


def _number(value: gdb.Value) -> str:
    array = numbers.array_from_value(values.present(value))
    assert array
    (number,) = array.gather(memory.read, [0])
    component_size = array.dtype.size // 2 if isinstance(number, complex) else array.dtype.size
    digits = {8: 17, 4: 9}.get(component_size, 5)
    return f"{number:.{digits}g}"


def _scalar(value: gdb.Value) -> str:
    tag = enumerator(values.required(value, "tag"))[len("HAS_") :]
    if tag.startswith("s"):
        return "<symbolic>"
    held = values.required(values.required(value, "v"), "i" if tag == "b" else tag)
    if tag == "z":
        return _number(held)
    if tag == "d":
        return repr(float(held))
    return str(bool(held)) if tag == "b" else str(int(held))


def _dtype(name: str) -> str:
    return f"torch.{dtypes.named(name).name}"


def _type_meta(value: gdb.Value) -> str:
    number = int(values.required(value, "index_"))
    return _dtype(layouts.current().dtypes.get(number, "undefined"))


def device(value: gdb.Value) -> str:
    """A c10::Device as Python writes it, such as "cuda:0"."""
    name = enumerator(values.required(value, "type_", "type")).lower()
    index = int(values.required(value, "index_", "index"))
    return name if index < 0 else f"{name}:{index}"


def _options(value: gdb.Value) -> str:
    """A TensorOptions, with only the options that are set."""
    shows: dict[str, Callable[[gdb.Value], str]] = {
        "dtype": _type_meta,
        "device": device,
        "layout": enumerator,
        "requires_grad": lambda flag: str(bool(flag)),
        "pinned_memory": lambda flag: str(bool(flag)),
        "memory_format": enumerator,
    }
    given = []
    for name, show in shows.items():
        if values.required(value, f"has_{name}_"):
            held = values.required(value, f"{name}_")
            given.append(f"{name}={show(held)}")
    return f"TensorOptions({', '.join(given)})"


def _key_set(value: gdb.Value) -> str:
    names = layouts.current().key_names(values.address(values.required(value, "repr_")))
    return f"DispatchKeySet({', '.join(names)})"


def _storage(value: gdb.Value) -> str:
    impl, at = values.address(values.required(value, "target_")), layouts.current().offsets
    if not impl:
        return "<no storage>"
    if "c10::StorageImpl" not in memory.objects.classes(memory.objects.type_info(impl)):
        raise Unavailable("it is uninitialised or destroyed")
    # A DataPtr is the data, a deleter with its context, and the device.
    data, kind, index = struct.unpack("<Q16xbb", memory.objects.read(impl + at.data, 26))
    size = memory.objects.number("q", impl + at.nbytes)
    name = {0: "cpu", 1: f"cuda:{index}", 14: "meta"}.get(kind, f"device type {kind}")
    text = f"Storage of {size:,} bytes on {name} at {data:#x}"
    space = {0: HOST, 1: DEVICE}.get(kind)
    if space:
        array = dense(data, space, dtypes.named("uint8"), [size])
        with log.expected(Unavailable):
            return f"{text} {first_values(array, memory.read, most_elements(FIRST_VALUES))}"
    return text


def _is_error(kind: gdb.Type) -> bool:
    tag = values.plain_type(kind).tag or ""
    return tag.startswith("c10::") and tag.endswith("Error")


def _error(value: gdb.Value) -> str | None:
    place = values.present(value).address
    if place is None:
        return None
    address = values.address(place)
    thrown = cxx.read(memory.objects, address, memory.objects.type_info(address))
    message = quoted(thrown.message or "", most_elements(4096))
    return f"{thrown.classes[0]}({message})"


def _scalar_type(value: gdb.Value) -> str:
    return _dtype(enumerator(values.present(value)))


def _is_number(kind: gdb.Type) -> bool:
    """Whether it is a class such as c10::Half. libstdc++ has its own printer for std::complex."""
    return values.template_name(kind) != "std::complex" and numbers.class_dtype(kind) is not None


KINDS = [
    Kind("SymInt", type_named("c10::SymInt"), sym_int),
    Kind("Scalar", type_named("c10::Scalar"), _scalar),
    Kind("ScalarType", type_named("c10::ScalarType"), _scalar_type),
    Kind("TypeMeta", type_named("caffe2::TypeMeta"), _type_meta),
    Kind("Device", type_named("c10::Device"), device),
    Kind("TensorOptions", type_named("c10::TensorOptions"), _options),
    Kind("DispatchKeySet", type_named("c10::DispatchKeySet"), _key_set),
    Kind("Storage", type_named("c10::Storage"), _storage),
    Kind("number", _is_number, _number),
    Kind("Error", _is_error, _error),
]
