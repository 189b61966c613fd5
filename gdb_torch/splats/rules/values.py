"""The values of each Gaussian's inputs. Non-finite ones are found as the table is made."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from ..findings import Finding, Mask
from ..study import Study, Values

_CHUNK = 1 << 15
_QUATERNION_TOLERANCE = 0.01
_ENOUGH_TO_TELL, _HUGE = 16, 100


def _indefinite(rows: Values) -> Mask:
    """An eigenvalue is negative by more than rounding explains, so flat Gaussians pass."""
    entries = rows.T.astype(np.float64, order="C")
    xx, xy, xz, yy, yz, zz = entries / np.abs(entries).max(axis=0)
    slack = 32 * float(np.finfo(np.float32).eps)
    xx, yy, zz = xx + slack, yy + slack, zz + slack
    minor = xx * yy - xy * xy
    determinant = zz * minor - xx * yz * yz - yy * xz * xz + 2 * xy * xz * yz
    # Sylvester's criterion. Rows that are all zeros, or not finite, compare false.
    return np.asarray((xx <= 0) | (minor <= 0) | (determinant <= 0))


def check_covariances(study: Study) -> Iterator[Finding]:
    if not (study.has("covariances") and study.scene.count):
        return
    rows = study.shaped("covariances")
    mask = np.concatenate(
        [_indefinite(rows[at : at + _CHUNK]) for at in range(0, len(rows), _CHUNK)]
    )
    if mask.any():
        fault = f"{study.scene.name('covariances')} is not positive definite"
        study.offenders[fault] = mask
        fix = "build covariances as R S S^T R^T, or clamp their eigenvalues"
        message = f"{fault} for {{them}}"
        yield Finding("not-positive-definite", "error", "covariances", message, fix).of(mask)


def check_scales(study: Study) -> Iterator[Finding]:
    if not study.has("scales"):
        return
    scales, name = study.shaped("scales"), study.scene.name("scales")
    negative = (scales < 0) & (scales > -np.inf)
    if not negative.any():
        return
    message = f"{name} is negative for {{them}}"
    finding = Finding("negative-scale", "warning", "scales", message, "keep it positive with exp")
    if 2 * np.count_nonzero(negative) > negative.size:
        message += ", so it looks like logarithms"
        finding = Finding("unactivated", "warning", "scales", message, f"pass {name}.exp()")
    yield finding.of(np.asarray(negative.any(axis=1)))


def check_opacities(study: Study) -> Iterator[Finding]:
    if not study.has("opacities"):
        return
    opacities, name = study.shaped("opacities")[:, 0], study.scene.name("opacities")
    outside = ((opacities < 0) | (opacities > 1 + 1e-6)) & np.isfinite(opacities)
    if outside.any():
        message = f"{name} is outside 0 to 1 for {{them}}, so it looks like logits"
        fix = f"pass {name}.sigmoid()"
        yield Finding("unactivated", "warning", "opacities", message, fix).of(outside)


def check_quaternions(study: Study) -> Iterator[Finding]:
    normalises = study.scene.profile.conventions["normalises_quaternions"]
    if not study.has("rotations") or normalises is None:
        return
    rows, name = (
        study.shaped("rotations").astype(np.float32, copy=False),
        study.scene.name("rotations"),
    )
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    if normalises and (zero := norms == 0).any():
        study.offenders[f"{name} is zero"] = zero
        message = f"{name} is zero for {{them}}, and normalising it gives NaN"
        fix = "start rotations at (1, 0, 0, 0)"
        yield Finding("quaternion-norm", "error", "rotations", message, fix).of(zero)
    off = (np.abs(norms - 1) > _QUATERNION_TOLERANCE) & np.isfinite(norms)
    if not normalises and off.any():
        message = f"{name} is not of unit length for {{them}}, and the kernel does not normalise it"
        fix = f"pass torch.nn.functional.normalize({name})"
        yield Finding("quaternion-norm", "warning", "rotations", message, fix).of(off)


def check_stored_values(study: Study) -> Iterator[Finding]:
    """A file holds logits and logarithms, which every reader activates."""
    scene = study.scene
    if not scene.is_raw or scene.count < _ENOUGH_TO_TELL:
        return
    # Of the values from 0 to 1, or above 0, that would have been stored by mistake.
    ranges = {"opacities": (0.5, 0.7311, "logits"), "scales": (1, np.inf, "logarithms")}
    for role, (low, high, wanted) in ranges.items():
        values = study.shaped(role) if study.has(role) else np.zeros(1)
        if low <= values.min() < values.max() <= high:
            message = f"the {role} look activated already, so a reader activates them twice"
            finding = Finding("activated-twice", "warning", role, message, f"store {wanted}")
            finding.cause = (
                f"all of {scene.name(role)} is from {values.min():.4g} to {values.max():.4g}"
            )
            yield finding.of(np.ones(scene.count, bool))


def check_huge_scales(study: Study) -> Iterator[Finding]:
    if not (study.scene.is_raw and study.scene.count >= _ENOUGH_TO_TELL and study.has("scales")):
        return
    sample = study.shaped("means")[:: max(1, study.scene.count >> 16)]
    extent = np.ptp(sample[np.isfinite(sample)]) if np.isfinite(sample).any() else 0
    scales = study.shaped("scales")
    if extent and scales.max() > _HUGE * extent:
        huge = np.asarray(((scales > _HUGE * extent) & (scales < np.inf)).any(axis=1))
        message = f"{{them}} are over {_HUGE} times as large as the whole scene"
        finding = Finding("huge-scale", "warning", "scales", message, "prune or clamp them")
        finding.effect = "each covers every tile, which can bring a viewer down"
        yield from [finding.of(huge)] * bool(huge.any())
