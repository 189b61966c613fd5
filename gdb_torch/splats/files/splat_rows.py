"""The .splat format of antimatter15's viewer: 32 bytes for each Gaussian, and no header."""

from __future__ import annotations

import numpy as np

from ...formats import opening
from ...formats.source import Damaged, Source
from ..scene import Scene
from .builder import SceneBuilder, Values
from .registry import SplatFormat

_ROW = np.dtype([("position", "<f4", 3), ("scale", "<f4", 3), ("color", "u1", 4), ("rot", "u1", 4)])
_FEWEST_TO_TELL, _MOST_TRIED = 16, 256


def _rows(source: Source, start: int, stop: int) -> Values:
    return np.frombuffer(source.bytes(start * _ROW.itemsize, (stop - start) * _ROW.itemsize), _ROW)


def _quaternions(rows: Values) -> Values:
    return np.asarray(rows["rot"] / np.float32(128) - 1)


def _recognises(source: Source) -> bool:
    """With no header, it is told by its name, or else by quaternions that have unit length."""
    count, rest = divmod(source.size, _ROW.itemsize)
    if source.path.lower().endswith(".splat"):
        # A few bytes of the first position can be any mark, so only a long one counts.
        return bool(source.size) and not opening.begins_like_another_format(source, at_least=4)
    if rest or count < _FEWEST_TO_TELL:
        return False
    rows = _rows(source, 0, min(count, _MOST_TRIED))
    is_unit = np.abs(np.linalg.norm(_quaternions(rows), axis=1) - 1) < 0.03
    return bool((is_unit & (rows["scale"] > 0).all(axis=1)).mean() > 0.9)


def _read(source: Source) -> Scene:
    count, rest = divmod(source.size, _ROW.itemsize)
    if rest:
        raise Damaged(
            f"it is truncated, or is no .splat file: that has {_ROW.itemsize} bytes for each "
            f"Gaussian, and this has {rest} over"
        )
    builder = SceneBuilder(source, "inria", count, 3, layout=".splat")
    builder.add("means", "position", (3,), lambda *span: _rows(source, *span)["position"])
    builder.add("scales", "scale", (3,), lambda *span: _rows(source, *span)["scale"])
    builder.add("rotations", "rot", (4,), lambda *span: _quaternions(_rows(source, *span)))
    builder.add("opacities", "color", (1,), lambda *span: _rows(source, *span)["color"][:, 3] / 255)
    builder.add("colors", "color", (3,), lambda *span: _rows(source, *span)["color"][:, :3] / 255)
    return builder.scene


FORMAT = SplatFormat(".splat", _recognises, _read, order=200)
