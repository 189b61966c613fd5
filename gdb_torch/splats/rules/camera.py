"""The camera's matrices."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from ...errors import Unavailable
from ...failures.findings import Finding
from .. import cameras
from ..study import Study, Values

ORDER = 40


def _matrices(study: Study, role: str) -> Values:
    """One matrix for each camera. Those that are not finite are reported elsewhere."""
    first = study.shaped(role)
    is_batched = study.scene.profile.conventions.get("batched")
    values = study.values(role)
    if not is_batched or values.size % first.size:
        values = first
    matrices = values.reshape(-1, *first.shape).astype(np.float64)
    return np.asarray(matrices[np.isfinite(matrices).all(axis=(1, 2))])


def _transposed(study: Study, role: str, evidence: str) -> Finding:
    name = study.scene.name(role)
    fix = f"pass {name}.mT" if study.scene.profile.conventions.get("batched") else f"pass {name}.T"
    message = f"{name} is transposed: {evidence}"
    return Finding("camera-transposed", "error", "camera", message, fix)


def check_singular_view(study: Study) -> Iterator[Finding]:
    if not study.has("view"):
        return
    spreads = np.linalg.svd(_matrices(study, "view")[:, :3, :3], compute_uv=False)
    if (spreads[:, -1] <= cameras.SINGULAR * spreads[:, 0]).any():
        message = f"{study.scene.name('view')} is singular: it flattens the scene"
        fix = "pass a world-to-camera matrix"
        yield Finding("camera-singular", "error", "camera", message, fix)


def check_transposes(study: Study) -> Iterator[Finding]:
    if not study.has("view"):
        return
    scene, projection = study.scene, None
    if study.has("projection") and study.array("projection").numel == 16:
        projection = next(iter(_matrices(study, "projection").tolist()), None)
    expects = scene.profile.conventions["transposed_matrices"]
    views = _matrices(study, "view").tolist()
    if expects is None and any(cameras.is_row_major(view, projection) for view in views):
        raise Unavailable(cameras.ROW_MAJOR)
    found = {role for view in views for role in cameras.find_transposed(view, projection, expects)}
    if "view" in found:
        place = "last row" if expects else "last column"
        yield _transposed(study, "view", f"this rasterizer reads the translation from the {place}")
    if "projection" in found:
        evidence = "its w is not the view's depth, but its transpose's is"
        yield _transposed(study, "projection", evidence)
    if "either" in found:
        yield Finding(
            "camera-transposed",
            "error",
            "camera",
            f"one of {scene.name('view')} and {scene.name('projection')} is transposed: "
            "they agree only if they are read in opposite orders",
            "pass both in one order; Inria's family reads the translation from the last row",
        )


def check_intrinsics(study: Study) -> Iterator[Finding]:
    if study.has("intrinsics") and study.scene.profile.conventions["transposed_matrices"] is False:
        matrices = _matrices(study, "intrinsics").tolist()
        if any(map(cameras.has_transposed_intrinsics, matrices)):
            evidence = "this rasterizer reads the principal point from the last column"
            yield _transposed(study, "intrinsics", evidence)
