"""An array as a picture, and a picture as a PNG or as text for a terminal."""

from __future__ import annotations

import base64
import io
import math
from dataclasses import replace
from typing import Any, Callable

import numpy as np
from numpy.typing import NDArray

from ..errors import Error
from ..tensors.array import Array, Reader
from ..tensors.slicing import index
from .arrays import pieces

Pixels = NDArray[np.uint8]  # Rows, columns, RGB.

NAN, INF = (255, 0, 255), (0, 255, 255)
_CHANNELS = (1, 3, 4)
_MOST_IMAGES, _LARGEST_SIDE, _GAP = 16, 2048, 2


def guess_layout(shape: tuple[int, ...]) -> str:
    """Guess what the dimensions are, as letters such as "CHW"."""
    if len(shape) == 2:
        return "HW"
    if len(shape) in (3, 4):
        if shape[-3] in _CHANNELS and not (shape[-3] == 1 and shape[-1] == 3 < shape[-2]):
            return "NCHW"[-len(shape) :]
        if shape[-1] in _CHANNELS:
            return "NHWC"[-len(shape) :]
        if len(shape) == 3:
            return "NHW"
    raise Error(f"the shape {list(shape)} is not an image's; take a slice, or give --shape")


def _as_batch(array: Array, layout: str) -> Array:
    """A view of the array with the dimensions N, H, W and C, in that order."""
    letters = set(layout)
    has_one_each = len(letters) == len(layout) == len(array.shape)
    if not has_one_each or not set("HW") <= letters <= set("NCHW"):
        raise Error(
            f"--layout takes one of N, C, H and W for each of {list(array.shape)}, as in CHW"
        )
    shape, strides = (
        tuple(sizes[layout.index(axis)] if axis in layout else 1 for axis in "NHWC")
        for sizes in (array.shape, array.strides)
    )
    if shape[3] not in _CHANNELS or not array.numel or array.dtype.kind == "complex":
        raise Error(
            f"an image has 1, 3 or 4 real channels and some pixels, unlike {list(array.shape)}"
        )
    return replace(array, shape=shape, strides=strides)


