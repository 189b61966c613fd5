"""From an array descriptor to a NumPy array."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import Unavailable
from ..tensors import dtypes
from ..tensors.array import Array, Reader

_LARGEST_WASTE = 8 << 20


def load(array: Array, read: Reader) -> NDArray[Any]:
    """The array's values. Types that NumPy lacks are widened, exactly, to float32 or complex64."""
    dtype = array.dtype
    if dtype.kind == "opaque":
        raise Unavailable(f"torch defines no numeric values for {dtype.name} elements")
    values = _stored(array, read)
    if dtype.name.startswith("float8"):
        values = np.array(dtypes.float8_values(dtype.name), np.float32)[values]
    elif dtype.name in ("bfloat16", "bcomplex32"):
        values = (values.astype(np.uint32) << 16).view(np.float32)
    if dtype.kind == "complex":
        parts = values.astype(np.promote_types(values.dtype, np.float32), order="C")
        values = parts.view(np.promote_types(parts.dtype, np.complex64))
    values = values[..., 0]
    if array.conjugate:
        values = values.conj()
    return -values if array.negative else values


def _stored(array: Array, read: Reader) -> NDArray[Any]:
    """The stored numbers, with a last axis for each element's one or two components."""
    component = np.dtype("<" + array.dtype.code)
    shape = (*array.shape, array.dtype.size // component.itemsize)
    if not array.numel:
        return np.empty(shape, component)
    if array.span > array.numel * array.dtype.size + _LARGEST_WASTE:
        # A thin slice of something large: halve it along its longest step.
        axis = max((a for a, n in enumerate(array.shape) if n > 1), key=array.strides.__getitem__)
        halves = [_stored(half, read) for half in _halves(array, axis)]
        return np.concatenate(halves, axis)
    raw = array.fetch(read, 0, array.span // array.dtype.size)
    strides = (*(stride * array.dtype.size for stride in array.strides), component.itemsize)
    return np.ndarray(shape, component, raw, strides=strides)


def _halves(array: Array, axis: int) -> list[Array]:
    size = array.shape[axis]
    return [
        replace(
            array,
            address=array.address + start * array.strides[axis] * array.dtype.size,
            shape=(*array.shape[:axis], stop - start, *array.shape[axis + 1 :]),
        )
        for start, stop in ((0, size // 2), (size // 2, size))
    ]
