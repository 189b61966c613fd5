"""The camera's matrices."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from ..findings import Finding
from ..study import Study, Values


def _row_major(study: Study, role: str) -> Values:
    matrix = study.shaped(role).astype(np.float64)
    return matrix.T if study.scene.profile.conventions["transposed_matrices"] else matrix


def _is_affine(matrix: Values) -> bool:
    return bool(np.allclose(matrix[3], [0, 0, 0, 1], atol=1e-4))


def _transposed(study: Study, role: str, evidence: str) -> Finding:
    name = study.scene.name(role)
    return Finding(
        "camera-transposed",
        "error",
        "camera",
        f"{name} is transposed: {evidence}",
        f"pass {name}.T",
    )


def check_view(study: Study) -> Iterator[Finding]:
    if not study.has("view") or not np.isfinite(view := _row_major(study, "view")).all():
        return
    singular_values = np.linalg.svd(view[:3, :3], compute_uv=False)
    if singular_values[-1] <= 1e-6 * singular_values[0]:
        message = f"{study.scene.name('view')} is singular: it flattens the scene"
        yield Finding(
            "camera-singular", "error", "camera", message, "pass a world-to-camera matrix"
        )
    expects = study.scene.profile.conventions["transposed_matrices"]
    if expects is not None and not _is_affine(view) and _is_affine(view.T):
        place = "last row" if expects else "last column"
        yield _transposed(study, "view", f"this rasterizer reads the translation from the {place}")


def check_projection(study: Study) -> Iterator[Finding]:
    if not study.has("view", "projection"):
        return
    if study.scene.profile.conventions["transposed_matrices"] is None:
        return
    view, projection = _row_major(study, "view"), _row_major(study, "projection")
    depth = view[2] if _is_affine(view) else view.T[2]  # A perspective matrix copies it into w.
    if not np.allclose(projection[3], depth, atol=1e-4) and np.allclose(
        projection.T[3], depth, atol=1e-4
    ):
        yield _transposed(
            study, "projection", "its w is not the view's depth, but its transpose's is"
        )
