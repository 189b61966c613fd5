"""What the inputs alone say will happen."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterator

import numpy as np

from ...failures.findings import Finding
from .. import model
from ..findings import FIRST, Mask, for_gaussians
from ..study import Part, Study, Values
from ..survey import Packed, each_gaussian, each_part, join, pack

ORDER = 50

# Two keys and two values for each intersection, and the sort's copy of one of each.
BYTES_PER_INTERSECTION = 36
_LARGE = 8 << 30
_FAINTEST = 1 / 255
_STALE_KEYS = "stale memory is sorted as keys, and identifyTileRanges uses it as a tile index"


@dataclass
class Totals:
    fates: list[int]  # How many Gaussians have each of model.FATES.
    intersections: int
    unwritten_keys: int


@each_part
def _counts(part: Part) -> list[int]:
    projection = part.projection()
    unwritten = int(projection.tiles[projection.fate == model.UNWRITTEN].sum())
    fates = np.bincount(projection.fate, minlength=len(model.FATES))
    return [*fates.tolist(), projection.intersections, unwritten]


def totals(study: Study) -> Totals:
    *fates, intersections, unwritten = map(sum, zip(*_counts(study)))
    return Totals(fates, intersections, unwritten)


def largest(values: Values) -> Values:
    """The indices of the few greatest values. Of equal values, the earlier comes first."""
    least = np.partition(values, -FIRST)[-FIRST] if len(values) > FIRST else values.min(initial=0)
    above, equal = np.flatnonzero(values > least), np.flatnonzero(values == least)[:FIRST]
    places = np.concatenate([above, equal])
    return np.asarray(places[np.argsort(-values[places], kind="stable")][:FIRST])


def blame(study: Study, mask: Mask) -> str:
    """Name the faults of the inputs that these Gaussians have, with a count if only some do."""
    total, faults = np.count_nonzero(mask), []
    for fault, offenders in study.offenders.items():
        count = np.count_nonzero(offenders[mask])
        if count:
            faults.append(fault if count == total else f"{fault} for {count:,}")
    return "; ".join(faults)


def unwritten_keys(study: Study, mask: Mask, message: str) -> Finding:
    """The finding for Gaussians that are counted but write no sort key."""
    faults = blame(study, mask)
    finding = Finding(
        "unwritten-keys",
        "error",
        "tiles_touched",
        message,
        "mend those inputs, or cull a radius that is not positive before counting tiles",
        cause=f"{faults}, so their radius is NaN and is stored as 0" if faults else "",
        effect=_STALE_KEYS,
    )
    return for_gaussians(mask, finding)


@each_gaussian
def _will_write_no_key(part: Part) -> Any:
    return part.projection().fate == model.UNWRITTEN


def check_unwritten_keys(study: Study) -> Iterator[Finding]:
    mask = _will_write_no_key(study)
    if mask.any() and not study.has("radii", "tiles_touched"):  # Otherwise the buffers tell.
        message = "{them} will be counted in tiles_touched but write no sort key"
        finding = unwritten_keys(study, mask, message)
        finding.cause = (
            finding.cause or "their projection overflows float32, so their radius is NaN"
        )
        if not study.scene.has("guarded"):
            finding.effect += ", unless the kernel culls a NaN radius"
        yield finding


@each_part
def _fates_with_opacity(part: Part) -> Values:
    fates = part.projection().fate.copy()
    if part.has("opacities"):
        faint = part.shaped("opacities")[:, 0] * part.projection().dimming < _FAINTEST
        fates[(fates == model.VISIBLE) & faint] = model.TRANSPARENT
    return np.bincount(fates, minlength=len(model.FATES))


def check_visibility(study: Study) -> Iterator[Finding]:
    counts = np.sum(_fates_with_opacity(study), axis=0)
    if not study.scene.count or counts[model.VISIBLE]:
        return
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
    yield for_gaussians(np.broadcast_to(True, study.scene.count), finding)


@each_part
def _most_tiles(part: Part) -> list[tuple[int, int]]:
    tiles = part.projection().tiles
    return [(part.start + index, int(tiles[index])) for index in largest(tiles).tolist()]


def check_intersections(study: Study) -> Iterator[Finding]:
    total = totals(study).intersections
    if total * BYTES_PER_INTERSECTION < _LARGE:
        return
    overflows = total >= 2**31
    most = sorted((pair for own in _most_tiles(study) for pair in own), key=lambda pair: -pair[1])
    named = ", ".join(f"{index} ({tiles:,} tiles)" for index, tiles in most[:3])
    finding = Finding(
        "too-many-intersections",
        "error" if overflows else "warning",
        "covariances" if study.has("covariances") else "scales",
        f"the Gaussians make {total:,} tile intersections, "
        f"which need {total * BYTES_PER_INTERSECTION / 2**30:,.1f} GiB",
        "prune or clamp the largest; splat-inspect --top tiles lists them",
        cause=f"the largest are {named}",
        effect="the total overflows 32 bits" if overflows else "the GPU may run out of memory",
    )
    most_tiles = most[0][1]
    is_large = join(pack(2 * part.projection().tiles >= most_tiles) for part in study.parts())
    yield for_gaussians(is_large, finding)


@each_part
def _counted_tiles(part: Part) -> tuple[int, Packed]:
    predicted, counted = part.projection().tiles, part.shaped("tiles_touched").ravel()
    return int(counted.sum(dtype=np.int64)), pack(predicted != counted)


def check_agreement(study: Study) -> Iterator[Finding]:
    """Rounding moves a few Gaussians across a tile's edge, but never one in twenty."""
    if not study.has("tiles_touched") or study.offenders:
        return
    counted, masks = zip(*_counted_tiles(study))
    differs = join(masks)
    if np.count_nonzero(differs) > 10 + len(differs) // 20:
        finding = Finding(
            "unlike-the-model",
            "note",
            "tiles_touched",
            f"{{them}} touch other tiles than in the usual {study.scene.profile.name} rasterizer",
            "if it is meant to be the usual one, suspect the build, such as its GLM's version",
            cause=f"it counted {sum(counted):,} intersections, "
            f"where the model has {totals(study).intersections:,}",
        )
        yield for_gaussians(differs, finding)
