"""The rasterizers' first stage in float32, with a GPU's handling of NaN and overflow."""

from __future__ import annotations

from dataclasses import fields
from typing import Callable

import numpy as np

from ...errors import Unavailable
from ..roles import GSPLAT_MAIN
from ..scene import Scene
from . import gsplat, inria
from .ellipses import Ellipses
from .projection import (
    BEHIND,
    DEGENERATE,
    FATES,
    OUTSIDE,
    TRANSPARENT,
    UNWRITTEN,
    VISIBLE,
    Projection,
    Values,
    f32,
)

__all__ = [
    "BEHIND",
    "DEGENERATE",
    "FATES",
    "OUTSIDE",
    "TRANSPARENT",
    "UNWRITTEN",
    "VISIBLE",
    "NotModelled",
    "Projection",
    "is_listed_in",
    "project",
]

_CHUNK = 1 << 15  # Keeps the temporaries in the processor's cache.
_CULL_BY_OPACITY = ("diff_gauss", "fastgs", "gsplat")
_IMAGE = ("width", "height", "tiles")
_OWN_NUMBERS = {"mip": "blur", "fastgs": "tightness"}


class NotModelled(Unavailable):
    """The model cannot say what the first stage will make of this call."""


def project(
    scene: Scene, shaped: Callable[[str], Values], values: Callable[[str], Values], first: int = 0
) -> Projection:
    """Project the Gaussians from number `first`, whose inputs `shaped` gives by role.

    `values` gives all the cameras. Each scene of a batch is seen by its own first camera.
    Raises Unavailable if there is no model of this call.
    """
    kind = scene.profile.model
    _require_model(scene)
    roles = ["means", *_shape_roles(scene)]
    if kind in (*_CULL_BY_OPACITY, "3dgs_accel") and "opacities" in scene.inputs:
        roles.append("opacities")
    rows = {role: shaped(role) for role in roles}
    cameras = [
        _first_cameras(scene, shaped(role), values(role))
        for role in ("view", "intrinsics" if kind == "gsplat" else "projection")
    ]
    family = gsplat if kind == "gsplat" else inria
    project_chunk = family.surfels if scene.has_surfels else family.gaussians
    count, each = len(rows["means"]), max(1, scene.count // scene.scenes)
    starts = sorted({0, *range(0, count, _CHUNK), *range(-first % each, count, each)})
    parts = []
    for start, stop in zip(starts, [*starts[1:], count]):
        chunk = {role: v[start:stop].T.astype(f32, order="C") for role, v in rows.items()}
        own_camera = (matrices[(first + start) // each] for matrices in cameras)
        parts.append(project_chunk(scene, chunk, *own_camera))
    return Projection(
        *(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Projection))
    )


def is_listed_in(scene: Scene, projection: Projection, x: int, y: int) -> Values:
    """Which Gaussians the list of this tile has."""
    x0, y0, x1, y1 = projection.rect.T
    listed = (x0 <= x) & (x < x1) & (y0 <= y) & (y < y1) & (projection.fate == VISIBLE)
    bounded = np.flatnonzero(listed & (projection.level != np.inf))
    if bounded.size:
        centre, conic, level = (
            each[bounded].T for each in (projection.centre, projection.conic, projection.level)
        )
        size = scene.numbers["tile_size"]
        side = size - 1 if scene.profile.model == "3dgs_accel" else size  # To its last pixel.
        shift = 0.5 if scene.profile.model == "gsplat" else 0
        listed[bounded] = Ellipses(centre + shift, conic, level).touch(x * size, y * size, side)
    return np.asarray(listed)


def _shape_roles(scene: Scene) -> list[str]:
    for role in ("covariances", "transforms"):
        if role in scene.inputs:
            return [role]
    return ["scales", "rotations"]


def _first_cameras(scene: Scene, first: Values, every: Values) -> Values:
    """One matrix for each scene of the batch."""
    if scene.scenes == 1:
        return first[None].astype(f32)
    if every.size % (scene.scenes * first.size):
        raise Unavailable("the batch's scenes do not each have their own cameras")
    return every.reshape(scene.scenes, -1, *first.shape)[:, 0].astype(f32)


def _require_model(scene: Scene) -> None:
    kind = scene.profile.model
    if kind is None:
        raise Unavailable(f"there is no model of the {scene.profile.name} rasterizer")
    if scene.is_raw and "view" not in scene.inputs:
        raise Unavailable("the file has no camera")
    tangents = () if kind in ("2dgs", "gsplat") else ("tan_fovx", "tan_fovy")
    if not scene.has(*_IMAGE, *tangents):
        raise Unavailable("the image's size or the field of view is not in scope")
    if scene.numbers.get("camera_model") or scene.numbers.get("unmodelled"):
        raise Unavailable(
            "only the usual projection, by a pinhole camera with no mask, is modelled"
        )
    if "transforms" in scene.inputs and not scene.has_surfels:
        raise Unavailable("precomputed transforms are modelled only for 2DGS")
    if kind == "gsplat":
        _require_known_gsplat(scene)
    lacks_opacities = kind == "fastgs" and "opacities" not in scene.inputs
    if kind in _CULL_BY_OPACITY and (scene.backward or scene.has("rows") or lacks_opacities):
        raise Unavailable("it depends on the opacities, which are not in scope here")
    if kind in _OWN_NUMBERS and not scene.has(_OWN_NUMBERS[kind]):
        raise Unavailable(f"the call's {_OWN_NUMBERS[kind]} is not in scope")


def _require_known_gsplat(scene: Scene) -> None:
    if scene.release is None:
        raise Unavailable("gsplat's releases differ in it, and this one's version is not known")
    if not (1, 0) <= scene.release <= GSPLAT_MAIN:
        version = ".".join(map(str, scene.release))
        raise Unavailable(f"there is no model of gsplat {version}, only of 1.0 to 1.6")
    is_packed_batch = scene.scenes > 1 and scene.numbers.get("packed", True)
    if scene.release == (1, 5) and is_packed_batch and not scene.has_surfels:
        raise Unavailable(
            "in a packed batch, gsplat 1.5 wrongly culls every scene by the first one's "
            "opacities; packed=False avoids that"
        )
    if scene.has("antialiasing_unread"):
        raise Unavailable("whether the call is antialiased cannot be read")
