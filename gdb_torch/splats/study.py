"""A scene's values, whole or in parts, and what follows from them."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from ..analysis.arrays import load, load_run, pieces
from ..errors import Unavailable
from ..tensors.array import Array, Reader
from . import model
from .findings import Mask
from .roles import PER_GAUSSIAN, PER_GAUSSIAN_BUFFERS
from .scene import Scene

Values = NDArray[Any]

PART = 1 << 17  # Gaussians that are in memory at a time.
_KEPT_BYTES = 30 << 20
_DIVIDED = (*PER_GAUSSIAN, *PER_GAUSSIAN_BUFFERS)


class Study:
    """Reads the values of a scene for the rules and queries.

    `values`, `shaped` and `projection` keep their results, so for anything with a row for each
    Gaussian, ask each of `parts()` instead.
    """

    def __init__(self, scene: Scene, read: Reader, progress: Callable[[str], None]) -> None:
        self.scene, self.read, self.progress = scene, read, progress
        self.offenders: dict[str, Mask] = {}  # The Gaussians that have each fault found so far.
        self.surveyed: dict[Any, list[Any] | Unavailable] = {}
        self._values: dict[str, Values] = {}
        self._part: Part | None = None
        self.start = 0  # The number of its first Gaussian.

    def seen_through(self, scene: Scene, **camera: Values) -> Study:
        """The same Gaussians, seen by another camera."""
        other = Study(scene, self.read, self.progress)
        other.offenders, other._values = self.offenders, {**self._values, **camera}
        return other

    def array(self, role: str) -> Array:
        found = self.scene.inputs.get(role) or self.scene.buffers.get(role)
        if found is None or found.array is None:
            raise Unavailable(found.problem if found else f"{role} is not in scope")
        return found.array

    def has(self, *roles: str) -> bool:
        found = (self.scene.inputs.get(role) or self.scene.buffers.get(role) for role in roles)
        return all(each and each.array for each in found)

    def values(self, role: str) -> Values:
        if role not in self._values:
            self._values[role] = load(self.array(role), self.read)
        return self._values[role]

    def _shape(self, role: str, size: int) -> tuple[int, ...]:
        shape = self.scene.shape(role)
        if shape is None or size != math.prod(shape):
            raise Unavailable(f"{self.scene.name(role)} has the wrong shape")
        return shape

    def shaped(self, role: str) -> Values:
        """The values in the shape that the rasterizer expects. Of several cameras, the first."""
        shape, values = self.scene.shape(role), self.values(role)
        if shape and self.scene.profile.conventions.get("batched") and role not in PER_GAUSSIAN:
            values = values.reshape(-1)[: math.prod(shape)]
        return values.reshape(self._shape(role, values.size))

    def parts(self) -> Iterator[Part]:
        """The Gaussians in parts that each fit in memory. An empty scene has one part."""
        # Once it has seen a block this large freed, glibc stops returning smaller ones to the
        # system, and each part is spared their page faults.
        np.empty(_KEPT_BYTES, np.uint8)
        for start in range(0, max(1, self.scene.count), PART):
            self.progress(f"reading the Gaussians: {100 * start // max(1, self.scene.count)}%")
            yield self.part_of(start)

    def part_of(self, index: int) -> Part:
        start = index - index % PART
        if self._part is None or self._part.start != start:
            self._part = Part(self, start)
        return self._part

    def gather(self, indices: Values, rows_of: Callable[[Part], Values]) -> Values:
        """These Gaussians' rows of a table that `rows_of` gives for each part."""
        return _gather(indices, lambda start: rows_of(self.part_of(start)))

    def run(self, role: str, start: int, stop: int) -> Values:
        """The elements from `start` to `stop`, counted in row-major order."""
        return load_run(self.array(role), self.read, start, stop)

    def count_where(self, role: str, test: Callable[[Values], Mask]) -> int:
        found = pieces(self.read, self.progress, self.array(role))
        return sum(int(np.count_nonzero(test(values))) for _, (values,) in found)

    def rows(self, role: str, start: int) -> Values:
        """One part's worth of rows, from `start`, of a tensor between gsplat's stages."""
        size, rows = self.array(role).numel, int(self.scene.numbers["rows"])
        if not rows or size % rows:
            raise Unavailable(f"{self.scene.name(role)} does not have a row for each of means2d's")
        width, stop = size // rows, min(rows, start + PART)
        return self.run(role, start * width, stop * width).reshape(stop - start, width)

    def row_starts(self) -> range:
        return range(0, int(self.scene.numbers.get("rows", 0)), PART)

    def by_row(self, role: str, rows: Values) -> Values:
        """The chosen rows of a tensor between gsplat's stages."""
        return _gather(rows, lambda start: self.rows(role, start))

    def owners(self, rows: Values) -> Values:
        """The Gaussians of these rows, or the rows themselves where the inputs are not in scope."""
        if not self.has("means"):
            return rows
        scenes = self.scene.scenes
        each = self.scene.count // scenes
        if not self.has("gaussian_ids"):  # Each scene has a row for each camera and Gaussian.
            in_scene = rows // (int(self.scene.numbers["rows"]) // scenes)
            return np.asarray(in_scene * each + rows % each)
        owners = self.by_row("gaussian_ids", rows)[:, 0]
        in_scene = self.by_row("batch_ids", rows)[:, 0] if scenes > 1 else np.zeros_like(owners)
        if ((owners < 0) | (owners >= each) | (in_scene < 0) | (in_scene >= scenes)).any():
            raise Unavailable("gaussian_ids names a Gaussian that does not exist")
        return np.asarray(in_scene * each + owners)

    def row(self, array: Array, index: int) -> Values:
        """One Gaussian's values in the array, flattened."""
        if self.scene.profile.conventions.get("batched"):
            width = array.numel // self.scene.count
            return load_run(array, self.read, index * width, (index + 1) * width)
        return load(array.rows(index, index + 1), self.read).reshape(-1)

    @cached_property
    def _projection(self) -> model.Projection | Unavailable:
        try:
            return model.project(self.scene, self.shaped, self.values, self.start)
        except Unavailable as error:
            return error.with_traceback(None)

    def projection(self) -> model.Projection:
        """What the rasterizer's first stage will make of the inputs. Raises Unavailable."""
        if isinstance(self._projection, Unavailable):
            raise model.NotModelled(f"the projection was not modelled: {self._projection}")
        return self._projection


