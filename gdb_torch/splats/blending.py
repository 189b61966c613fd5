"""Which Gaussians a tile holds, and what each gives to a pixel."""

from __future__ import annotations

from typing import Any, Iterable

import numpy as np

from ..analysis.arrays import load_run
from ..errors import Unavailable
from ..system import log
from ..tensors.array import Array
from . import model
from .roles import GSPLAT_MAIN
from .scene import Scene
from .study import Part, Study, Values

_LEAST_ALPHA, _LEAST_TRANSMITTANCE = 1 / 255, 1e-4
_CAP_OF_MAIN = 0.99  # On alpha. gsplat's releases have their profile's, which is higher.
_NEAREST_SURFEL = 0.2  # 2DGS's own rasterizer skips a disc where a ray meets it nearer than this.


def in_tile(study: Study, x: int, y: int) -> tuple[Values, str]:
    """The tile's rows, front to back, and whether the buffers or the model said so."""
    if study.has("ranges", "point_list"):
        begin, end = study.shaped("ranges")[y * study.scene.grid[0] + x]
        indices = study.run("point_list", int(begin), int(end))
        if (indices >= study.scene.count).any():
            raise Unavailable(f"the list of tile {x},{y} is corrupt; splat-inspect says why")
        return indices, "buffers"
    if study.has("tile_offsets", "flatten_ids"):  # The tile is taken from the first image.
        tile, total = y * study.scene.grid[0] + x, study.array("flatten_ids").numel
        edges = [*study.values("tile_offsets").ravel()[tile : tile + 2].tolist(), total, total]
        ids = study.run("flatten_ids", *slice(*edges[:2]).indices(total)[:2])
        if ((ids < 0) | (ids >= study.scene.numbers["rows"])).any():
            raise Unavailable(f"the list of tile {x},{y} is corrupt; splat-inspect says why")
        return ids, "buffers"
    found, keys = [], []
    for part in study.parts():
        projection = part.projection()
        own = np.flatnonzero(model.is_listed_in(study.scene, projection, x, y))
        own = own[part.start + own < study.scene.count // study.scene.scenes]
        found.append(part.start + own)
        # Keys sort by the depth's bits, so any behind the camera come last.
        keys.append(projection.depth[own].view(np.uint32))
    return np.concatenate(found)[np.argsort(np.concatenate(keys), kind="stable")], "model"


def gaussians_of(study: Study, rows: Values) -> Values:
    """The Gaussian of each row. Only gsplat's rows differ from the Gaussians' own indices."""
    return study.owners(rows) if study.scene.has("rows") else rows


def depths(study: Study, rows: Values) -> Values:
    if not study.scene.has("rows"):
        return study.gather(rows, _depths)
    if study.has("row_depths"):
        return study.by_row("row_depths", rows)[:, 0]
    return np.full(len(rows), None)  # Its render stage is not given them.


def _depths(part: Part) -> Values:
    return part.shaped("depths") if part.has("depths") else part.projection().depth


def _footprints(part: Part) -> Values:
    """The opacity, the centre, and the conic or a surfel's matrix, side by side."""
    if part.has("means2D", "conic_opacity"):
        packed = part.shaped("conic_opacity")
        return np.hstack([packed[:, 3:], part.shaped("means2D"), packed[:, :3]])
    if part.has("means2D", "normal_and_opacity", "surfel_transforms"):
        disc = part.shaped("transforms" if part.has("transforms") else "surfel_transforms")
        return np.hstack([part.shaped("normal_and_opacity")[:, 3:], part.shaped("means2D"), disc])
    projection = part.projection()
    opacity = part.shaped("opacities")[:, :1] * projection.dimming[:, None]
    return np.hstack([opacity, projection.centre, projection.conic, projection.disc])


def _alphas(study: Study, rows: Values, x: int, y: int) -> Values:
    """What each of a tile's rows covers of the pixel, before the cap. It is 0 for one skipped."""
    scene, point = study.scene, np.array([x, y], np.float32)
    if scene.profile.model == "mip":
        at = 2 * (y * int(scene.numbers["width"]) + x)
        if study.array("pixel_offsets").shape != scene.shape("pixel_offsets"):
            raise Unavailable(f"{scene.name('pixel_offsets')} has the wrong shape")
        point += study.run("pixel_offsets", at, at + 2)
    if scene.has("rows"):
        roles = ("row_opacities", "means2d", "ray_transforms" if scene.has_surfels else "conics")
        packed, point = np.hstack([study.by_row(role, rows) for role in roles]), point + 0.5
    else:
        packed = study.gather(rows, _footprints)
    (dx, dy), shape = (packed[:, 1:3] - point).T, packed[:, 3:].T
    if scene.has_surfels:
        u, v, w = shape.reshape(3, 3, -1)
        hit = np.cross(point[0] * w - u, point[1] * w - v, axis=0)  # Of the ray, in its plane.
        across, along = hit[:2] / hit[2]
        # A disc that is seen from its edge is still as wide as a small round blur.
        distance = np.fmin(across * across + along * along, 2 * (dx * dx + dy * dy))
        is_skipped = hit[2] == 0
        if scene.profile.model == "2dgs":
            is_skipped |= across * w[0] + along * w[1] + w[2] < _NEAREST_SURFEL
    else:
        distance = shape[0] * dx * dx + shape[2] * dy * dy + 2 * shape[1] * dx * dy
        is_skipped = distance < 0
    return np.where(is_skipped, 0, packed[:, 0] * np.exp(-distance / 2))


def _capped(scene: Scene, alphas: Values) -> Values:
    cap = scene.profile.conventions["max_alpha"]
    if scene.profile.model == "gsplat":
        is_known = scene.release and scene.release <= GSPLAT_MAIN
        if not is_known and not (alphas <= _CAP_OF_MAIN).all():
            raise Unavailable(
                "an alpha here is above 0.99, and this gsplat's cap on it is not known"
            )
        if scene.release == GSPLAT_MAIN:
            cap = _CAP_OF_MAIN
    return np.asarray(np.fmin(cap, alphas))


def pixel(study: Study, x: int, y: int) -> dict[str, Any]:
    """Blend one pixel as the rasterizer does, and return the record of `--pixel`."""
    size = int(study.scene.numbers["tile_size"])
    if study.scene.profile.conventions["max_alpha"] is None:
        raise Unavailable(f"the blending of {study.scene.profile.name} is not modelled; try --tile")
    if study.scene.profile.model == "gsplat" and study.scene.numbers.get("unmodelled"):
        raise Unavailable("only the blending of gsplat's usual mode is modelled; try --tile")
    indices, source = in_tile(study, x // size, y // size)
    alphas = _capped(study.scene, _alphas(study, indices, x, y))
    blends_last = study.scene.profile.conventions.get("blends_last")
    places, weights, transmittance = [], [], 1.0
    for at in np.flatnonzero(alphas >= _LEAST_ALPHA):
        alpha = float(alphas[at])
        if transmittance * (1 if blends_last else 1 - alpha) < _LEAST_TRANSMITTANCE:
            break
        places.append(at)
        weights.append(alpha * transmittance)
        transmittance *= 1 - alpha
    contributors = _contributors(study, indices[places], alphas[places], weights) if places else []
    background, colour = _background(study), None
    if background is not None and all(each["color"] is not None for each in contributors):
        blended = sum((each["weight"] * each["color"] for each in contributors), np.zeros(1))
        colour = blended + transmittance * background
    return {
        "pixel": [x, y],
        "source": source,
        "contributors": contributors,
        "transmittance": transmittance,
        "color": colour,
        "rendered": study.shaped("image")[:, y, x] if study.has("image") else None,
    }


def _background(study: Study) -> Values | None:
    if study.has("backgrounds"):
        return np.asarray(
            study.values("backgrounds").reshape(-1)[: study.array("backgrounds").shape[-1]]
        )
    if study.has("row_colors"):
        return np.zeros(1)
    if study.scene.profile.model == "gsplat" and study.scene.call:  # It has every argument.
        given = study.scene.others.get("backgrounds")
        if isinstance(given, Array):
            return load_run(given, study.read, 0, min(3, given.numel))
        return np.zeros(1)
    return study.shaped("background") if study.has("background") else None


def _contributors(
    study: Study, rows: Values, alphas: Values, weights: list[float]
) -> list[dict[str, Any]]:
    columns = (
        gaussians_of(study, rows).tolist(),
        depths(study, rows),
        alphas.tolist(),
        weights,
        _colours(study, rows),
    )
    return [dict(zip(("id", "depth", "alpha", "weight", "color"), row)) for row in zip(*columns)]


def _colours(study: Study, rows: Values) -> Iterable[Values | None]:
    if study.has("row_colors"):
        return study.by_row("row_colors", rows)
    if study.has("colors"):
        return study.gather(rows, lambda part: part.shaped("colors"))
    position = _camera_position(study)
    if position is None or not (study.has("sh", "means") and study.scene.has("degree")):
        return [None] * len(rows)
    directions = study.gather(rows, lambda part: part.shaped("means")) - position
    return [_from_sh(study, *pair) for pair in zip(rows.tolist(), directions)]


def _camera_position(study: Study) -> Values | None:
    if study.has("position"):
        return study.shaped("position")
    if study.scene.profile.model == "gsplat" and study.has("view"):  # It is given none.
        view = study.shaped("view")
        with log.expected(np.linalg.LinAlgError):
            return np.linalg.solve(view[:3, :3], -view[:3, 3])
    return None


def _from_sh(study: Study, index: int, direction: Values) -> Values | None:
    basis = _harmonics(*direction / np.linalg.norm(direction))
    parts = [study.row(study.array(role), index) for role in ("dc", "sh") if study.has(role)]
    coefficients = np.concatenate(parts).reshape(-1, 3)
    used = (int(study.scene.numbers["degree"]) + 1) ** 2
    if used > min(len(coefficients), len(basis)):
        return None
    return np.asarray(np.maximum(0, basis[:used] @ coefficients[:used] + 0.5))


def _harmonics(x: float, y: float, z: float) -> Values:
    """The real spherical harmonics up to degree 3, with the signs that splatting uses."""
    xx, yy, zz = x * x, y * y, z * z
    terms = [
        (1 / 4, 1),
        *((3 / 4, term) for term in (-y, z, -x)),
        *((15 / 4, term) for term in (x * y, -y * z)),
        (5 / 16, 3 * zz - 1),
        (15 / 4, -x * z),
        (15 / 16, xx - yy),
        (35 / 32, -y * (3 * xx - yy)),
        (105 / 4, x * y * z),
        (21 / 32, -y * (5 * zz - 1)),
        (7 / 16, z * (5 * zz - 3)),
        (21 / 32, -x * (5 * zz - 1)),
        (105 / 16, z * (xx - yy)),
        (35 / 32, -x * (xx - 3 * yy)),
    ]
    return np.array([np.sqrt(square / np.pi) * polynomial for square, polynomial in terms])
