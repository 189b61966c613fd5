"""Compares two arrays, piece by piece."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
from numpy.typing import NDArray

from ..errors import Error
from ..tensors import dtypes
from ..tensors.array import Array, Reader
from .arrays import load_unpacked, pieces


def _distance(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """0 for equal values, and for two NaNs; infinity if they differ and one is not finite."""
    if a.dtype.kind in "iub" and b.dtype.kind in "iub":  # An x86 long double holds any of them.
        return np.asarray(np.abs(a.astype(np.longdouble) - b).astype(np.float64))
    wide = np.result_type(a, b, np.float64)
    distance = np.abs(a.astype(wide) - b.astype(wide))
    distance[np.isnan(distance)] = np.inf
    distance[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
    return np.asarray(distance)


def compare(
    a: Array, b: Array, read: Reader, progress: Callable[[str], None], rtol: float, atol: float
) -> dict[str, Any]:
    """An element differs if |a - b| > atol + rtol |b|, as in torch.isclose with equal_nan."""
    if a.shape != b.shape:
        raise Error(f"the shapes differ: {list(a.shape)} and {list(b.shape)}")
    is_packed = a.dtype.name == b.dtype.name == dtypes.PACKED_FLOAT4
    if not is_packed:
        dtypes.refuse_packed(a.dtype)
        dtypes.refuse_packed(b.dtype)
    count, largest, relative = 0, 0.0, 0.0
    worst: tuple[float, list[int], Any, Any] | None = None
    for tile, values in pieces(read, progress, a, b, loader=load_unpacked):
        left, right = (np.ravel(each) for each in values)
        distance = _distance(left, right)
        size = np.abs(right.astype(np.result_type(right, np.float64)))
        differs = (distance > atol + rtol * size) | np.isinf(distance)
        largest = max(largest, float(distance.max()))
        relative = max(relative, float(np.nan_to_num(distance / size, nan=0, posinf=np.inf).max()))
        if differs.any():
            count += int(np.count_nonzero(differs))
            at = int(np.argmax(np.where(differs, distance, -1)))
            place = [
                int(n + side.start) for n, side in zip(np.unravel_index(at, values[0].shape), tile)
            ]
            if is_packed:
                place.append(at % 2)  # Which of the element's two numbers.
            found = (-float(distance[at]), place, left[at].item(), right[at].item())
            if worst is None or found[:2] < worst[:2]:
                worst = found
    return {
        "equal": not count,
        "count": count,
        "numel": 2 * a.numel if is_packed else a.numel,
        "shape": list(a.shape),
        "dtypes": [a.dtype.name, b.dtype.name],
        "rtol": rtol,
        "atol": atol,
        "max_abs": _plain(largest),
        "max_rel": _plain(np.inf if np.isinf(largest) else relative),
        "worst_index": worst[1] if worst else None,
        "worst_values": [_plain(worst[2]), _plain(worst[3])] if worst else None,
    }


def _plain(value: Any) -> Any:
    """The number, or its text if strict JSON cannot hold it."""
    return str(value) if isinstance(value, complex) or not np.isfinite(float(value)) else value
