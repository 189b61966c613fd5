"""The tensors that pass between gsplat's stages."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from ..findings import Finding, Mask
from ..study import Study
from .prediction import blame

_FIELDS = {"row_opacities": "opacities", "row_colors": "colors", "row_depths": "depths"}
_CALLER = "look at what changed it after the stage that made it"


def _drawn(study: Study) -> Mask | None:
    """The rows that later stages read. The others are uninitialised."""
    rows = int(study.scene.numbers["rows"])
    if study.has("row_radii"):
        return np.asarray((study.by_row("row_radii") > 0).all(axis=1))
    if study.has("flatten_ids"):
        return np.isin(np.arange(rows), study.values("flatten_ids"))
    return None


def check_rows(study: Study) -> Iterator[Finding]:
    drawn = _drawn(study) if study.scene.numbers.get("rows") else None
    for role in ("means2d", "conics", *_FIELDS):
        if drawn is None or not study.has(role):
            continue
        bad = drawn & ~np.isfinite(study.by_row(role)).all(axis=1)
        if bad.any():
            mask = np.zeros(study.scene.count, bool)
            mask[study.owners(np.flatnonzero(bad))] = True
            name, cause = study.scene.name(role), blame(study, mask)
            fix = "" if cause else f"find the step that first makes {name} non-finite"
            message = f"{name} holds NaN or Inf for {{them}} in view"
            finding = Finding("non-finite", "error", _FIELDS.get(role, role), message, fix)
            finding.cause, finding.effect = cause, "the pixels that they cover are wrong, or NaN"
            yield finding.of(mask)


def check_ids(study: Study) -> Iterator[Finding]:
    if study.has("flatten_ids"):
        ids, rows = study.values("flatten_ids"), int(study.scene.numbers["rows"])
        if bad := np.count_nonzero((ids < 0) | (ids >= rows)):
            message = f"{bad:,} entries of flatten_ids are not among the {rows:,} rows of means2d"
            yield Finding("id-out-of-range", "error", "flatten_ids", message, _CALLER)


def check_tiles(study: Study) -> Iterator[Finding]:
    if study.has("isect_ids") and study.scene.has("tiles"):
        tiles = int(study.scene.numbers["tiles"])
        named = study.values("isect_ids") >> 32 & (1 << tiles.bit_length()) - 1
        if bad := np.count_nonzero(named >= tiles):
            message = f"{bad:,} sort keys name a tile beyond the image's {tiles:,}"
            yield Finding("key-out-of-range", "error", "isect_ids", message, _CALLER)


def check_offsets(study: Study) -> Iterator[Finding]:
    if study.has("tile_offsets", "flatten_ids"):
        starts, end = study.values("tile_offsets").ravel(), study.array("flatten_ids").numel
        if bad := np.count_nonzero(np.diff(starts.astype(np.int64), prepend=0, append=end) < 0):
            name = study.scene.name("tile_offsets")
            message = f"{name} runs backwards, or past the end of flatten_ids, in {bad:,} places"
            yield Finding("range-out-of-bounds", "error", "tile_offsets", message, _CALLER)
