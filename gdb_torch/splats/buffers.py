"""Finds the fields of a rasterizer's byte buffers."""

from __future__ import annotations

import math
from dataclasses import replace

from ..tensors import dtypes
from ..tensors.array import DEVICE, HOST, Array, contiguous_strides
from .roles import WRITTEN_BY
from .scene import Input, Scene

_ALIGNMENT = 128


def _product(scene: Scene, text: str) -> int | None:
    """The value of a text such as 3*width*height, if the call's numbers are known."""
    factors = [int(f) if f.isdigit() else scene.numbers.get(f) for f in text.split("*")]
    return None if None in factors else math.prod(int(f or 0) for f in factors)


def _field(scene: Scene, description: str) -> tuple[str, dtypes.DType, int | None]:
    """A field's name and dtype, and its bytes if the call's numbers are known."""
    role, dtype_name, product = description.split()
    dtype, count = dtypes.named(dtype_name), _product(scene, product)
    return role, dtype, None if count is None else dtype.size * count


def have_expected_sizes(scene: Scene, tensors: dict[str, Array]) -> bool:
    """Whether the byte buffers, by role, are the profile's. One that is still empty may be.

    A fork's added fields leave more spare bytes than padding and a scan's scratch explain.
    """
    geometry, image = tensors.get("geometry_buffer"), tensors.get("image_buffer")
    if geometry and geometry.numel:
        described = [text for text in scene.profile.buffers["geometry_buffer"] if text != "scratch"]
        spare = geometry.numel - sum(_field(scene, text)[2] or 0 for text in described)
        if not 0 <= spare <= 4096 + scene.count // 4:
            return False
    terms = [_product(scene, text) for text in scene.profile.identity.get("image_buffer", [])]
    if image and image.numel and terms and None not in terms:
        spare = image.numel - sum(term or 0 for term in terms)
        described = scene.profile.buffers["image_buffer"]
        scratch = 8192 + image.numel // 64 if "scratch" in described else 0
        return 0 <= spare <= _ALIGNMENT * (1 + len(described)) + scratch
    return True


def decode(scene: Scene, buffer: str, whole: Array) -> dict[str, Input]:
    """Each field starts on the next 128-byte boundary, and 128 spare bytes follow the last.

    A field after "scratch", whose size is CUB's secret, is therefore placed from the end.
    """
    fields = {}
    offset: int | None = 0
    # A place in a file says nothing of the address, which torch's CUDA allocator had aligned.
    base = whole.address + (-whole.address % _ALIGNMENT if whole.space in (HOST, DEVICE) else 0)
    for description in scene.profile.buffers[buffer]:
        if description == "scratch":
            offset = None
            continue
        role, dtype, size = _field(scene, description)
        if size is None:
            break
        if offset is None:
            offset = whole.numel - _ALIGNMENT - size
        else:
            offset += -offset % _ALIGNMENT
        if offset < 0 or base + offset + size > whole.address + whole.numel:
            break  # Not allocated yet, or laid out otherwise.
        shape = scene.shape(role) if role in WRITTEN_BY else None
        if shape:
            place = replace(whole, address=base + offset, dtype=dtype, shape=shape)
            fields[role] = Input(role, replace(place, strides=contiguous_strides(shape)))
        offset += size
    return fields
