"""The rasterizers' first stage in float32, with a GPU's handling of NaN and overflow.

fmin and fmax ignore NaN, as CUDA's do, and a float becomes an int by saturating, with NaN as 0.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, Callable

import numpy as np
from numpy.typing import NDArray

from ..errors import Unavailable
from .roles import NEWEST_GSPLAT
from .scene import Scene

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
_CHUNK = 1 << 15  # Keeps the temporaries in the processor's cache.
_CULL_BY_OPACITY = ("diff_gauss", "gsplat")
_GSPLAT_DEFAULTS = {"blur": 0.3, "near": 0.01, "far": 1e10, "radius_clip": 0, "packed": True}
_NEEDS = {
    "inria": ("width", "height", "tan_fovx", "tan_fovy", "tiles"),
    "diff_gauss": ("width", "height", "tan_fovx", "tan_fovy", "tiles"),
    "2dgs": ("width", "height", "tiles"),
    "gsplat": ("width", "height", "tiles"),
}


class NotModelled(Unavailable):
    """The model cannot say what the first stage will make of this call."""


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

    @property
    def intersections(self) -> int:
        return int(self.tiles.sum(dtype=np.int64))


def project(scene: Scene, shaped: Callable[[str], Values]) -> Projection:
    """Project the Gaussians whose inputs `shaped` gives by role, or raise Unavailable."""
    kind = scene.profile.model
    if kind not in _NEEDS:
        raise Unavailable(f"there is no model of the {scene.profile.name} rasterizer")
    if scene.is_raw and "view" not in scene.inputs:
        raise Unavailable("the file has no camera")
    if not scene.has(*_NEEDS[kind]):
        raise Unavailable("the image's size or the field of view is not in scope")
    if scene.numbers.get("camera_model") or scene.numbers.get("unmodelled"):
        raise Unavailable(
            "only the usual projection, by a pinhole camera with no mask, is modelled"
        )
    if "transforms" in scene.inputs:
        raise Unavailable("precomputed transforms are not modelled")
    if kind == "gsplat":
        _require_known_gsplat(scene)
    if kind in _CULL_BY_OPACITY and (scene.backward or scene.has("rows")):
        raise Unavailable("it depends on the opacities, which are not in scope here")
    means = scene.inputs.get("means")
    if means and means.array and np.prod(means.array.shape[:-2]) > 1:
        raise Unavailable("a batch of scenes is not modelled")
    roles = ["means"]
    roles += ["covariances"] if "covariances" in scene.inputs else ["scales", "rotations"]
    if kind in _CULL_BY_OPACITY and "opacities" in scene.inputs:
        roles.append("opacities")
    rows = {role: shaped(role) for role in roles}
    camera = ("view", "intrinsics" if kind == "gsplat" else "projection")
    matrices = [shaped(role).astype(f32) for role in camera]
    project_chunk = {"gsplat": _gsplat, "2dgs": _surfels}.get(kind, _inria)
    parts = []
    for start in range(0, max(1, len(rows["means"])), _CHUNK):
        chunk = {
            role: v[start : start + _CHUNK].T.astype(f32, order="C") for role, v in rows.items()
        }
        parts.append(project_chunk(scene, chunk, *matrices))
    return Projection(
        *(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Projection))
    )


def _require_known_gsplat(scene: Scene) -> None:
    if scene.release is None:
        raise Unavailable("gsplat's releases differ in it, and this one's version is not known")
    if not (1, 0) <= scene.release <= NEWEST_GSPLAT:
        version = ".".join(map(str, scene.release))
        raise Unavailable(f"there is no model of gsplat {version}, only of 1.0 to 1.5")
    if scene.has("antialiasing_unread"):
        raise Unavailable("whether the call is antialiased cannot be read")


def _transform(matrix: Values, points: Values) -> Values:
    """Rows of a row-major matrix applied to points, which are stored one coordinate a row."""
    return np.asarray(sum(matrix[:, [axis]] * points[axis] for axis in range(3)) + matrix[:, 3:])


def _covariance(scene: Scene, chunk: dict[str, Values]) -> list[list[Values]]:
    if "covariances" in chunk:
        xx, xy, xz, yy, yz, zz = chunk["covariances"]
        return [[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]
    axes = _axes(scene, chunk)
    return [[(axes[i] * axes[j]).sum(axis=0) for j in range(3)] for i in range(3)]


def _axes(scene: Scene, chunk: dict[str, Values]) -> Values:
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


def _flatten(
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


def _to_int(values: Values, low: float, high: float) -> Values:
    return np.asarray(np.fmin(np.fmax(values, low), high).astype(np.int64))  # NaN gives `low`.


def _clipped(scene: Scene, edges: tuple[Values, Values]) -> Values:
    grid = np.array(scene.grid)[:, None]
    return np.concatenate([np.minimum(grid, _to_int(edge, 0, 1 << 20)) for edge in edges])


def _square(scene: Scene, centre: Values, radius: Values) -> Values:
    """The tiles around a centre, as Inria's rasterizer and its forks round them."""
    size, reach = f32(scene.numbers["tile_size"]), radius.astype(f32)
    if scene.profile.model == "diff_gauss":
        reach += f32(0.5)
    return _clipped(scene, ((centre - reach) / size, (centre + reach + (size - 1)) / size))


