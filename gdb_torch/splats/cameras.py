"""Tests of a camera's matrices, shared by the rules and the watch. Standard library only."""

from __future__ import annotations

from typing import Sequence

Matrix = Sequence[Sequence[float]]

_TOLERANCE = 1e-4
ROW_MAJOR = (
    "the order of the camera's matrices, since this rasterizer's is not known; they are row-major, "
    "and Inria's family takes their transposes"
)
SINGULAR = 1e-6  # The ratio of the least singular value to the greatest.


def transposed(matrix: Matrix) -> Matrix:
    return list(zip(*matrix))


def _are_close(first: Sequence[float], second: Sequence[float]) -> bool:
    return all(abs(a - b) <= _TOLERANCE + 1e-5 * abs(b) for a, b in zip(first, second))


def _is_affine(matrix: Matrix) -> bool:
    return _are_close(matrix[3], (0, 0, 0, 1))


def _belong_together(view: Matrix, projection: Matrix) -> bool:
    """Read as row-major. A perspective matrix copies the view's depth into w."""
    return _is_affine(view) and _are_close(projection[3], view[2])


def find_transposed(
    view: Matrix, projection: Matrix | None, expects_transposed: bool | None
) -> list[str]:
    """Which of "view" and "projection" are the transposes of what the rasterizer reads.

    Where its convention is not known, that is "either" if the two disagree with each other.
    """
    turned = transposed(view)
    if expects_transposed is None:
        if projection is None:
            return []
        other = transposed(projection)
        if _belong_together(turned, other) or _belong_together(view, projection):
            return []
        disagree = _belong_together(view, other) or _belong_together(turned, projection)
        return ["either"] if disagree else []
    if expects_transposed:
        view, turned = turned, view
        projection = projection and transposed(projection)
    if projection and _belong_together(view, projection):
        return []
    found = []
    # With no translation both forms are affine, and only the projection tells which is meant.
    if _is_affine(turned) and (
        not _is_affine(view) or (projection and _belong_together(turned, projection))
    ):
        found.append("view")
        view = turned
    if projection and not _are_close(projection[3], view[2]):
        other = transposed(projection)
        if _are_close(other[3], view[2]):
            found.append("projection")
        elif not found and _belong_together(turned, other):
            found += ["view", "projection"]
    return found


def is_row_major(view: Matrix, projection: Matrix | None) -> bool:
    """Whether the two agree, but only in the order that Inria's family does not use."""
    if projection is None or _belong_together(transposed(view), transposed(projection)):
        return False
    return _belong_together(view, projection)


def has_transposed_intrinsics(intrinsics: Matrix) -> bool:
    """Whether the principal point is in the last row, and not in the last column."""
    (_, _, right_x), (_, _, right_y), (low_x, low_y, _) = intrinsics
    return right_x == right_y == 0 and (low_x != 0 or low_y != 0)


def may_be_singular(view: Matrix) -> bool:
    """True for every view that the rule finds singular, and for hardly any other."""
    (a, b, c, _), (d, e, f, _), (g, h, i, _), _ = view
    determinant = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
    squares = sum(entry * entry for entry in (a, b, c, d, e, f, g, h, i))
    return determinant * determinant <= SINGULAR**2 * squares * squares * squares
