"""The result of a first stage, and the arithmetic that all the rasterizers' share.

fmin and fmax ignore NaN, as CUDA's do, and a float becomes an int by saturating, with NaN as 0.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..scene import Scene

Values = NDArray[Any]
f32 = np.float32

FATES = (
    "visible",
    "behind the near plane",
    "outside the image",
    "too transparent",
    "degenerate in 2D",
    "counted but given no key",
)
VISIBLE, BEHIND, OUTSIDE, TRANSPARENT, DEGENERATE, UNWRITTEN = range(len(FATES))
LARGEST_RADIUS = 2**31 - 128


@dataclass
class Projection:
    """One row for each Gaussian. Only `fate` and `tiles` mean anything for a culled one."""

    fate: Values
    centre: Values  # In pixels, where pixel (0, 0) has its centre at 0, 0.
    depth: Values
    conic: Values
    radius: Values
    rect: Values  # Tiles: x0, y0, x1, y1, half-open.
    tiles: Values
    dimming: Values  # What antialiasing multiplies the opacity by.
    level: Values  # The conic's value beyond which a tile does not list the Gaussian, or Inf.
    disc: Values  # For a surfel, the 3x3 matrix from its own plane to pixels, row by row.

    @property
    def intersections(self) -> int:
        return int(self.tiles.sum(dtype=np.int64))


def transform(matrix: Values, points: Values) -> Values:
    """Rows of a row-major matrix applied to points, which are stored one coordinate a row."""
    return np.asarray(sum(matrix[:, [axis]] * points[axis] for axis in range(3)) + matrix[:, 3:])


def covariance_of(scene: Scene, chunk: dict[str, Values]) -> list[list[Values]]:
    if "covariances" in chunk:
        xx, xy, xz, yy, yz, zz = chunk["covariances"]
        return [[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]
    axes = axes_of(scene, chunk)
    return [[(axes[i] * axes[j]).sum(axis=0) for j in range(3)] for i in range(3)]


def axes_of(scene: Scene, chunk: dict[str, Values]) -> Values:
    """The columns of R S, one for each scale."""
    quaternion = chunk["rotations"]
    if scene.profile.conventions["normalises_quaternions"]:
        quaternion = quaternion / np.sqrt((quaternion * quaternion).sum(axis=0))
    w, x, y, z = quaternion
    rotation = np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
            [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
            [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
        ]
    )
    scales = chunk["scales"] * f32(scene.numbers["scale_modifier"])
    return np.asarray(rotation[:, : len(scales)] * scales)


def flatten(
    covariance: list[list[Values]], view: Values, depth: Values, focals: Any, slopes: Any
) -> tuple[Values, Values, Values]:
    """The 2D covariance's xx, xy and yy: the 3D one between the gradients of a pixel's position."""
    u, v = (
        f32(focal) / depth * (view[axis, :3, None] - slope * view[2, :3, None])
        for axis, (focal, slope) in enumerate(zip(focals, slopes))
    )
    cov_u, cov_v = (
        np.array([row[0] * w[0] + row[1] * w[1] + row[2] * w[2] for row in covariance])
        for w in (u, v)
    )
    return (u * cov_u).sum(axis=0), (u * cov_v).sum(axis=0), (v * cov_v).sum(axis=0)


def to_int(values: Values, low: float, high: float) -> Values:
    return np.asarray(np.fmin(np.fmax(values, low), high).astype(np.int64))  # NaN gives `low`.


def clipped(scene: Scene, edges: tuple[Values, Values]) -> Values:
    grid = np.array(scene.grid)[:, None]
    return np.concatenate([np.minimum(grid, to_int(edge, 0, 1 << 20)) for edge in edges])


def disc_of(scene: Scene, chunk: dict[str, Values], to_pixels: Values) -> Values:
    """The matrix from each surfel's plane to pixels, given the 3x4 matrix from the world's."""
    axes = axes_of(scene, chunk)
    columns = [to_pixels[:, :3] @ axes[:, side] for side in (0, 1)]
    return np.stack([*columns, transform(to_pixels, chunk["means"])], axis=1)


def disc_bounds(disc: Values, sigmas: float) -> tuple[Values, Values, Values]:
    """The centre and the half-widths of the image of a surfel's circle, and whether it has none.

    That image is a conic section. `disc` has the axes of a 3x3 matrix first.
    """
    weights = np.array([[sigmas * sigmas], [sigmas * sigmas], [-1]], f32)
    scale = (weights * disc[2] * disc[2]).sum(axis=0)
    weights = weights / scale
    centre = (weights * disc[:2] * disc[2]).sum(axis=1)
    squares = centre * centre - (weights * disc[:2] * disc[:2]).sum(axis=1)
    return centre, np.sqrt(np.fmax(f32(1e-4), squares)), scale == 0


def finish(culls: list[tuple[int, Values]], rect: Values, **given: Values) -> Projection:
    """Apply the reasons for culling in order: the first that holds is the Gaussian's fate.

    What is `given` has the Gaussians along its last axis. Only a centre, a depth and a radius are
    needed.
    """
    count = len(given["depth"])
    rest = {
        "tiles": (rect[2] - rect[0]) * (rect[3] - rect[1]),
        "dimming": np.ones(count, f32),
        "level": np.full(count, np.inf, f32),
        **dict.fromkeys(("conic", "disc"), np.empty((0, count), f32)),
        **given,
    }
    culls = [*culls, (OUTSIDE, rest["tiles"] == 0), (UNWRITTEN, rest["radius"] <= 0)]
    fate = np.select([mask for _, mask in culls], [fate for fate, _ in culls], VISIBLE)
    rest["tiles"][(fate != VISIBLE) & (fate != UNWRITTEN)] = 0
    rest["radius"][fate != VISIBLE] = 0
    by_row = {name: values.T for name, values in rest.items()}
    return Projection(fate=fate.astype(np.uint8), rect=rect.T.astype(np.int32), **by_row)