def _finish(culls: list[tuple[int, Values]], rect: Values, **rest: Values) -> Projection:
    """Apply the reasons for culling in order: the first that holds is the Gaussian's fate."""
    tiles = (rect[2] - rect[0]) * (rect[3] - rect[1])
    culls = [*culls, (OUTSIDE, tiles == 0), (UNWRITTEN, rest["radius"] <= 0)]
    fate = np.select([mask for _, mask in culls], [fate for fate, _ in culls], VISIBLE)
    tiles[(fate != VISIBLE) & (fate != UNWRITTEN)] = 0
    rest["radius"][fate != VISIBLE] = 0
    rest["centre"], rest["conic"] = rest["centre"].T, rest["conic"].T
    return Projection(fate=fate.astype(np.uint8), rect=rect.T.astype(np.int32), tiles=tiles, **rest)


def _inria(scene: Scene, chunk: dict[str, Values], view: Values, projection: Values) -> Projection:
    numbers, view = scene.numbers, view.T
    sides = np.array([[numbers["width"]], [numbers["height"]]], f32)
    tangents = np.array([[numbers["tan_fovx"]], [numbers["tan_fovy"]]], f32)
    seen, clip = _transform(view[:3], chunk["means"]), _transform(projection.T, chunk["means"])
    ndc = clip[:3] * (1 / (clip[3] + f32(1e-7)))
    centre = ((ndc[:2] + 1) * sides - 1) / 2
    limits = f32(1.3) * tangents
    slopes = np.fmin(limits, np.fmax(-limits, seen[:2] / seen[2]))
    focals = (sides / (2 * tangents))[:, 0]
    xx, xy, yy = _flatten(_covariance(scene, chunk), view, seen[2], focals, slopes)
    sharp = xx * yy - xy * xy
    xx, yy = xx + f32(0.3), yy + f32(0.3)
    determinant, middle = xx * yy - xy * xy, (xx + yy) / 2
    spread = np.sqrt(np.fmax(f32(0.1), middle * middle - determinant))
    extent = np.ceil(3 * np.sqrt(np.fmax(middle + spread, middle - spread)))
    radius = _to_int(extent, 0, 2**31 - 128)

    if scene.profile.model == "diff_gauss":
        inside = (np.abs(ndc[2]) < f32(1.01)) & (np.abs(ndc[:2]) < f32(1.2)).all(axis=0)
        thin = (middle - spread <= 0.01) | ((middle + spread) / (middle - spread) > 10000)
        culls = [
            (BEHIND, ~inside & (seen[2] <= 0)),
            (OUTSIDE, ~inside),
            (TRANSPARENT, chunk.get("opacities", np.ones_like(seen))[0] < f32(1e-4)),
            (DEGENERATE, (determinant <= 0) | (xx <= 0) | (yy <= 0) | thin),
        ]
    else:
        culls = [(BEHIND, seen[2] <= f32(0.2)), (DEGENERATE, determinant == 0)]
    if numbers.get("guarded"):
        culls.append((DEGENERATE, ~(np.isfinite(extent) & (extent > 0))))
    dimmed = numbers.get("antialiasing")
    return _finish(
        culls,
        _square(scene, centre, radius),
        centre=centre,
        depth=seen[2],
        conic=np.array([yy, -xy, xx]) / determinant,
        radius=radius,
        dimming=np.sqrt(np.fmax(f32(2.5e-5), sharp / determinant)) if dimmed else np.ones_like(xx),
    )


