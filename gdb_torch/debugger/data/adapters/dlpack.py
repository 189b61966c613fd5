"""DLPack's tensors, and the classes of tvm-ffi and nanobind that are built on them."""

from __future__ import annotations

import struct
from dataclasses import replace

import gdb

from ....errors import Unavailable
from ....tensors import dtypes
from ....tensors.array import DEVICE, HOST, Array, contiguous_strides
from ....tensors.tensor import Tensor, UndefinedTensor, from_array
from ...gdbapi import values
from ...inferior import cuda, memory
from .. import numbers
from .adapter import (
    MOST_DIMENSIONS,
    Adapter,
    behind_pointer,
    check_sizes,
    corrupt,
    field_names,
    integers,
)

# The data, the device's type and number, the dimensions, the dtype's code, bits and lanes, the
# sizes, the strides and the offset in bytes. The standard fixes this layout.
_LAYOUT = struct.Struct("<QiiiBBHQQQ")
_FIELDS = {"data", "ndim", "dtype", "shape", "strides", "byte_offset"}
_CPU, _CUDA, _PINNED, _MANAGED, _LAST_DEVICE = 1, 2, 3, 13, 63
_DTYPES = {
    0: "int{}",
    1: "uint{}",
    2: "float{}",
    4: "bfloat{}",
    5: "complex{}",
    6: "bool",
    10: "float{}_e4m3fn",
    11: "float{}_e4m3fnuz",
    12: "float{}_e5m2",
    13: "float{}_e5m2fnuz",
    14: "float{}_e8m0fnu",
}
_PACKED_FLOAT4 = (17, 4, 2)  # Its code, bits and lanes.


def _decode(raw: bytes) -> Tensor:
    data, device, index, ndim, code, bits, lanes, sizes, steps, offset = _LAYOUT.unpack(raw)
    if not (0 <= ndim <= MOST_DIMENSIONS and 0 < device <= _LAST_DEVICE and bits and lanes):
        raise corrupt(f"it has {ndim:,} dimensions of {bits} bits, on a device of type {device}")
    shape = _words(sizes, ndim)
    strides = _words(steps, ndim) if steps else contiguous_strides(shape)
    check_sizes(shape, strides)
    dtype = dtypes.named(_DTYPES.get(code, f"dlpack_type_{code}_of_{{}}_bits").format(bits))
    if (code, bits, lanes) == _PACKED_FLOAT4:
        dtype = dtypes.named(dtypes.PACKED_FLOAT4)
    elif lanes > 1:  # Each element is a short vector, which is shown as one more dimension.
        shape, strides = (*shape, lanes), (*(stride * lanes for stride in strides), 1)
    array = Array(data + offset, HOST, dtype, shape, strides)
    if device in (_CUDA, _MANAGED):
        is_on_host = device == _MANAGED and not cuda.can_read()
        array = replace(array, space=HOST if is_on_host else DEVICE, device=f"cuda:{index}")
    tensor = from_array(array)
    if device not in (_CPU, _CUDA, _PINNED, _MANAGED):
        problem = f"it is on a device of DLPack's type {device}, which is neither the CPU nor CUDA"
        return replace(tensor, array=None, problem=problem, device=f"dlpack_{device}:{index}")
    if dtype.kind == "opaque" or (dtype.name == "bool" and bits != 8):
        return replace(tensor, array=None, problem="torch has no such type of element")
    return tensor


def _words(address: int, count: int) -> tuple[int, ...]:
    try:
        return struct.unpack(f"<{count}q", memory.objects.read(address, 8 * count))
    except Unavailable as error:
        raise corrupt(str(error)) from None


def _behind_pointer(kind: gdb.Type) -> gdb.Type:
    kind = values.plain_type(kind)
    return kind.target() if kind.code == gdb.TYPE_CODE_PTR else kind


def _is_dlpack(kind: gdb.Type) -> bool:
    """In C these structs have no names of their own, and libraries declare their own copies."""
    names = field_names(_behind_pointer(kind))
    is_managed = names >= {"dl_tensor", "manager_ctx", "deleter"}
    return is_managed or (names >= _FIELDS and _behind_pointer(kind).sizeof == _LAYOUT.size)


def _read_dlpack(value: gdb.Value) -> Tensor:
    if values.plain_type(value.type).code == gdb.TYPE_CODE_PTR and not int(value):
        raise UndefinedTensor("null pointer")
    value = values.pointee(value)
    if "dl_tensor" in field_names(value.type):
        value = value["dl_tensor"]
    try:
        return _decode(numbers.bytes_of(value))
    except gdb.MemoryError as error:
        raise corrupt(str(error)) from None


def _is_tvm_object(kind: gdb.Type) -> bool:
    tag = values.plain_type(kind).tag or ""
    return tag == "tvm::ffi::Tensor" or tag.startswith("tvm::ffi::Optional<tvm::ffi::Tensor,")


def _read_tvm_object(value: gdb.Value) -> Tensor:
    """It points to a counted object, whose DLTensor follows its header."""
    pointer = values.required(values.required(value, "data_"), "data_")
    if not int(pointer):
        raise UndefinedTensor("undefined tensor")
    header = values.plain_type(pointer.type).target().sizeof
    return _decode(memory.objects.read(values.address(pointer) + header, _LAYOUT.size))


def _read_nanobind(value: gdb.Value) -> Tensor:
    if not int(values.required(value, "m_handle")):
        raise UndefinedTensor("undefined tensor")
    return _read_dlpack(values.required(value, "m_dltensor"))


def _read_nanobind_view(value: gdb.Value) -> Tensor:
    shape, strides = (integers([value[name]]) for name in ("m_shape", "m_strides"))
    return from_array(behind_pointer(value["m_data"], shape, strides))


ADAPTERS = [
    Adapter("DLTensor", _is_dlpack, _read_dlpack),
    Adapter(
        "TensorView",
        values.type_named("tvm::ffi::TensorView"),
        lambda value: _read_dlpack(values.required(value, "tensor_")),
    ),
    Adapter("ffi::Tensor", _is_tvm_object, _read_tvm_object),
    Adapter("ndarray", values.type_named("nanobind::ndarray"), _read_nanobind),
    Adapter("ndarray_view", values.type_named("nanobind::ndarray_view"), _read_nanobind_view),
]
