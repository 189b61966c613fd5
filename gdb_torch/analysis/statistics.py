"""Statistics of the finite values of an array, in one pass over its pieces."""

from __future__ import annotations

import math
from typing import Any, Callable

import numpy as np
from numpy.typing import NDArray

from ..errors import Error, Unavailable
from ..ipc.shared_gpu import SharedGpu
from ..system import log
from ..tensors.array import Array, Reader
from . import gpu_moments
from .arrays import load_unpacked, pieces

Values = NDArray[Any]

_MOST_BINS, _MOST_GROUPS = 12, 1 << 16
_CACHED = 1 << 18  # Elements whose float64 copies stay in the processor's cache.
_SQUARES_OVERFLOW = 1e150


class _Moments:
    """For each group: the count, mean and sum of squared deviations, merged by Chan's rule."""

    def __init__(self, groups: int, dtype: np.dtype[Any]) -> None:
        self.count, self.zeros, self.nan, self.posinf, self.neginf = np.zeros((5, groups), np.int64)
        self.mean, self.squares = np.zeros((2, groups), np.longdouble)
        is_float = dtype.kind == "f"
        self._most = np.inf if is_float else np.iinfo(dtype).max
        self._least = -np.inf if is_float else np.iinfo(dtype).min
        self.low, self.high = (np.full(groups, edge, dtype) for edge in (self._most, self._least))

    def add(self, groups: slice, rows: Values) -> bool:
        """Take in one row for each of these groups. Returns whether all values were finite."""
        low, high, count = rows.min(axis=1), rows.max(axis=1), rows.shape[1]
        # NumPy counts booleans several times faster than floats, and fastest with no axis.
        self.zeros[groups] += np.count_nonzero(rows == 0, axis=1 if len(rows) > 1 else None)
        finite: Any = None
        if not (np.isfinite(low).all() and np.isfinite(high).all()):
            finite = np.isfinite(rows)
            self.nan[groups] += np.isnan(rows).sum(axis=1)
            self.posinf[groups] += (rows == np.inf).sum(axis=1)
            self.neginf[groups] += (rows == -np.inf).sum(axis=1)
            low = rows.min(axis=1, where=finite, initial=self._most)
            high = rows.max(axis=1, where=finite, initial=self._least)
            rows, count = np.where(finite, rows, 0), finite.sum(axis=1)
        self.low[groups] = np.minimum(self.low[groups], low)
        self.high[groups] = np.maximum(self.high[groups], high)

        is_huge = rows.itemsize == 8 and np.abs(rows.astype(np.float64)).max() > _SQUARES_OVERFLOW
        wide: Values = rows.astype(np.longdouble if is_huge else np.float64)
        mean = wide.sum(axis=1) / np.maximum(count, 1)
        wide -= mean[:, None]
        if finite is not None:
            wide *= finite
        # The deviations' own sum corrects a mean that was rounded.
        residue = wide.sum(axis=1).astype(np.longdouble) / np.maximum(count, 1)
        squares = np.einsum("ij,ij->i", wide, wide) - residue * residue * count
        total = self.count[groups] + count
        shift = mean + residue - self.mean[groups]
        share = count / np.maximum(total, 1).astype(np.longdouble)
        self.squares[groups] += squares + shift * shift * self.count[groups] * share
        self.mean[groups] += shift * share
        self.count[groups] = total
        return finite is None

    def record(self, group: int) -> dict[str, Any]:
        count = int(self.count[group])
        std = float(np.sqrt(max(0, self.squares[group]) / (count - 1))) if count > 1 else math.nan
        counts = {
            key: int(getattr(self, key)[group]) for key in ("zeros", "nan", "posinf", "neginf")
        }
        return {
            "min": self.low[group].item() if count else None,
            "max": self.high[group].item() if count else None,
            "mean": float(self.mean[group]) if count else None,
            "std": std if math.isfinite(std) else None,
            "finite": count,
            **counts,
        }