def draw(
    array: Array,
    read: Reader,
    progress: Callable[[str], None],
    layout: str,
    extent: list[float] | None,
    largest_side: int = _LARGEST_SIDE,
    is_stretched: bool = False,
) -> tuple[Pixels, str]:
    """The pixels and a caption. `extent` is the values of black and white, or None to choose them.

    A large image is thinned, but every pixel counts for the range, and for NaN and Inf. If
    it `is_stretched`, each side is thinned by itself, so that a long strip keeps its width.
    """
    layout = layout.upper() or guess_layout(array.shape)
    whole = _as_batch(array, layout)
    batch = index(whole, [slice(_MOST_IMAGES)])
    count, height, width, channels = batch.shape
    across = math.ceil(math.sqrt(count))
    down, along = (math.ceil(across * side / largest_side) for side in (height, width))
    if not is_stretched:
        down = along = max(down, along)
    kept = np.zeros((count, -(-height // down), -(-width // along), channels))
    marks = np.zeros((2, *kept.shape[:3]), bool)
    low, high, bad = math.inf, -math.inf, [0, 0]
    for (n, y, x, c), (values,) in pieces(read, progress, batch):
        values = values.astype(np.float64)
        thin = values[:, -y.start % down :: down, -x.start % along :: along]
        top, left = -(-y.start // down), -(-x.start // along)
        kept[n, top : top + thin.shape[1], left : left + thin.shape[2], c] = thin
        for kind, mask in enumerate((np.isinf(values), np.isnan(values))):
            image, row, column = np.nonzero(mask.any(axis=3))
            row, column = (row + y.start) // down, (column + x.start) // along
            marks[kind, image + n.start, row, column] = True
            bad[kind] += int(np.count_nonzero(mask))
        finite = np.isfinite(values)
        low, high = values.min(where=finite, initial=low), values.max(where=finite, initial=high)
    if extent is None:
        if array.dtype.name == "uint8":
            extent = [0, 255]
        elif (low >= 0 and high <= 1) or low > high:
            extent = [0, 1]
        else:
            extent = [low, high]
    levels = np.nan_to_num((kept[..., :3] - extent[0]) / (extent[1] - extent[0] or 1)).clip(0, 1)
    images = np.repeat((255 * levels).round().astype(np.uint8), 3 if channels == 1 else 1, axis=3)
    images[marks[0]], images[marks[1]] = INF, NAN

    words = [f"{layout} {width}x{height}", f"black is {extent[0]:.4g} and white {extent[1]:.4g}"]
    if whole.shape[0] > 1:
        words.append(f"{count} of {whole.shape[0]:,} images")
    if down == along > 1:
        words.append(f"one pixel in {down} each way")
    elif down != along:
        steps = (("row", down), ("column", along))
        words += [f"one {name} in {step:,}" for name, step in steps if step > 1]
    if channels == 4:
        words.append("alpha is left out")
    infinities, nans = bad
    if nans:
        words.append(f"{nans:,} NaN in magenta")
    if infinities:
        words.append(f"{infinities:,} Inf in cyan")
    return _sheet(images, across), "; ".join(words)


def _sheet(images: Pixels, across: int) -> Pixels:
    count, height, width, _ = images.shape
    down = -(-count // across)
    sheet = np.full(
        (down * (height + _GAP) - _GAP, across * (width + _GAP) - _GAP, 3), 64, np.uint8
    )
    for number, image in enumerate(images):
        top, left = number // across * (height + _GAP), number % across * (width + _GAP)
        sheet[top : top + height, left : left + width] = image
    return sheet


def pillow() -> Any:
    """The PIL package. Raises Error if it is not installed."""
    try:
        import PIL.Image
        import PIL.ImageDraw
    except ImportError:
        raise Error('pictures need Pillow: run "pip install pillow" for the worker') from None
    return PIL


def as_base64(pixels: Pixels) -> str:
    """The picture as a PNG, in base 64."""
    png = io.BytesIO()
    pillow().Image.fromarray(pixels).save(png, "PNG")
    return base64.b64encode(png.getvalue()).decode()


def deliver(pixels: Pixels, png: str = "", screen: list[int] | None = None) -> str:
    """Write the PNG, or return text for a screen of [columns, rows, has 24-bit colour]."""
    image = pillow().Image.fromarray(pixels)
    if not screen:
        image.save(png, "PNG")
        return ""
    columns, rows, is_true_colour = screen
    zoom = min(columns / image.width, 2 * rows / image.height)
    zoom = min(4, math.floor(zoom)) if zoom >= 1 else zoom
    width, height = (max(1, math.floor(side * zoom)) for side in image.size)
    small = np.array(image.resize((width, height), pillow().Image.BOX))
    for colour in (INF, NAN):  # Averaging would hide a lone one.
        y, x = np.nonzero((pixels == colour).all(axis=2))
        small[y * height // image.height, x * width // image.width] = colour

    def code(layer: int, rgb: list[int]) -> str:
        if is_true_colour:
            return f"\033[{layer};2;{rgb[0]};{rgb[1]};{rgb[2]}m"
        return f"\033[{layer};5;{_nearest(rgb)}m"

    lines = []
    for top in range(0, height, 2):  # Each character is two pixels: its upper half, and the rest.
        upper, *lower = small[top : top + 2].tolist()
        behind = [code(48, rgb) for rgb in lower[0]] if lower else [""] * width
        lines.append("".join(f"{code(38, rgb)}{back}\u2580" for rgb, back in zip(upper, behind)))
    return "".join(f"{line}\033[0m\n" for line in lines)


def _nearest(rgb: list[int]) -> int:
    """The nearest of a terminal's 256 colours, which are a ramp of greys and a cube."""
    if max(rgb) - min(rgb) < 12 and 4 < rgb[1] < 244:
        return 232 + min(23, max(0, round((rgb[1] - 8) / 10)))
    red, green, blue = (0 if value < 48 else max(1, round((value - 55) / 40)) for value in rgb)
    return 16 + 36 * red + 6 * green + blue
