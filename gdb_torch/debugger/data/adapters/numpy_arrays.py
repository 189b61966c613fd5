"""pybind11's `array` and `array_t`, which hold one of NumPy's arrays."""

from __future__ import annotations

import struct

import gdb

from ....errors import Unavailable
from ....tensors import dtypes
from ....tensors.array import HOST, Array
from ....tensors.tensor import Tensor, UndefinedTensor, from_array
from ...gdbapi import values
from ...inferior import memory
from .adapter import MOST_DIMENSIONS, Adapter, check_sizes, corrupt

# What follows the Python header. NumPy 1 and 2 agree on these.
_ARRAY = struct.Struct("<Qi4xQQ8xQ")  # The data, the dimensions, sizes, strides and the dtype.
_DTYPE = struct.Struct("<9xcc")  # Its letter, and its byte order.
_NAMES = (
    "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 int64 uint64 "
    "float16 float32 float64 complex64 complex128"
)
DTYPE_NAMES = _NAMES.split()
_BY_LETTER = dict(zip("?bBhHiIlLqQefdFD", DTYPE_NAMES))


def _read(value: gdb.Value) -> Tensor:
    pointer = values.required(value, "m_ptr")
    if not int(pointer):
        raise UndefinedTensor("null pointer")
    return at_address(values.address(pointer), values.plain_type(pointer.type).target().sizeof)


def at_address(address: int, header: int = 16) -> Tensor:
    """The array whose Python object is there. `header` is the size of a bare Python object."""
    read = memory.objects.read
    try:
        fields = read(address + header, _ARRAY.size)
        data, ndim, sizes, steps, described = _ARRAY.unpack(fields)
        if not 0 <= ndim <= MOST_DIMENSIONS:
            raise Unavailable(f"it has {ndim:,} dimensions")
        shape, strides = (struct.unpack(f"<{ndim}q", read(at, 8 * ndim)) for at in (sizes, steps))
        letter, order = (
            each.decode("latin-1") for each in _DTYPE.unpack(read(described + header, _DTYPE.size))
        )
    except Unavailable as error:
        raise corrupt(str(error)) from None
    check_sizes(shape, strides)
    if letter not in _BY_LETTER or order == ">":
        raise Unavailable(f"torch has no dtype for NumPy's {order + letter!r}")
    dtype = dtypes.named(_BY_LETTER[letter])
    if any(stride % dtype.size for size, stride in zip(shape, strides) if size > 1):
        raise Unavailable("its strides are not whole numbers of elements")
    in_elements = tuple(stride // dtype.size for stride in strides)
    return from_array(Array(data, HOST, dtype, shape, in_elements))


ADAPTERS = [Adapter("array", values.type_named("pybind11::array", "pybind11::array_t"), _read)]
