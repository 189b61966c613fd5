"""The call's arguments that have no role. They are listed, and searched for NaN and Inf."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator

import numpy as np

from ...analysis.arrays import pieces
from ...errors import Unavailable
from ...failures.findings import Finding
from ...tensors.array import Array
from ..findings import Mask, for_gaussians
from ..profiles import parameters
from ..roles import FINITE_NUMBERS
from ..scene import Scene
from ..scope import UNPLACED
from ..study import Study

ORDER = 30

_MOST_LISTED = 24
# gsplat's colours have no role where they have other channels than three, or a row for each camera.
_GSPLAT_FIELDS = {"colors": "colors", "backgrounds": "background", "opacities": "opacities"}


def bad_rows(study: Study, array: Array) -> tuple[Mask, int]:
    """A mask of the rows that hold NaN or Inf, and the number of such elements."""
    mask, count = np.zeros(array.shape[:1], bool), 0
    if not array.shape:
        return mask, count
    for tile, (values,) in pieces(study.read, study.progress, array):
        bad = ~np.isfinite(values)
        if bad.any():
            mask[tile[0]] |= bad.reshape(len(bad), -1).any(axis=1)
            count += int(np.count_nonzero(bad))
    return mask, count


def _is_known(scene: Scene, name: str) -> bool:
    """Whether the profile knows that the rasterizer reads this argument."""
    if scene.profile.model == "gsplat":
        return name in (*_GSPLAT_FIELDS, *scene.profile.conventions.get("keywords", []))
    return any(name in parameters(call) for call in scene.profile.calls)


def describe_unplaced(scene: Scene) -> str:
    """A note that lists the arguments whose role is not known, or nothing if there is none."""
    listed = []
    for name, value in scene.others.items():
        if _is_known(scene, name) or name in FINITE_NUMBERS:
            continue
        if isinstance(value, Array):
            listed.append(f"{name} {value.dtype.name}{list(value.shape)}")
        else:
            listed.append(f"{name} = {value}")
    if not listed:
        return ""
    counting = " (counted from 0)" if any(UNPLACED in each for each in listed) else ""
    shown = ", ".join(listed[:_MOST_LISTED])
    if len(listed) > _MOST_LISTED:
        shown += f" and {len(listed) - _MOST_LISTED:,} more"
    return f"not placed{counting}, so a tensor was only searched for NaN and Inf: {shown}"


def _without_repeats(study: Study, name: str, array: Array) -> Array:
    """The array without its expanded dimensions, which could take any time to check."""
    sizes = zip(array.shape, array.strides)
    shape = tuple(size if step or size == study.scene.count else 1 for size, step in sizes)
    once = replace(array, shape=shape)
    if once.numel > 64 * (array.span + study.scene.count):
        raise Unavailable(f"{name}, whose elements overlap")
    return once


def non_finite_others(study: Study) -> Iterator[tuple[str, Mask, int]]:
    """For each of these arguments that holds NaN or Inf: its name, bad rows and their count."""
    for name, array in study.scene.others.items():
        if isinstance(array, Array) and array.dtype.kind == "float":
            mask, count = bad_rows(study, _without_repeats(study, name, array))
            if count:
                yield name, mask, count


def check_others(study: Study) -> Iterator[Finding]:
    scene = study.scene
    for name in FINITE_NUMBERS:
        if isinstance(value := scene.others.get(name), float):
            field = "scales" if name == "scale_modifier" else "camera"
            fix = f"find the step that first makes {name} non-finite"
            yield Finding("non-finite", "error", field, f"{name} is {value}", fix)
    for name, mask, count in non_finite_others(study):
        fault = f"{name} holds NaN or Inf"
        fix = f"find the step that first makes {name} non-finite"
        field = _GSPLAT_FIELDS.get(name, name)
        finding = Finding("non-finite", "error", field, f"{fault} in {count:,} places", fix)
        if len(mask) == scene.count and name != "backgrounds":
            finding.message = f"{fault} for {{them}}"
            for_gaussians(mask, finding)
        elif scene.backward and scene.profile.model != "gsplat":
            # Dividing a depth by its alpha gives such gradients in a healthy program.
            finding.severity, finding.fix = "note", ""
            finding.effect = "that is harmless only in pixels that no Gaussian covers"
        if finding.severity == "error" and not _is_known(scene, name):
            finding.severity = "warning"
            finding.effect = "its role is not known; if the kernels read it, their results are NaN"
        yield finding
