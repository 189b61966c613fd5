"""Rules over the values of one input. Each marks the rows of a chunk that break it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

import numpy as np
from numpy.typing import NDArray

from .scene import PER_CALL, PER_GAUSSIAN

Rows = NDArray[Any]  # One row a Gaussian, flattened.
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Rule:
    name: str
    severity: str
    roles: tuple[str, ...]
    message: str  # With {variable}.
    fix: str
    check: Callable[[Rows], Mask]


RULES: list[Rule] = []


def rule(
    name: str, severity: str, roles: tuple[str, ...], message: str, fix: str
) -> Callable[[Callable[[Rows], Mask]], Callable[[Rows], Mask]]:
    def add(check: Callable[[Rows], Mask]) -> Callable[[Rows], Mask]:
        RULES.append(Rule(name, severity, roles, message, fix, check))
        return check

    return add


@rule(
    "non-finite",
    "error",
    (*PER_GAUSSIAN, *PER_CALL),
    "{variable} holds NaN or Inf",
    "find the step that first makes {variable} non-finite; until then, leave these out",
)
def non_finite(rows: Rows) -> Mask:
    finite = np.isfinite(rows)
    return np.zeros(len(rows), bool) if finite.all() else np.asarray(~finite.all(axis=1))


@rule(
    "not-positive-definite",
    "error",
    ("covariances",),
    "{variable} is not positive definite",
    "build covariances as R S S^T R^T, or clamp their eigenvalues",
)
def indefinite(rows: Rows) -> Mask:
    """An eigenvalue is negative by more than rounding explains, so flat Gaussians pass."""
    if rows.shape[1] == 9:
        rows = rows[:, [0, 1, 2, 4, 5, 8]]
    if rows.shape[1] != 6 or rows.dtype.kind != "f":
        return np.zeros(len(rows), bool)
    entries = rows.T.astype(np.float64, order="C")
    largest = np.abs(entries).max(axis=0)
    xx, xy, xz, yy, yz, zz = entries / largest
    slack = 32 * float(np.finfo(np.float32).eps)
    xx, yy, zz = xx + slack, yy + slack, zz + slack
    minor = xx * yy - xy * xy
    determinant = zz * minor - xx * yz * yz - yy * xz * xz + 2 * xy * xz * yz
    # Sylvester's criterion. Rows that are all zeros, or not finite, compare false.
    return np.asarray((xx <= 0) | (minor <= 0) | (determinant <= 0))
