"""Finds the fields of a rasterizer's byte buffers."""

from __future__ import annotations

import math
from dataclasses import replace

from ..tensors import dtypes
from ..tensors.array import Array, contiguous_strides
from .scene import WRITTEN_BY, Input, Scene

_ALIGNMENT = 128


def decode(scene: Scene, buffer: str, whole: Array) -> dict[str, Input]:
    """Each field starts on the next 128-byte boundary, and 128 spare bytes follow the last.

    A field after "scratch", whose size is CUB's secret, is therefore placed from the end.
    """
    fields = {}
    offset: int | None = 0
    base = whole.address + -whole.address % _ALIGNMENT
    for description in scene.profile.buffers[buffer]:
        if description == "scratch":
            offset = None
            continue
        role, dtype_name, product = description.split()
        factors = [int(f) if f.isdigit() else scene.numbers.get(f) for f in product.split("*")]
        if None in factors:
            break
        dtype = dtypes.named(dtype_name)
        size = dtype.size * math.prod(int(factor or 0) for factor in factors)
        offset = (
            whole.numel - _ALIGNMENT - size if offset is None else offset + -offset % _ALIGNMENT
        )
        if offset < 0 or base + offset + size > whole.address + whole.numel:
            break  # Not allocated yet, or laid out otherwise.
        shape = scene.shape(role) if role in WRITTEN_BY else None
        if shape:
            place = replace(whole, address=base + offset, dtype=dtype, shape=shape)
            fields[role] = Input(role, replace(place, strides=contiguous_strides(shape)))
        offset += size
    return fields
