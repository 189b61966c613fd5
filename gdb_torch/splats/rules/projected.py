"""The tensors that pass between gsplat's stages."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from ...analysis.arrays import pieces
from ...errors import Unavailable
from ...failures.findings import Finding
from ..findings import Mask, for_gaussians
from ..roles import GSPLAT_MAIN
from ..study import Study
from .prediction import blame

ORDER = 70

_FIELDS = {"row_opacities": "opacities", "row_colors": "colors", "row_depths": "depths"}
_CALLER = "look at what changed it after the stage that made it"


def _listed(study: Study) -> Mask:
    """A mask of the rows that flatten_ids names."""
    listed = np.zeros(int(study.scene.numbers["rows"]), bool)
    for _, (ids,) in pieces(study.read, study.progress, study.array("flatten_ids")):
        listed[ids[(ids >= 0) & (ids < len(listed))]] = True
    return listed


def _offenders(study: Study, role: str, listed: Mask | None) -> Mask:
    """The Gaussians with NaN or Inf in a row that is used. Other rows are uninitialised."""
    mask = np.zeros(study.scene.count, bool)
    for start in study.row_starts():
        rows = np.flatnonzero(~np.isfinite(study.rows(role, start)).all(axis=1))
        if not rows.size:
            continue
        if listed is None:
            rows = rows[(study.rows("row_radii", start)[rows] > 0).all(axis=1)]
        else:
            rows = rows[listed[start + rows]]
        if rows.size:
            mask[study.owners(start + rows)] = True
    return mask


def check_rows(study: Study) -> Iterator[Finding]:
    if not (study.row_starts() and (study.has("row_radii") or study.has("flatten_ids"))):
        return
    listed = None if study.has("row_radii") else _listed(study)
    for role in filter(study.has, ("means2d", "conics", "ray_transforms", *_FIELDS)):
        if (mask := _offenders(study, role, listed)).any():
            name, cause = study.scene.name(role), blame(study, mask)
            fix = "" if cause else f"find the step that first makes {name} non-finite"
            message = f"{name} holds NaN or Inf for {{them}} in view"
            finding = Finding("non-finite", "error", _FIELDS.get(role, role), message, fix)
            finding.cause, finding.effect = cause, "the pixels that they cover are wrong, or NaN"
            yield for_gaussians(mask, finding)


def check_ids(study: Study) -> Iterator[Finding]:
    if study.has("flatten_ids"):
        rows = int(study.scene.numbers["rows"])
        if bad := study.count_where("flatten_ids", lambda ids: (ids < 0) | (ids >= rows)):
            message = f"{bad:,} entries of flatten_ids are not among the {rows:,} rows of means2d"
            yield Finding("id-out-of-range", "error", "flatten_ids", message, _CALLER)


def check_tiles(study: Study) -> Iterator[Finding]:
    if study.has("isect_ids") and study.scene.has("tiles"):
        tiles = int(study.scene.numbers["tiles"])
        release = study.scene.release
        if (release is None or release > GSPLAT_MAIN) and not tiles & (tiles - 1):
            raise Unavailable("the keys' tiles, whose bits depend on gsplat's release at this size")
        largest = tiles - 1 if release == GSPLAT_MAIN else tiles  # That the bits can hold.
        bits = (1 << largest.bit_length()) - 1
        if bad := study.count_where("isect_ids", lambda keys: (keys >> 32 & bits) >= tiles):
            message = f"{bad:,} sort keys name a tile beyond the image's {tiles:,}"
            yield Finding("key-out-of-range", "error", "isect_ids", message, _CALLER)


def check_offsets(study: Study) -> Iterator[Finding]:
    if study.has("tile_offsets", "flatten_ids"):
        starts, end = study.values("tile_offsets").ravel(), study.array("flatten_ids").numel
        if bad := np.count_nonzero(np.diff(starts.astype(np.int64), prepend=0, append=end) < 0):
            name = study.scene.name("tile_offsets")
            message = f"{name} runs backwards, or past the end of flatten_ids, in {bad:,} places"
            yield Finding("range-out-of-bounds", "error", "tile_offsets", message, _CALLER)
