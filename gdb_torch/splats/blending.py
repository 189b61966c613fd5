"""Which Gaussians a tile holds, and what each gives to a pixel."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..errors import Unavailable
from . import model
from .study import Study, Values

_LEAST_ALPHA, _LEAST_TRANSMITTANCE = 1 / 255, 1e-4


def in_tile(study: Study, x: int, y: int) -> tuple[Values, str]:
    """The tile's rows, front to back, and whether the buffers or the model said so."""
    if study.has("ranges", "point_list"):
        begin, end = study.shaped("ranges")[y * study.scene.grid[0] + x]
        indices = study.values("point_list")[begin:end]
        if (indices >= study.scene.count).any():
            raise Unavailable(f"the list of tile {x},{y} is corrupt; splat-inspect says why")
        return indices, "buffers"
    if study.has("tile_offsets", "flatten_ids"):  # Of the first image.
        ids, tile = study.values("flatten_ids"), y * study.scene.grid[0] + x
        begin, end = [*study.values("tile_offsets").ravel()[tile : tile + 2], len(ids)][:2]
        if ((ids[begin:end] < 0) | (ids[begin:end] >= study.scene.numbers["rows"])).any():
            raise Unavailable(f"the list of tile {x},{y} is corrupt; splat-inspect says why")
        return ids[begin:end], "buffers"
    projection = study.projection()
    x0, y0, x1, y1 = projection.rect.T
    covers = (x0 <= x) & (x < x1) & (y0 <= y) & (y < y1)
    indices = np.flatnonzero(covers & (projection.fate == model.VISIBLE))
    # Keys sort by the depth's bits, so any behind the camera come last.
    return indices[np.argsort(projection.depth[indices].view(np.uint32), kind="stable")], "model"


def gaussians_of(study: Study, rows: Values) -> Values:
    return study.owners(rows) if study.scene.has("rows") else rows


def depths(study: Study) -> Values:
    if study.scene.has("rows"):  # Its render stage is not given them.
        unknown = np.full(int(study.scene.numbers["rows"]), None)
        return study.by_row("row_depths")[:, 0] if study.has("row_depths") else unknown
    return study.shaped("depths") if study.has("depths") else study.projection().depth


def pixel(study: Study, x: int, y: int) -> dict[str, Any]:
    size = int(study.scene.numbers["tile_size"])
    if study.scene.profile.conventions["max_alpha"] is None:
        raise Unavailable(f"the blending of {study.scene.profile.name} is not modelled; try --tile")
    indices, source = in_tile(study, x // size, y // size)
    if study.scene.has("rows"):
        centre, conic = study.by_row("means2d")[indices] - 0.5, study.by_row("conics")[indices]
        opacity = study.by_row("row_opacities")[indices, 0]
    elif study.has("means2D", "conic_opacity"):
        centre, packed = study.shaped("means2D")[indices], study.shaped("conic_opacity")[indices]
        conic, opacity = packed[:, :3], packed[:, 3]
    else:
        projection = study.projection()
        centre, conic = projection.centre[indices], projection.conic[indices]
        opacity = study.shaped("opacities")[indices, 0] * projection.dimming[indices]
    dx, dy = (centre - np.array([x, y], np.float32)).T
    power = -(conic[:, 0] * dx * dx + conic[:, 2] * dy * dy) / 2 - conic[:, 1] * dx * dy
    alphas = np.fmin(study.scene.profile.conventions["max_alpha"], opacity * np.exp(power))

    blends_last = study.scene.profile.conventions.get("blends_last")
    contributors, transmittance, total = [], 1.0, np.zeros(1)
    for at in np.flatnonzero(~(power > 0) & (alphas >= _LEAST_ALPHA)):
        index, alpha = int(indices[at]), float(alphas[at])
        if transmittance * (1 if blends_last else 1 - alpha) < _LEAST_TRANSMITTANCE:
            break
        weight, colour = alpha * transmittance, _colour(study, index)
        owner, depth = int(gaussians_of(study, indices[[at]])[0]), depths(study)[index]
        contributors.append(
            {"id": owner, "depth": depth, "alpha": alpha, "weight": weight, "color": colour}
        )
        total = total + weight * (np.nan if colour is None else colour)
        transmittance *= 1 - alpha
    background = _background(study)
    is_known = all(c["color"] is not None for c in contributors)
    return {
        "pixel": [x, y],
        "source": source,
        "contributors": contributors,
        "transmittance": transmittance,
        "color": total + transmittance * background
        if is_known and background is not None
        else None,
        "rendered": study.shaped("image")[:, y, x] if study.has("image") else None,
    }


def _background(study: Study) -> Values | None:
    if study.has("backgrounds"):
        return np.asarray(
            study.values("backgrounds").reshape(-1)[: study.array("backgrounds").shape[-1]]
        )
    if study.has("row_colors"):
        return np.zeros(1)
    return study.shaped("background") if study.has("background") else None


def _colour(study: Study, index: int) -> Values | None:
    if study.has("row_colors"):
        return np.asarray(study.by_row("row_colors")[index])
    if study.has("colors"):
        return np.asarray(study.shaped("colors")[index])
    if not (study.has("sh", "means", "position") and study.scene.has("degree")):
        return None
    direction = study.shaped("means")[index] - study.shaped("position")
    basis = _harmonics(*direction / np.linalg.norm(direction))
    coefficients = study.row(study.array("sh"), index).reshape(-1, 3)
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
