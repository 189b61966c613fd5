"""The first stage of gsplat, whose pixels have their centres at halves."""

from __future__ import annotations

import numpy as np

from ..roles import GSPLAT_MAIN
from ..scene import Scene
from .ellipses import Ellipses
from .projection import (
    BEHIND,
    DEGENERATE,
    LARGEST_RADIUS,
    OUTSIDE,
    TRANSPARENT,
    Projection,
    Values,
    clipped,
    covariance_of,
    disc_bounds,
    disc_of,
    f32,
    finish,
    flatten,
    to_int,
    transform,
)

_DEFAULTS = {"blur": 0.3, "near": 0.01, "far": 1e10, "radius_clip": 0, "packed": True}
_MOST_SIGMAS = f32(3.33)


def gaussians(
    scene: Scene, chunk: dict[str, Values], view: Values, intrinsics: Values
) -> Projection:
    numbers, release = {**_DEFAULTS, **scene.numbers}, scene.release or GSPLAT_MAIN
    sides = np.array([[numbers["width"]], [numbers["height"]]], f32)
    focals, principal = intrinsics.diagonal()[:2, None], intrinsics[:2, 2:]
    seen = transform(view[:3], chunk["means"])
    margin = f32(0.15) * sides / focals
    axis = principal if release >= (1, 2) else sides / 2  # What the slopes are clamped around.
    slopes = np.fmax(-axis / focals - margin, seen[:2] / seen[2])
    slopes = np.fmin((sides - axis) / focals + margin, slopes)
    centre = focals * seen[:2] / seen[2] + principal
    xx, xy, yy = flatten(covariance_of(scene, chunk), view, seen[2], focals[:, 0], slopes)
    sharp = xx * yy - xy * xy
    xx, yy = xx + f32(numbers["blur"]), yy + f32(numbers["blur"])
    determinant = xx * yy - xy * xy
    dimming = np.ones_like(xx)
    if numbers.get("antialiasing"):
        faintest = f32(0.005 if release >= GSPLAT_MAIN else 0)
        dimming = np.sqrt(np.fmax(faintest * faintest, sharp / determinant))
    opacity = np.full_like(xx, np.inf)
    if release >= (1, 5):  # Each axis has its own radius, which ends where the Gaussian fades.
        if "opacities" in chunk:
            opacity = chunk["opacities"][0] * dimming
        reach = np.fmin(_MOST_SIGMAS, np.sqrt(2 * np.log(opacity * 255)))
        extents = np.ceil(reach * np.sqrt([xx, yy]))
    else:  # Three sigmas of the longer axis, whatever the opacity.
        middle, least = (xx + yy) / 2, f32(0.1 if numbers["packed"] else 0.01)
        longer = middle + np.sqrt(np.fmax(least, middle * middle - determinant))
        extents = np.ceil(3 * np.sqrt([longer, longer]))
    rect, radius, outside = _bounds(scene, centre, extents)
    conic, more = np.array([yy, -xy, xx]) / determinant, {}
    if release >= GSPLAT_MAIN:  # It lists a Gaussian only in the tiles that its ellipse touches.
        more["level"] = reach * reach
        rect, more["tiles"] = Ellipses(centre, conic, more["level"]).tiles(scene)
    culls = [(DEGENERATE, determinant <= 0), (TRANSPARENT, opacity < f32(1 / 255))]
    return finish(
        [*_culled_by_depth(scene, seen[2]), *culls, *outside],
        rect,
        centre=centre - f32(0.5),
        depth=seen[2],
        conic=conic,
        radius=radius,
        dimming=dimming,
        **more,
    )


def surfels(scene: Scene, chunk: dict[str, Values], view: Values, intrinsics: Values) -> Projection:
    """Its 2DGS bounds the image of each disc's one-sigma circle, and enlarges that."""
    lens = intrinsics * np.array([[1, 0, 1], [0, 1, 1], [0, 0, 0]], f32)  # It reads no skew.
    lens[2, 2] = 1
    disc = disc_of(scene, chunk, lens @ view[:3])
    centre, extents, is_degenerate = disc_bounds(disc, 1)
    if (scene.release or GSPLAT_MAIN) >= (1, 5):
        extents = np.ceil(_MOST_SIGMAS * extents)
    else:
        extents[:] = np.ceil(3 * extents.max(axis=0))
    rect, radius, outside = _bounds(scene, centre, extents)
    depth = disc[2, 2]
    disc[:2] -= disc[2] / 2
    return finish(
        [*_culled_by_depth(scene, depth), (DEGENERATE, is_degenerate), *outside],
        rect,
        centre=centre - f32(0.5),
        depth=depth,
        radius=radius,
        disc=disc.reshape(9, -1),
    )


def _culled_by_depth(scene: Scene, depth: Values) -> list[tuple[int, Values]]:
    numbers = {**_DEFAULTS, **scene.numbers}
    return [(BEHIND, depth < f32(numbers["near"])), (OUTSIDE, depth > f32(numbers["far"]))]


def _bounds(
    scene: Scene, centre: Values, extents: Values
) -> tuple[Values, Values, list[tuple[int, Values]]]:
    """The tiles around each centre, its greater radius, and the culls that follow from those."""
    numbers = {**_DEFAULTS, **scene.numbers}
    sides = np.array([[numbers["width"]], [numbers["height"]]], f32)
    radii, size = to_int(extents, 0, LARGEST_RADIUS), f32(numbers["tile_size"])
    edges = (np.floor((centre - radii) / size), np.ceil((centre + radii) / size))
    is_small = (extents <= numbers["radius_clip"]).all(axis=0) | (radii <= 0).any(axis=0)
    is_outside = ((centre + extents <= 0) | (centre - extents >= sides)).any(axis=0)
    culls = [(DEGENERATE, np.asarray(is_small)), (OUTSIDE, np.asarray(is_outside))]
    return clipped(scene, edges), radii.max(axis=0), culls
