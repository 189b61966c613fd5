"""Which tiles an ellipse touches, for the rasterizers that list a Gaussian only in those."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..scene import Scene
from .projection import Values, clipped, f32, to_int


@dataclass
class Ellipses:
    """The points where each conic's value is at most its level. A column is one Gaussian."""

    centre: Values
    conic: Values
    level: Values

    def _half_widths(self) -> Values:
        xx, xy, yy = self.conic
        return np.asarray(np.sqrt(self.level / (xx * yy - xy * xy) * np.array([yy, xx])))

    def ends(self, top: Values | float, bottom: Values | float) -> tuple[Values, Values]:
        """The least and the greatest x between two heights. They are NaN if it is not there."""
        (xx, xy, yy), (x, y), (wide, high) = self.conic, self.centre, self._half_widths()
        top, bottom = np.maximum(top - y, -high), np.minimum(bottom - y, high)
        ends = []
        for side in (-1, 1):
            nearest = np.clip(-side * xy * wide / yy, top, bottom)  # To the ellipse's own end.
            root = np.sqrt(np.maximum(0, self.level * xx - (xx * yy - xy * xy) * nearest**2))
            ends.append(np.where(top <= bottom, x + (side * root - xy * nearest) / xx, np.nan))
        return ends[0], ends[1]

    def touch(self, left: float, top: float, side: float) -> Values:
        """Which of them touch this square."""
        least, greatest = self.ends(top, top + side)
        return np.asarray((least <= left + side) & (greatest >= left))

    def tiles(self, scene: Scene) -> tuple[Values, Values]:
        """The rectangle of tiles around each, and how many of those it touches."""
        size, reach = f32(scene.numbers["tile_size"]), self._half_widths()
        rect = clipped(scene, ((self.centre - reach) / size, (self.centre + reach) / size + 1))
        counts, rows = np.zeros(len(self.level), np.int64), rect[1].copy()
        unfinished = np.flatnonzero((rect[2] > rect[0]) & (rect[3] > rows))
        while unfinished.size:
            some = Ellipses(*(each[..., unfinished] for each in vars(self).values()))
            top = rows[unfinished].astype(f32) * size
            least, greatest = some.ends(top, top + size)
            counts[unfinished] += to_int(greatest / size + 1, 0, scene.grid[0])
            counts[unfinished] -= to_int(least / size, 0, scene.grid[0])
            rows[unfinished] += 1
            unfinished = unfinished[rows[unfinished] < rect[3, unfinished]]
        return rect, counts
