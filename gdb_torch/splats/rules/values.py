"""The values of each Gaussian's inputs. Non-finite ones are found as the table is made."""

from __future__ import annotations

from typing import Any, Iterator

import numpy as np

from ...failures.findings import Finding
from ..findings import Mask, for_gaussians
from ..study import Part, Study, Values
from ..survey import Packed, each_gaussian, each_part, join, pack

ORDER = 20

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


@each_gaussian
def _has_indefinite_covariance(part: Part) -> Mask:
    rows = part.shaped("covariances")
    starts = range(0, max(1, len(rows)), _CHUNK)
    return np.concatenate([_indefinite(rows[at : at + _CHUNK]) for at in starts])


def check_covariances(study: Study) -> Iterator[Finding]:
    if not (study.has("covariances") and study.scene.count):
        return
    mask = _has_indefinite_covariance(study)
    if mask.any():
        fault = f"{study.scene.name('covariances')} is not positive definite"
        study.offenders[fault] = mask
        fix = "build covariances as R S S^T R^T, or clamp their eigenvalues"
        message = f"{fault} for {{them}}"
        yield for_gaussians(
            mask, Finding("not-positive-definite", "error", "covariances", message, fix)
        )


@each_part
def _has_symmetric_transforms(part: Part) -> bool:
    matrices = part.shaped("transforms").reshape(-1, 3, 3)
    return bool(np.allclose(matrices, matrices.transpose(0, 2, 1), rtol=1e-3, atol=1e-9))


def check_transforms(study: Study) -> Iterator[Finding]:
    """Only their nine columns tell 2DGS's transforms from covariances that were not packed."""
    if study.has("transforms") and study.scene.count and all(_has_symmetric_transforms(study)):
        yield Finding(
            "shape",
            "warning",
            "covariances",
            f"every matrix of {study.scene.name('transforms')} is symmetric, like a 3x3 covariance",
            "if this is not 2DGS, pass covariances as their six upper entries",
        )


@each_part
def _negative_scales(part: Part) -> tuple[int, Packed]:
    scales = part.shaped("scales")
    negative = (scales < 0) & (scales > -np.inf)
    count = int(np.count_nonzero(negative))
    if not count:
        return 0, (part.count, None)
    return count, pack(np.asarray(negative.any(axis=1)))


def check_scales(study: Study) -> Iterator[Finding]:
    if not study.has("scales"):
        return
    counts, masks = zip(*_negative_scales(study))
    if not sum(counts):
        return
    name = study.scene.name("scales")
    message = f"{name} is negative for {{them}}"
    finding = Finding("negative-scale", "warning", "scales", message, "keep it positive with exp")
    if 2 * sum(counts) > study.array("scales").numel:
        message += ", so it looks like logarithms"
        finding = Finding("unactivated", "warning", "scales", message, f"pass {name}.exp()")
    yield for_gaussians(join(masks), finding)


@each_gaussian
def _has_unactivated_opacity(part: Part) -> Any:
    opacities = part.shaped("opacities")[:, 0]
    return ((opacities < 0) | (opacities > part.scene.most_opacity + 1e-6)) & np.isfinite(opacities)


def check_opacities(study: Study) -> Iterator[Finding]:
    if study.has("opacities") and (outside := _has_unactivated_opacity(study)).any():
        name = study.scene.name("opacities")
        message = f"{name} is outside 0 to 1 for {{them}}, so it looks like logits"
        fix = f"pass {name}.sigmoid()"
        yield for_gaussians(outside, Finding("unactivated", "warning", "opacities", message, fix))


@each_gaussian
def _has_unusable_rotation(part: Part) -> Any:
    rows = part.shaped("rotations").astype(np.float32, copy=False)
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    if part.scene.profile.conventions["normalises_quaternions"]:
        return norms == 0
    return (np.abs(norms - 1) > _QUATERNION_TOLERANCE) & np.isfinite(norms)


def check_quaternions(study: Study) -> Iterator[Finding]:
    normalises = study.scene.profile.conventions["normalises_quaternions"]
    if not study.has("rotations") or normalises is None:
        return
    mask, name = _has_unusable_rotation(study), study.scene.name("rotations")
    if mask.any() and normalises:
        study.offenders[f"{name} is zero"] = mask
        message = f"{name} is zero for {{them}}, and normalising it gives NaN"
        fix = "start rotations at (1, 0, 0, 0)"
        yield for_gaussians(mask, Finding("quaternion-norm", "error", "rotations", message, fix))
    elif mask.any():
        message = f"{name} is not of unit length for {{them}}, and the kernel does not normalise it"
        fix = f"pass torch.nn.functional.normalize({name})"
        yield for_gaussians(mask, Finding("quaternion-norm", "warning", "rotations", message, fix))


def _is_stored(study: Study) -> bool:
    return study.scene.is_raw and study.scene.count >= _ENOUGH_TO_TELL


@each_part
def _stored_ranges(part: Part) -> dict[str, tuple[float, float]]:
    roles = [role for role in ("opacities", "scales") if _is_stored(part) and part.has(role)]
    return {role: (part.shaped(role).min(), part.shaped(role).max()) for role in roles}


def check_stored_values(study: Study) -> Iterator[Finding]:
    """A file holds logits and logarithms, which every reader activates."""
    scene = study.scene
    if not _is_stored(study):
        return
    # What activating a second time makes of opacities from 0 to 1, and of scales above 0.
    ranges = {"opacities": (0.5, 0.7311, "logits"), "scales": (1, np.inf, "logarithms")}
    for role, (low, high, wanted) in ranges.items():
        values = np.array([ends.get(role, 0) for ends in _stored_ranges(study)])
        if low <= values.min() < values.max() <= high:
            message = f"the {role} look activated already, so a reader activates them twice"
            finding = Finding("activated-twice", "warning", role, message, f"store {wanted}")
            finding.cause = (
                f"all of {scene.name(role)} is from {values.min():.4g} to {values.max():.4g}"
            )
            yield for_gaussians(np.broadcast_to(True, scene.count), finding)


@each_part
def _sampled_means(part: Part) -> Values:
    return part.sample("means") if _is_stored(part) else np.zeros(0)


def check_huge_scales(study: Study) -> Iterator[Finding]:
    if not (_is_stored(study) and study.has("scales")):
        return
    sample = np.concatenate(_sampled_means(study))
    limit = _HUGE * np.ptp(sample[np.isfinite(sample)]) if np.isfinite(sample).any() else 0

    def too_large(scales: Values) -> Packed:
        return pack(np.asarray(((scales > limit) & (scales < np.inf)).any(axis=1)))

    if limit and np.max([ends["scales"][1] for ends in _stored_ranges(study)]) > limit:
        huge = join(too_large(part.shaped("scales")) for part in study.parts())
        message = f"{{them}} are over {_HUGE} times as large as the whole scene"
        finding = Finding("huge-scale", "warning", "scales", message, "prune or clamp them")
        finding.effect = "each covers every tile, which can bring a viewer down"
        if huge.any():
            yield for_gaussians(huge, finding)
