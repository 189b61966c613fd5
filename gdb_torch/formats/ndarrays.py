"""NumPy's arrays and scalars, as a .npy header or a pickle describes them."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from ..tensors import dtypes
from ..tensors.array import Array, contiguous_strides
from . import pickles
from .pickles import Record
from .source import Damaged, Place, Source, Unreadable, checked_array, checked_sizes

_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}
_TEXT_AND_TIMES = "SUTMm"


def describe(
    source: Source, place: Place, code: str, shape: Any, is_fortran: bool
) -> Array | Unreadable | None:
    """The array whose type NumPy spells `code`, such as ">f4", or None for text and times."""
    if code[1] in _TEXT_AND_TIMES:
        return None
    dtype = _dtype(code)
    if dtype is None:
        return Unreadable(f"torch has no type like NumPy's {code[1:20]}")
    shape = checked_sizes(shape)
    strides = contiguous_strides(shape[::-1])[::-1] if is_fortran else None
    array = checked_array(*place, dtype, shape, strides)
    return _from_big_endian(source, array) if code[0] == ">" else array


def _dtype(code: str) -> dtypes.DType | None:
    if code[1:] == "b1":
        return dtypes.named("bool")
    number = re.fullmatch(r".([fiuc])([0-9]{1,2})", code)
    if number is None:
        return None
    dtype = dtypes.named(f"{_KINDS[number.group(1)]}{8 * int(number.group(2))}")
    return None if dtype.kind == "opaque" else dtype


def _from_big_endian(source: Source, array: Array) -> Array:
    """The same array in a space where the bytes of each number are reversed as they are read."""
    width = array.dtype.size // 2 if array.dtype.kind == "complex" else array.dtype.size

    def read(address: int, size: int) -> bytearray:
        stored = source.reader()(array.space, array.address + address, size)
        swapped = bytearray(size)
        for byte in range(width):
            swapped[byte::width] = stored[width - 1 - byte :: width]
        return swapped

    return replace(array, space=source.add_space(read), address=0)


def rebuild(source: Source, record: Record) -> Any:
    """What NumPy would make of this record of a pickle, or else the record itself."""
    function, given = record.name.rpartition(".")[2], record.arguments or ()
    if function == "_reconstruct" and record.state is not None:
        shape, dtype, is_fortran, content = record.state[-4:]
        if isinstance(content, list):  # Python objects. numpy.save wraps a dict in such an array.
            return content[0] if shape == () else content
        place = pickles.place_of_bytes(source, content)
        return describe(source, place, _code(dtype), shape, is_fortran is True)
    if function == "_frombuffer":  # Pickle protocol 5.
        content, dtype, shape, order = given[:4]
        place = pickles.place_of_bytes(source, content)
        array = describe(source, place, _code(dtype), shape, order == "F")
        if order == "K" and isinstance(array, Array):
            return _permuted(array, given[4])
        return array
    if function == "scalar":
        code = _code(given[0])
        if _dtype(code):
            array = describe(source, pickles.place_of_bytes(source, given[1]), code, (), False)
            assert isinstance(array, Array)
            return array.gather(source.reader(), [0])[0]
    return record


def _code(dtype: Any) -> str:
    """A pickled dtype has its kind and size as an argument, and its byte order in its state."""
    order, kind = dtype.state[1], dtype.arguments[0]
    if order not in ("<", ">", "|", "=") or not (isinstance(kind, str) and kind):
        raise Damaged("a NumPy array has no proper type")
    return f"{order}{kind[:20]}"


def _permuted(array: Array, axes: Any) -> Array:
    if sorted(checked_sizes(axes, "order")) != list(range(len(array.shape))):
        raise Damaged("a NumPy array has no proper order of axes")
    return replace(
        array,
        shape=tuple(array.shape[axis] for axis in axes),
        strides=tuple(array.strides[axis] for axis in axes),
    )
