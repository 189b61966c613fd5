"""The first stage of Inria's rasterizer, and of those that descend from it."""

from __future__ import annotations

import numpy as np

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


def _square(scene: Scene, centre: Values, radius: Values) -> Values:
    """The tiles around a centre, as Inria's rasterizer and its forks round them."""
    size, reach = f32(scene.numbers["tile_size"]), radius.astype(f32)
    if scene.profile.model == "diff_gauss":
        reach += f32(0.5)
    return clipped(scene, ((centre - reach) / size, (centre + reach + (size - 1)) / size))


def gaussians(
    scene: Scene, chunk: dict[str, Values], view: Values, projection: Values
) -> Projection:
    numbers, view = scene.numbers, view.T
    sides = np.array([[numbers["width"]], [numbers["height"]]], f32)
    tangents = np.array([[numbers["tan_fovx"]], [numbers["tan_fovy"]]], f32)
    seen, clip = transform(view[:3], chunk["means"]), transform(projection.T, chunk["means"])
    ndc = clip[:3] * (1 / (clip[3] + f32(1e-7)))
    centre = ((ndc[:2] + 1) * sides - 1) / 2
    limits = f32(1.3) * tangents
    slopes = np.fmin(limits, np.fmax(-limits, seen[:2] / seen[2]))
    focals = (sides / (2 * tangents))[:, 0]
    xx, xy, yy = flatten(covariance_of(scene, chunk), view, seen[2], focals, slopes)
    sharp = xx * yy - xy * xy
    blur = f32(numbers["blur"] if scene.profile.model == "mip" else 0.3)
    xx, yy = xx + blur, yy + blur
    determinant, middle = xx * yy - xy * xy, (xx + yy) / 2
    spread = np.sqrt(np.fmax(f32(0.1), middle * middle - determinant))
    extent = np.ceil(3 * np.sqrt(np.fmax(middle + spread, middle - spread)))
    radius = to_int(extent, 0, LARGEST_RADIUS)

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
    conic, dimming = np.array([yy, -xy, xx]) / determinant, _dimming(scene, sharp, determinant)
    rect, more = _square(scene, centre, radius), {}
    if scene.profile.model in ("3dgs_accel", "fastgs") and "opacities" in chunk:
        more["level"] = 2 * np.log(chunk["opacities"][0] * dimming * 255)
    if scene.profile.model == "fastgs":  # It counts the tiles of a smaller ellipse, and no others.
        more["level"] *= f32(numbers["tightness"])
        rect, more["tiles"] = Ellipses(centre, conic, more["level"]).tiles(scene)
        culls.append((DEGENERATE, ~((xx > 0) & (determinant > 0))))
        culls.append((TRANSPARENT, ~(more["level"] >= 0)))
    return finish(
        culls,
        rect,
        centre=centre,
        depth=seen[2],
        conic=conic,
        radius=radius,
        dimming=dimming,
        **more,
    )


def _dimming(scene: Scene, sharp: Values, blurred: Values) -> Values:
    """What makes up for the blur, given the 2D covariance's determinant before and after it."""
    if scene.profile.model == "mip":
        least = f32(1e-6)
        ratio = np.sqrt(sharp / (blurred + least) + least)
        return np.where((sharp <= least) | (blurred <= least), f32(0), ratio)
    if scene.numbers.get("antialiasing"):
        return np.asarray(np.sqrt(np.fmax(f32(2.5e-5), sharp / blurred)))
    return np.ones_like(sharp)


def surfels(scene: Scene, chunk: dict[str, Values], view: Values, clip: Values) -> Projection:
    """2DGS bounds the image of each disc's three-sigma circle."""
    if "transforms" in chunk:
        disc = chunk["transforms"].reshape(3, 3, -1)
    else:
        clip, sides = clip.T, np.array([[scene.numbers["width"]], [scene.numbers["height"]]], f32)
        to_pixels = np.concatenate([sides / 2 * clip[:2] + (sides - 1) / 2 * clip[3], clip[3:]])
        disc = disc_of(scene, chunk, to_pixels)
    centre, extents, is_degenerate = disc_bounds(disc, 3)
    radius = to_int(np.ceil(np.fmax(extents.max(axis=0), f32(3 * 0.707106))), 0, LARGEST_RADIUS)
    depth = transform(view.T[2:3], chunk["means"])[0]
    return finish(
        [(BEHIND, depth <= f32(0.2)), (DEGENERATE, is_degenerate)],
        _square(scene, centre, radius),
        centre=centre,
        depth=depth,
        radius=radius,
        disc=disc.reshape(9, -1),
    )
