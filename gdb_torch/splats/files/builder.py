"""Builds a scene from a file's Gaussians, whose values are activated as they are read."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...formats.source import Damaged, Source
from ...tensors import dtypes
from ...tensors.array import dense
from .. import profiles
from ..scene import Input, Scene
from .stored_values import Rows, StoredValues

Values = NDArray[Any]

SH_BASE = 0.28209479177387814  # The harmonic of degree 0.
STEP = 1 << 14  # Gaussians whose rows stay in the processor's cache.
_MOST_PACKED = 50_000_000


def anchors_refusal(count: int) -> Damaged:
    """The error for a model whose rows look like Gaussians but are anchors."""
    return Damaged(
        f"it holds {count:,} anchors of Scaffold-GS or a fork of it, and no Gaussians: its "
        "networks make those for each view, so check them as it renders"
    )


def check_packed_count(count: int) -> None:
    """Refuse a compressed file that would take too much memory to unpack."""
    if count > _MOST_PACKED:
        raise Damaged(f"it promises {count:,} Gaussians, and at most {_MOST_PACKED:,} are unpacked")


def most_elements(source: Source) -> int:
    """How many elements one field may have. An expanded or a packed one costs little to store."""
    return 64 * source.size_with_companions + (1 << 16)


def check_count_fits(source: Source, count: int, widest: int = 1) -> None:
    """Refuse more Gaussians than the file can hold, if their widest field has so many numbers."""
    if count * widest > most_elements(source):
        raise Damaged(f"it promises {count:,} Gaussians, far more than it stores")


def with_largest_component(others: Values, largest: Values) -> Values:
    """Unit quaternions, from three components of each and the index of the one that is left out."""
    is_largest, values = largest[:, None] == np.arange(4), np.empty((len(others), 4))
    values[is_largest] = np.sqrt((1 - (others * others).sum(axis=1)).clip(0))
    values[~is_largest] = others.ravel()
    return values


def _sigmoid(logits: Values) -> Values:
    return np.asarray(1 / (1 + np.exp(-logits.astype(np.float32))))


def _exp(logarithms: Values) -> Values:
    return np.asarray(np.exp(logarithms.astype(np.float32)))


class SceneBuilder:
    """Collects a reader for each field of a file's Gaussians. The result is `scene`.

    `scales` is the number of scales that each Gaussian has: 3, or 2 for surfels. `layout` names
    the file's format in the report, if it is not the profile's own.
    """

    def __init__(
        self, source: Source, profile: str, count: int, scales: int, layout: str = ""
    ) -> None:
        base = profiles.load("2dgs" if scales == 2 else profile).popitem()[1]
        # Every program that reads such a file normalises its quaternions.
        adapted = replace(base, conventions={**base.conventions, "normalises_quaternions": True})
        self._source, self._count = source, count
        self.scene = Scene(adapted, "", {**base.defaults, "count": count}, is_raw=True)
        self.scene.layout = layout
        self._stored = StoredValues(STEP)
        self.scene.own_rules.append(self._stored.check)

    def add_scales(self, name: str, width: int, logarithms: Rows) -> None:
        self._stored.log_scales[name] = logarithms
        self.add("scales", f"exp({name})", (width,), lambda *span: _exp(logarithms(*span)))

    def add_opacities(self, name: str, logits: Rows) -> None:
        self._stored.logits[name] = logits
        self.add("opacities", f"sigmoid({name})", (1,), lambda *span: _sigmoid(logits(*span)))

    def add_unbounded_opacities(self, name: str, opacities: Rows) -> None:
        """Add opacities that may be above 1, as they are where Gaussians have been merged."""
        self.scene.most_opacity = math.inf
        self.add("opacities", name, (1,), opacities)

    def add_missing(self, role: str, name: str, problem: str) -> None:
        """Add a field that the file lacks. The report says so, and the others are checked."""
        self.scene.inputs[role] = Input(name, None, problem)

    def add_extra(self, name: str, rows: Rows) -> None:
        """Add numbers that play no known role. They are only searched for NaN and Inf."""
        self._stored.extras[name] = rows

    def add(self, role: str, name: str, row: tuple[int, ...], rows: Rows) -> None:
        """Add a field that needs no activation. `row` is the shape of one Gaussian's values."""
        size = 4 * math.prod(row)

        def read(address: int, length: int) -> Any:
            first, stop = address // size, -(-(address + length) // size)
            values = np.empty((stop - first, *row), np.float32)
            for start in range(first, stop, STEP):
                part = values[start - first : start - first + STEP]
                part[...] = rows(start, start + len(part)).reshape(part.shape)
            return values.reshape(-1).view(np.uint8)[address % size :][:length].data

        array = dense(0, self._source.add_space(read), dtypes.named("float32"), (self._count, *row))
        self.scene.inputs[role] = Input(name, array)
        if role == "sh":
            self.scene.numbers.update(sh_count=row[0], degree=math.isqrt(row[0]) - 1)
