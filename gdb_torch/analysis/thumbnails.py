"""Small pictures of any tensors, for a page."""

from __future__ import annotations

from typing import Any, Sequence

from ..errors import Error
from ..system import log
from ..tensors import slicing
from ..tensors.array import Array, Reader
from . import images, ranges

_SIDE = 192
_MOST = 24
_LONGEST_SHAPE = 4  # A picture whose sides differ by more than this factor is stretched.


def draw_all(arrays: Sequence[Array | None], read: Reader) -> list[dict[str, Any] | None]:
    """For each, its "png" in base 64, its "caption" and whether it "is_stretched".

    One that is too large to read quickly, or cannot be drawn, gets None.
    """
    pictures: list[dict[str, Any] | None] = [None] * len(arrays)
    for position, array in ranges.affordable(arrays)[:_MOST]:
        if array.numel > 1 and array.dtype.kind != "opaque":
            with log.expected(Error):
                pictures[position] = _draw(array, read)
    return pictures


def _draw(array: Array, read: Reader) -> dict[str, Any]:
    """A vector is one row. What is no image shows its last three dimensions, as a sheet."""
    prefix = ""
    if len(array.shape) == 1:
        array = slicing.index(array, [None])
    try:
        layout = images.guess_layout(array.shape)
    except Error:
        first = [0] * (len(array.shape) - 3)
        array, layout, prefix = slicing.index(array, first), "NHW", f"only {first}; "
    if layout == "CHW" and array.dtype.kind != "float" and array.dtype.name != "uint8":
        layout = "NHW"  # Labels and masks have no colours.
    if layout == "HWC" and array.shape[0] > 16 * array.shape[1]:  # Rows of triples, such as SH.
        array, layout, prefix = slicing.index(array, [..., 0]), "HW", "only [..., 0]; "
    height, width = (array.shape[layout.index(axis)] for axis in "HW")
    is_stretched = max(height, width) > _LONGEST_SHAPE * min(height, width)
    pixels, caption = images.draw(array, read, lambda _: None, layout, None, _SIDE, is_stretched)
    return {
        "png": images.as_base64(pixels),
        "caption": prefix + caption,
        "is_stretched": is_stretched,
    }
