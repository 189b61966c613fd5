"""Which Gaussians a tile holds, and what each gives to a pixel."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..errors import Unavailable
from . import model
from .study import Study, Values

_LEAST_ALPHA, _LEAST_TRANSMITTANCE = 1 / 255, 1e-4


def in_tile(study: Study, x: int, y: int) -> tuple[Values, str]:
    """The tile's Gaussians, front to back, and whether the buffers or the model said so."""
    if study.has("ranges", "point_list"):
        begin, end = study.shaped("ranges")[y * study.scene.grid[0] + x]
        indices = study.values("point_list")[begin:end]
        if (indices >= study.scene.count).any():
            raise Unavailable(f"the list of tile {x},{y} is corrupt; splat-inspect says why")
        return indices, "buffers"
    projection = study.projection()
    x0, y0, x1, y1 = projection.rect.T
    covers = (x0 <= x) & (x < x1) & (y0 <= y) & (y < y1)
    indices = np.flatnonzero(covers & (projection.fate == model.VISIBLE))
    return indices[np.argsort(projection.depth[indices], kind="stable")], "model"


def depths(study: Study) -> Values:
    return study.shaped("depths") if study.has("depths") else study.projection().depth


def pixel(study: Study, x: int, y: int) -> dict[str, Any]:
    size = int(study.scene.numbers["tile_size"])
    indices, source = in_tile(study, x // size, y // size)
    if study.has("means2D", "conic_opacity"):
        centre, packed = study.shaped("means2D")[indices], study.shaped("conic_opacity")[indices]
        conic, opacity = packed[:, :3], packed[:, 3]
    else:
        projection = study.projection()
        centre, conic = projection.centre[indices], projection.conic[indices]
        opacity = study.shaped("opacities")[indices, 0] * projection.dimming[indices]
    dx, dy = (centre - np.array([x, y], np.float32)).T
    power = -(conic[:, 0] * dx * dx + conic[:, 2] * dy * dy) / 2 - conic[:, 1] * dx * dy
    alphas = np.fmin(study.scene.profile.conventions["max_alpha"], opacity * np.exp(power))

    contributors, transmittance, total = [], 1.0, np.zeros(3)
    for at in np.flatnonzero(~(power > 0) & (alphas >= _LEAST_ALPHA)):
        index, alpha = int(indices[at]), float(alphas[at])
        if transmittance * (1 - alpha) < _LEAST_TRANSMITTANCE:
            break
        weight, colour = alpha * transmittance, _colour(study, index)
        depth = float(depths(study)[index])
        contributors.append(
            {"id": index, "depth": depth, "alpha": alpha, "weight": weight, "color": colour}
        )
        total = total + weight * (np.nan if colour is None else colour)
        transmittance *= 1 - alpha
    background = study.shaped("background") if study.has("background") else np.full(3, np.nan)
    return {
        "pixel": [x, y],
        "source": source,
        "contributors": contributors,
        "transmittance": transmittance,
        "color": total + transmittance * background,
        "rendered": study.shaped("image")[:, y, x] if study.has("image") else None,
    }


def _colour(study: Study, index: int) -> Values | None:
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