class Part(Study):
    """A study of `count` neighbouring Gaussians. Its scene still describes them all."""

    def __init__(self, whole: Study, start: int) -> None:
        super().__init__(whole.scene, whole.read, whole.progress)
        self._values = whole._values  # Such as the camera's.
        self._own: dict[str, Values] = {}
        self.start, self.count = start, min(PART, whole.scene.count - start)
        self.span = slice(start, start + self.count)

    def values(self, role: str) -> Values:
        """The part's own rows of a role that has one for each Gaussian, or all of any other."""
        if role not in _DIVIDED:
            return super().values(role)
        if role not in self._own:
            width = self.array(role).numel // max(1, self.scene.count)
            run = self.run(role, self.span.start * width, self.span.stop * width)
            self._own[role] = run.reshape(self.count, width)
        return self._own[role]

    def shaped(self, role: str) -> Values:
        if role not in _DIVIDED:
            return super().shaped(role)
        _, *row = self._shape(role, self.array(role).numel)
        return self.values(role).reshape(self.count, *row)

    def sample(self, role: str) -> Values:
        """Its share of about 65,000 rows that are spread evenly over the scene."""
        step = max(1, self.scene.count >> 16)
        return self.shaped(role)[-self.start % step :: step].copy()


def _gather(indices: Values, from_start: Callable[[int], Values]) -> Values:
    order = np.argsort(indices, kind="stable")
    ordered = indices[order].astype(np.int64)
    starts = np.unique(ordered // PART * PART).tolist() or [0]
    groups = np.split(ordered, np.searchsorted(ordered, starts[1:]))
    rows = np.concatenate([from_start(start)[own - start] for start, own in zip(starts, groups)])
    return np.asarray(rows[np.argsort(order)])
