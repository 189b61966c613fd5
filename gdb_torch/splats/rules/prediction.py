"""What the inputs alone say will happen."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from .. import model
from ..findings import FIRST, Finding, Mask
from ..study import Study

# Two keys and two values for each intersection, and the sort's copy of one of each.
BYTES_PER_INTERSECTION = 36
_LARGE = 8 << 30
_FAINTEST = 1 / 255
_STALE_KEYS = "stale memory is sorted as keys, and identifyTileRanges uses it as a tile index"


def blame(study: Study, mask: Mask) -> str:
    """The faults of the inputs that these Gaussians have."""
    counts = {fault: np.count_nonzero(mask & who) for fault, who in study.offenders.items()}
    whole = np.count_nonzero(mask)
    return "; ".join(f if n == whole else f"{f} for {n:,}" for f, n in counts.items() if n)


def unwritten_keys(study: Study, mask: Mask, message: str) -> Finding:
    faults = blame(study, mask)
    return Finding(
        "unwritten-keys",
        "error",
        "tiles_touched",
        message,
        "mend those inputs, or cull a radius that is not positive before counting tiles",
        cause=f"{faults}, so their radius is NaN and is stored as 0" if faults else "",
        effect=_STALE_KEYS,
    ).of(mask)


def check_unwritten_keys(study: Study) -> Iterator[Finding]:
    mask = study.projection().fate == model.UNWRITTEN
    if mask.any() and not study.has("radii", "tiles_touched"):  # Otherwise the buffers tell.
        message = "{them} will be counted in tiles_touched but write no sort key"
        finding = unwritten_keys(study, mask, message)
        finding.cause = (
            finding.cause or "their projection overflows float32, so their radius is NaN"
        )
        if not study.scene.has("guarded"):
            finding.effect += ", unless the kernel culls a NaN radius"
        yield finding


def check_visibility(study: Study) -> Iterator[Finding]:
    fates = study.projection().fate.copy()
    if study.has("opacities"):
        faint = study.shaped("opacities")[:, 0] < _FAINTEST
        fates[(fates == model.VISIBLE) & faint] = model.TRANSPARENT
    if not fates.size or (fates == model.VISIBLE).any():
        return
    counts = np.bincount(fates, minlength=len(model.FATES))
    fields_and_fixes = {
        model.BEHIND: ("camera", "the camera looks along +z, and its matrix is world-to-camera"),
        model.OUTSIDE: (
            "camera",
            "check the matrices for a missing transpose, and the focal length",
        ),
        model.TRANSPARENT: ("opacities", "opacities are passed after the sigmoid, not as logits"),
    }
    field, fix = fields_and_fixes.get(int(counts.argmax()), ("means", "mend the inputs"))
    reasons = ", ".join(f"{n:,} {fate}" for fate, n in zip(model.FATES, counts) if n)
    message = "none of the {them} is drawn, so the image is just the background"
    finding = Finding("nothing-visible", "warning", field, message, fix, cause=reasons)
    yield finding.of(fates != model.VISIBLE)


def check_intersections(study: Study) -> Iterator[Finding]:
    projection = study.projection()
    total, overflows = projection.intersections, projection.intersections >= 2**31
    if total * BYTES_PER_INTERSECTION < _LARGE:
        return
    largest = np.argsort(-projection.tiles, kind="stable")[:FIRST]
    named = ", ".join(f"{index} ({projection.tiles[index]:,} tiles)" for index in largest[:3])
    yield Finding(
        "too-many-intersections",
        "error" if overflows else "warning",
        "covariances" if study.has("covariances") else "scales",
        f"the Gaussians make {total:,} tile intersections, "
        f"which need {total * BYTES_PER_INTERSECTION / 2**30:,.1f} GiB",
        "prune or clamp the largest; splat-inspect --top tiles lists them",
        cause=f"the largest are {named}",
        effect="the total overflows 32 bits" if overflows else "the GPU may run out of memory",
    ).of(2 * projection.tiles >= projection.tiles[largest[0]])


def check_agreement(study: Study) -> Iterator[Finding]:
    """Rounding moves a few Gaussians across a tile's edge, but never one in twenty."""
    if not study.has("tiles_touched") or study.offenders:
        return
    predicted, counted = study.projection().tiles, study.shaped("tiles_touched").ravel()
    differs = np.asarray(predicted != counted)
    if np.count_nonzero(differs) > 10 + len(differs) // 20:
        yield Finding(
            "unlike-the-model",
            "note",
            "tiles_touched",
            f"{{them}} touch other tiles than in the usual {study.scene.profile.name} rasterizer",
            "if it is meant to be the usual one, suspect the build, such as its GLM's version",
            cause=f"it counted {int(counted.sum(dtype=np.int64)):,} intersections, "
            f"where the model has {study.projection().intersections:,}",
        ).of(differs)