class _Histogram:
    """Bins are a power of two wide, so that they merge exactly as the range grows."""

    def __init__(self, is_integral: bool) -> None:
        self._exponent = 0 if is_integral else -1022
        self._counts: dict[int, int] = {}

    def add(self, values: Values, low: float, high: float) -> None:
        """`low` and `high` bound all values so far."""
        edges = self.widen(low, high)
        # Comparing with a dozen edges is faster than computing each value's bin.
        narrow = [edge.astype(values.dtype) for edge in edges] if values.dtype.kind == "f" else []
        if narrow and all(a == b for a, b in zip(narrow, edges)):
            edges = narrow  # The values' own type holds the edges exactly.
        else:
            values = values.astype(np.float64)
        self.count(low, [values.size, *(int(np.count_nonzero(values >= edge)) for edge in edges)])

    def widen(self, low: float, high: float) -> list[np.float64]:
        """Make the bins cover this range, and give the edges that lie inside it."""
        precise = math.frexp(max(-low, high))[1] - 52
        exponent = max(
            self._exponent, precise, math.frexp(high / 32 - low / 32)[1] if high > low else precise
        )
        while math.ldexp(high, -exponent) // 1 - math.ldexp(low, -exponent) // 1 >= _MOST_BINS:
            exponent += 1
        if not (low or high):
            exponent = self._exponent
        merged: dict[int, int] = {}
        for number, count in self._counts.items():
            number >>= exponent - self._exponent
            merged[number] = merged.get(number, 0) + count
        self._exponent, self._counts = exponent, merged
        numbers = range(int(low // 2.0**exponent) + 1, int(high // 2.0**exponent) + 1)
        return [np.float64(number * 2.0**exponent) for number in numbers]

    def count(self, low: float, above: list[int]) -> None:
        """`above` has the number of new values, and then how many reach each of those edges."""
        first = int(low // 2.0**self._exponent)
        for number, (wider, narrower) in enumerate(zip(above, [*above[1:], 0]), first):
            self._counts[number] = self._counts.get(number, 0) + wider - narrower

    def record(self) -> dict[str, Any] | None:
        if not self._counts:
            return None
        numbers = range(min(self._counts), max(self._counts) + 2)
        largest = float(np.finfo(np.float64).max)
        edges = [max(-largest, min(largest, number * 2.0**self._exponent)) for number in numbers]
        return {"edges": edges, "counts": [self._counts.get(number, 0) for number in numbers[:-1]]}


def _real(values: Values) -> Values:
    if values.dtype.kind == "c":
        return np.where(np.isnan(values), np.nan, np.abs(values.astype(np.complex128)))
    wider = {"bool": np.uint8, "float16": np.float32}.get(values.dtype.name)
    return values.astype(wider) if wider else values


def summarise(
    array: Array,
    read: Reader,
    progress: Callable[[str], None],
    dim: int | None = None,
    bins: bool = True,
    gpu: SharedGpu | None = None,
) -> dict[str, Any]:
    """The record of `torch-tensor-stats --json`. With `dim`, it also covers each index along it."""
    if dim is not None:
        if not -len(array.shape) <= dim < len(array.shape):
            raise Error(f"there is no dimension {dim} in the shape {list(array.shape)}")
        if array.shape[dim] > _MOST_GROUPS:
            raise Error(f"--dim gives a line for each index, and {array.shape[dim]:,} are too many")
        dim %= len(array.shape)
    elif gpu and (found := summarise_on_gpu(array, gpu, bins)):
        return found
    dtype = _type_of_extremes(array)
    whole, histogram = _Moments(1, dtype), _Histogram(dtype.kind != "f")
    groups = _Moments(0 if dim is None else array.shape[dim], dtype)
    first_bad: tuple[int, ...] | None = None
    for tile, (values,) in pieces(read, progress, array, loader=load_unpacked):
        values = _real(values)
        flat, is_finite = values.ravel("K"), True
        for start in range(0, flat.size, _CACHED):
            part = flat[start : start + _CACHED]
            if not whole.add(slice(1), part[None]):
                part, is_finite = part[np.isfinite(part)], False
            if part.size and bins:
                histogram.add(part, float(whole.low[0]), float(whole.high[0]))
        if not is_finite:
            local = np.unravel_index(np.argmin(np.isfinite(values)), values.shape)
            bad = tuple(int(at + side.start) for at, side in zip(local, tile))
            first_bad = bad if first_bad is None else min(bad, first_bad)
        if dim is not None:
            groups.add(tile[dim], np.moveaxis(values, dim, 0).reshape(values.shape[dim], -1))
    record = _record(array, whole, histogram, first_bad)
    if dim is not None:
        record.update(dim=dim, along=[*map(groups.record, range(array.shape[dim]))])
    return record


def summarise_on_gpu(array: Array, gpu: SharedGpu, bins: bool) -> dict[str, Any] | None:
    """As `summarise`, in two passes of a kernel. It is None if that cannot, or need not, be."""
    with log.expected(Unavailable):
        return _summarise_on_gpu(array, gpu, bins) if gpu_moments.suits(array) else None
    return None


def _summarise_on_gpu(array: Array, gpu: SharedGpu, bins: bool) -> dict[str, Any] | None:
    dtype = _type_of_extremes(array)
    whole, histogram = _Moments(1, dtype), _Histogram(dtype.kind != "f")
    found = gpu_moments.measure(gpu, array)
    for key in ("count", "zeros", "nan", "posinf", "neginf"):
        getattr(whole, key)[0] = found[key].sum()
    count, first_bad = int(whole.count[0]), None
    if count < array.numel:
        first_bad = tuple(map(int, np.unravel_index(int(found["first_bad"].min()), array.shape)))
    if not count:
        return _record(array, whole, histogram, first_bad)
    suffix = "" if dtype.kind == "f" else "_integer"
    whole.low[0], whole.high[0] = found[f"low{suffix}"].min(), found[f"high{suffix}"].max()
    low, high = float(whole.low[0]), float(whole.high[0])
    if max(-low, high) > _SQUARES_OVERFLOW / count:
        return None
    centre = min(high, max(low, float(found["sum"].sum(dtype=np.longdouble) / count)))
    edges = histogram.widen(low, high) if bins else []
    found = gpu_moments.measure(gpu, array, centre, edges)
    residue = found["sum"].sum(dtype=np.longdouble) / count  # It corrects the rounded centre.
    whole.mean[0] = centre + residue
    whole.squares[0] = found["squares"].sum(dtype=np.longdouble) - residue * residue * count
    if bins:
        histogram.count(low, [count, *found["above"][:, : len(edges)].sum(axis=0).tolist()])
    return _record(array, whole, histogram, first_bad)


def _type_of_extremes(array: Array) -> np.dtype[Any]:
    if array.dtype.kind == "bool":
        return np.dtype(np.uint8)
    return np.dtype(array.dtype.name if array.dtype.kind == "int" else np.float64)


def _record(
    array: Array, whole: _Moments, histogram: _Histogram, first_bad: tuple[int, ...] | None
) -> dict[str, Any]:
    return {
        "shape": list(array.shape),
        "dtype": array.dtype.name,
        "device": array.device,
        **whole.record(0),
        "first_nonfinite": None if first_bad is None else list(first_bad),
        "histogram": histogram.record(),
    }
