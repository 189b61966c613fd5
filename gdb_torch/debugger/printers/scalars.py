"""Numbers, devices, options, storages and errors."""

from __future__ import annotations

import json
import struct

import gdb

from ...errors import Unavailable
from ...failures import cxx
from ...tensors import dtypes
from ...tensors.array import DEVICE, HOST, dense
from ...tensors.summary import FIRST_VALUES, first_values
from ..data import numbers
from ..gdbapi import values
from ..inferior import layouts, memory
from .kinds import Kind, called, most_elements

_SYMBOLIC_BELOW = -(1 << 62)


def enumerator(value: gdb.Value) -> str:
    fields = values.plain_type(value.type).fields()
    name = next((f.name for f in fields if f.enumval == int(value)), None)
    if name is None:
        raise Unavailable(
            f"{int(value)} is no {values.plain_type(value.type)}: it is uninitialised"
        )
    return name.rpartition("::")[2]


def sym_int(value: gdb.Value) -> str:
    number = int(values.required(value, "data_"))
    return "<symbolic>" if number < _SYMBOLIC_BELOW else str(number)


def _number(value: gdb.Value) -> str:
    array = numbers.of_value(values.present(value))
    assert array
    (number,) = array.gather(memory.read, [0])
    digits = {8: 17, 4: 9}.get(array.dtype.size // (2 if isinstance(number, complex) else 1), 5)
    return f"{number:.{digits}g}"


def _scalar(value: gdb.Value) -> str:
    tag = enumerator(values.required(value, "tag"))[len("HAS_") :]
    if tag.startswith("s"):
        return "<symbolic>"
    held = values.required(values.required(value, "v"), "i" if tag == "b" else tag)
    if tag == "z":
        return _number(held)
    return repr(float(held)) if tag == "d" else str(bool(held) if tag == "b" else int(held))


def _dtype(name: str) -> str:
    return f"torch.{dtypes.named(name).name}"


def _type_meta(value: gdb.Value) -> str:
    number = int(values.required(value, "index_"))
    return _dtype(layouts.current().dtypes.get(number, "undefined"))


def device(value: gdb.Value) -> str:
    name = enumerator(values.required(value, "type_", "type")).lower()
    index = int(values.required(value, "index_", "index"))
    return name if index < 0 else f"{name}:{index}"


def _options(value: gdb.Value) -> str:
    """Those that are set."""
    shows = {
        "dtype": _type_meta,
        "device": device,
        "layout": enumerator,
        "requires_grad": lambda flag: str(bool(flag)),
        "pinned_memory": lambda flag: str(bool(flag)),
        "memory_format": enumerator,
    }
    given = {
        n: values.required(value, f"{n}_") for n in shows if values.required(value, f"has_{n}_")
    }
    return (
        f"TensorOptions({', '.join(f'{name}={shows[name](held)}' for name, held in given.items())})"
    )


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
    try:
        array = dense(data, {0: HOST, 1: DEVICE}[kind], dtypes.named("uint8"), [size])
        return f"{text} {first_values(array, memory.read, most_elements(FIRST_VALUES))}"
    except (Unavailable, KeyError):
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
    message, most = thrown.message or "", most_elements(4096)
    return f"{thrown.classes[0]}({json.dumps(message[:most])}{'...' * (len(message) > most)})"


KINDS = [
    Kind("SymInt", called("c10::SymInt"), sym_int),
    Kind("Scalar", called("c10::Scalar"), _scalar),
    Kind(
        "ScalarType",
        called("c10::ScalarType"),
        lambda value: _dtype(enumerator(values.present(value))),
    ),
    Kind("TypeMeta", called("caffe2::TypeMeta"), _type_meta),
    Kind("Device", called("c10::Device"), device),
    Kind("TensorOptions", called("c10::TensorOptions"), _options),
    Kind("DispatchKeySet", called("c10::DispatchKeySet"), _key_set),
    Kind("Storage", called("c10::Storage"), _storage),
    Kind(
        "number",
        lambda kind: values.template_name(kind) != "std::complex" and bool(numbers.named(kind)),
        _number,
    ),
    Kind("Error", _is_error, _error),
]