def _surfels(scene: Scene, chunk: dict[str, Values], view: Values, clip: Values) -> Projection:
    """2DGS bounds the image of each disc's three-sigma circle, which is a conic section."""
    clip, sides = clip.T, np.array([[scene.numbers["width"]], [scene.numbers["height"]]], f32)
    to_pixels = np.concatenate([sides / 2 * clip[:2] + (sides - 1) / 2 * clip[3], clip[3:]])
    axes = _axes(scene, chunk)
    u, v = (to_pixels[:, :3] @ axes[:, side] for side in (0, 1))
    origin = _transform(to_pixels, chunk["means"])
    scale = 9 * (u[2] * u[2] + v[2] * v[2]) - origin[2] * origin[2]

    def form(other: Any) -> Values:
        circle = 9 / scale * (u[:2] * u[other] + v[:2] * v[other])
        return np.asarray(circle - origin[:2] * origin[other] / scale)

    centre = form(2)
    extents = np.sqrt(np.fmax(f32(1e-4), centre * centre - form(slice(2))))
    radius = _to_int(np.ceil(np.fmax(extents.max(axis=0), f32(3 * 0.707106))), 0, 2**31 - 128)
    depth = _transform(view.T[2:3], chunk["means"])[0]
    return _finish(
        [(BEHIND, depth <= f32(0.2)), (DEGENERATE, scale == 0)],
        _square(scene, centre, radius),
        centre=centre,
        depth=depth,
        conic=np.empty((0, len(depth)), f32),
        radius=radius,
        dimming=np.ones_like(depth),
    )


def _gsplat(scene: Scene, chunk: dict[str, Values], view: Values, intrinsics: Values) -> Projection:
    numbers, release = {**_GSPLAT_DEFAULTS, **scene.numbers}, scene.release or NEWEST_GSPLAT
    sides = np.array([[numbers["width"]], [numbers["height"]]], f32)
    focals, principal = intrinsics.diagonal()[:2, None], intrinsics[:2, 2:]
    seen = _transform(view[:3], chunk["means"])
    margin = f32(0.15) * sides / focals
    axis = principal if release >= (1, 2) else sides / 2  # What the slopes are clamped around.
    slopes = np.fmax(-axis / focals - margin, seen[:2] / seen[2])
    slopes = np.fmin((sides - axis) / focals + margin, slopes)
    centre = focals * seen[:2] / seen[2] + principal
    xx, xy, yy = _flatten(_covariance(scene, chunk), view, seen[2], focals[:, 0], slopes)
    sharp = xx * yy - xy * xy
    xx, yy = xx + f32(numbers["blur"]), yy + f32(numbers["blur"])
    determinant = xx * yy - xy * xy
    dimming = np.ones_like(xx)
    if numbers.get("antialiasing"):
        dimming = np.sqrt(np.fmax(f32(0), sharp / determinant))
    opacity = np.full_like(xx, np.inf)
    if release >= (1, 5):  # Each axis has its own radius, which ends where the Gaussian fades.
        if "opacities" in chunk:
            opacity = chunk["opacities"][0] * dimming
        reach = np.fmin(f32(3.33), np.sqrt(2 * np.log(opacity * 255)))
        extents = np.ceil(reach * np.sqrt([xx, yy]))
    else:  # Three sigmas of the longer axis, whatever the opacity.
        middle, least = (xx + yy) / 2, f32(0.1 if numbers["packed"] else 0.01)
        longer = middle + np.sqrt(np.fmax(least, middle * middle - determinant))
        extents = np.ceil(3 * np.sqrt([longer, longer]))
    radii = _to_int(extents, 0, 2**31 - 128)
    size = f32(numbers["tile_size"])
    edges = (np.floor((centre - radii) / size), np.ceil((centre + radii) / size))
    return _finish(
        [
            (BEHIND, seen[2] < f32(numbers["near"])),
            (OUTSIDE, seen[2] > f32(numbers["far"])),
            (DEGENERATE, determinant <= 0),
            (TRANSPARENT, opacity < f32(1 / 255)),
            (
                DEGENERATE,
                (extents <= numbers["radius_clip"]).all(axis=0) | (radii <= 0).any(axis=0),
            ),
            (OUTSIDE, ((centre + extents <= 0) | (centre - extents >= sides)).any(axis=0)),
        ],
        _clipped(scene, edges),
        centre=centre - f32(0.5),
        depth=seen[2],
        conic=np.array([yy, -xy, xx]) / determinant,
        radius=radii.max(axis=0),
        dimming=dimming,
    )
