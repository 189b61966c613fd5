"""A scene's values, each read once, and what follows from them."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, Callable

import numpy as np
from numpy.typing import NDArray

from ..analysis.arrays import load
from ..errors import Unavailable
from ..tensors.array import Array, Reader
from . import model
from .findings import Mask
from .scene import PER_GAUSSIAN, Scene

Values = NDArray[Any]


class Study:
    def __init__(self, scene: Scene, read: Reader, progress: Callable[[str], None]) -> None:
        self.scene, self.read, self.progress = scene, read, progress
        self.offenders: dict[str, Mask] = {}  # For each error about values: whom it concerns.
        self._values: dict[str, Values] = {}

    def through(self, scene: Scene, **camera: Values) -> Study:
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
            self.progress(f"reading {self.scene.name(role)}")
            self._values[role] = load(self.array(role), self.read)
        return self._values[role]

    def shaped(self, role: str) -> Values:
        """The values in the shape that the rasterizer expects. Of several cameras, the first."""
        shape, values = self.scene.shape(role), self.values(role)
        if shape and self.scene.profile.conventions.get("batched") and role not in PER_GAUSSIAN:
            values = values.reshape(-1)[: math.prod(shape)]
        if shape is None or values.size != math.prod(shape):
            raise Unavailable(f"{self.scene.name(role)} has the wrong shape")
        return values.reshape(shape)

    def by_row(self, role: str) -> Values:
        """One of gsplat's tensors between stages, with a row for each row of means2d."""
        values, rows = self.values(role), int(self.scene.numbers["rows"])
        if not rows or values.size % rows:
            raise Unavailable(f"{self.scene.name(role)} does not have a row for each of means2d's")
        return values.reshape(rows, -1)

    def owners(self, rows: Values) -> Values:
        """The Gaussians of these rows, or the rows themselves where the inputs are not in scope."""
        if not self.has("means"):
            return rows
        if len(self.array("means").shape) > 2:
            raise Unavailable("the rows of a batch of scenes are not traced to their Gaussians")
        if self.has("gaussian_ids"):
            return np.asarray(self.values("gaussian_ids")[rows])
        return rows % self.scene.count

    def row(self, array: Array, index: int) -> Values:
        if self.scene.profile.conventions.get("batched"):
            return np.asarray(load(array, self.read).reshape(self.scene.count, -1)[index])
        return load(array.rows(index, index + 1), self.read).reshape(-1)

    @cached_property
    def _projection(self) -> model.Projection | Unavailable:
        try:
            return model.project(self.scene, self.shaped, self.progress)
        except Unavailable as error:
            return error

    def projection(self) -> model.Projection:
        """What the rasterizer's first stage will make of the inputs. Raises Unavailable."""
        if isinstance(self._projection, Unavailable):
            raise Unavailable(f"the projection was not modelled: {self._projection}")
        return self._projection
