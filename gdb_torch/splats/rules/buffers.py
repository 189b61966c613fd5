"""The invariants of the buffers that the stages so far have written."""

from __future__ import annotations

from typing import Any, Iterator

import numpy as np

from ...errors import Unavailable
from ...failures.findings import Finding
from .. import model
from ..findings import Mask, for_gaussians
from ..study import Part, Study, Values
from ..survey import each_gaussian, each_part, join, pack
from .prediction import totals, unwritten_keys

ORDER = 60

_CLEAN = "the inputs are clean, so the kernel or the binary is at fault"
_UNUSED = 2**32 - 1  # The tile and the Gaussian of an entry that some forks leave unused.
_DOCTOR = 'run "gdb-torch doctor" on the module'


@each_gaussian
def _is_counted_with_no_radius(part: Part) -> Any:
    return (part.shaped("tiles_touched") > 0) & (part.shaped("radii") <= 0)


@each_part
def _has_a_radius(part: Part) -> bool:
    return bool(part.shaped("radii").any())


def _unwritten(study: Study) -> Mask:
    if not study.has("radii", "tiles_touched") or not _was_preprocessed(study):
        return np.zeros(study.scene.count, bool)
    return _is_counted_with_no_radius(study)


def _was_preprocessed(study: Study) -> bool:
    """False if no radius was written, although the model sees over a tenth of the Gaussians."""
    try:
        expected = totals(study).fates[model.VISIBLE]
        return 10 * expected <= study.scene.count or any(_has_a_radius(study))
    except Unavailable:  # With no model, nothing suggests that the kernel did not run.
        return True


def _broken(study: Study, rule: str, role: str, message: str, fix: str = _DOCTOR) -> Finding:
    """The finding for a broken invariant, with the earlier fault that explains it as its cause."""
    if _unwritten(study).any() and role not in ("radii", "point_offsets"):
        return Finding(rule, "error", role, message, cause="the keys that were not written")
    cause = "; ".join(study.offenders)
    return Finding(rule, "error", role, message, "" if cause else fix, cause=cause or _CLEAN)


def check_preprocess_ran(study: Study) -> Iterator[Finding]:
    if study.has("radii") and not _was_preprocessed(study):
        visible = totals(study).fates[model.VISIBLE]
        message = (
            f"every radius is 0, but {visible:,} Gaussians are in view: the kernel did not run"
        )
        fix = f"rebuild it for this GPU's architecture; {_DOCTOR} to see which it has"
        finding = Finding("kernel-did-not-run", "error", "radii", message, fix, cause=_CLEAN)
        finding.effect = "the next buffer's size is uninitialised, often an absurdly large one"
        yield finding


def check_counted_gaussians(study: Study) -> Iterator[Finding]:
    if (mask := _unwritten(study)).any():
        verb = "wrote" if "keys" in study.scene.done else "will write"
        message = f"{{them}} were counted in tiles_touched but {verb} no sort key"
        finding = unwritten_keys(study, mask, message)
        if not finding.cause:
            finding.cause, finding.fix = _CLEAN, "look at how the kernel computes their radius"
        yield finding


def check_offsets(study: Study) -> Iterator[Finding]:
    if not (study.has("tiles_touched", "point_offsets") and study.scene.count):
        return
    if study.has("radii") and not _was_preprocessed(study):
        return
    masks, last = [], 0
    for part in study.parts():
        sums = last + np.cumsum(part.shaped("tiles_touched"), dtype=np.int64)
        masks.append(pack(sums != part.shaped("point_offsets")))
        last = int(sums[-1])
    total = study.scene.numbers.get("intersections", last)
    if last >= 2**31:
        return  # The overflow is a finding of its own.
    if (wrong := join(masks)).any():
        message = "point_offsets is not the running sum of tiles_touched for {them}"
        fix = "add -Xcompiler -fno-gnu-unique to nvcc's flags: CUB's state may be shared"
        yield for_gaussians(
            wrong, Finding("offsets", "error", "point_offsets", message, fix, cause=_CLEAN)
        )
    elif total != last:
        message = f"point_offsets ends at {last:,}, but there are {int(total):,} keys"
        yield _broken(study, "offsets", "point_offsets", message)


def _count_beyond(study: Study, role: str, limit: int, shift: int = 0) -> int:
    """How many entries name a tile or a Gaussian beyond the last, in their bits from `shift`."""
    pads = study.scene.profile.conventions.get("pads_keys")

    def is_beyond(entries: Values) -> Mask:
        named = entries >> entries.dtype.type(shift)
        is_unused = named == _UNUSED if pads else False
        return np.asarray((named >= limit) & np.logical_not(is_unused))

    return study.count_where(role, is_beyond)


def check_keys(study: Study) -> Iterator[Finding]:
    if study.has("point_list_keys") and study.scene.has("tiles"):
        tiles = int(study.scene.numbers["tiles"])
        if bad := _count_beyond(study, "point_list_keys", tiles, shift=32):
            message = f"{bad:,} sort keys name a tile beyond the image's {tiles:,}"
            yield _broken(study, "key-out-of-range", "point_list_keys", message)


def check_point_list(study: Study) -> Iterator[Finding]:
    if not study.has("point_list"):
        return
    if bad := _count_beyond(study, "point_list", study.scene.count):
        message = f"point_list names a Gaussian that does not exist, in {bad:,} of its entries"
        yield _broken(study, "id-out-of-range", "point_list", message)


def check_ranges(study: Study) -> Iterator[Finding]:
    if not (study.has("ranges") and study.scene.has("intersections")):
        return
    begin, end = study.shaped("ranges").astype(np.int64).T
    if bad := np.count_nonzero((begin > end) | (end > study.scene.numbers["intersections"])):
        yield _broken(
            study, "range-out-of-bounds", "ranges", f"{bad:,} tiles' ranges leave the keys"
        )
    elif study.has("n_contrib"):
        size, contributions = int(study.scene.numbers["tile_size"]), study.shaped("n_contrib")
        lengths = (end - begin).reshape(study.scene.grid[::-1]).repeat(size, 0).repeat(size, 1)
        height, width = contributions.shape
        if bad := np.count_nonzero(contributions > lengths[:height, :width]):
            message = f"{bad:,} pixels have more contributors than their tile has Gaussians"
            yield _broken(study, "contributors", "n_contrib", message)
