"""Looks for an innocent reason why differences disagree with a backward pass at one element.

Differences give the mean slope over a step, of the function as it is rounded. A right backward pass
gives another number at a tie or a corner, where the function turns within the step, and where
rounding inside the function swallows the step.
"""

from __future__ import annotations

import math
from typing import Any, Callable

from ...system import log
from .measuring import REFUSALS, Differences, Measurement
from .report import CANNOT_TELL, WRONG

ROUNDED = "rounded"  # It cannot be told, because the function rounds the element coarsely.

# Shares of a step. They have no common measure, so no wave has the same phase at all of them.
_OFFSETS = (0.381966, 0.707107, 1.259921, 1.847759)
_REACH = 64  # The longest move, in the element's size or in units of 1, whichever is larger.


class Suspect:
    """`direction` moves the element by `size`. `claim_at` gives its gradient at another point."""

    def __init__(
        self,
        differences: Differences,
        direction: Any,
        size: float,
        claim_at: Callable[[Any], float],
    ) -> None:
        self._differences, self._direction = differences, direction
        self._size, self._claim_at = size, claim_at

    def verdict(self, given: float, best: Measurement, steps: tuple[float, ...]) -> str:
        """`best` is the measurement that refutes `given`, as each of these steps does."""
        if not self._holds_off_the_grid(best, steps):
            return CANNOT_TELL
        if not math.isfinite(given):
            return WRONG
        if self._holds_between_jumps(given, best):
            return CANNOT_TELL
        error = abs(given - best.value)
        if not all(self._is_steady(given, error, step) for step in steps[:2]):
            return CANNOT_TELL
        distances = self._distances(steps[-1])
        returns = (self._comes_round(given, error, distances, side) for side in (-1, 1))
        if all(end and self._is_stair(given - best.value, end, steps[0]) for end in returns):
            return ROUNDED
        if best.value:
            return WRONG
        flat = [self._is_flat(given, distances, side) for side in (-1, 1)]
        # With 16 bits, rounding alone can leave a function flat on both sides.
        return (
            WRONG if any(flat) and (self._differences.is_precise or not all(flat)) else CANNOT_TELL
        )

    def _claim(self, distance: float) -> float:
        with log.expected(*REFUSALS):
            return self._size * self._claim_at(self._differences.moved(self._direction, distance))
        return math.nan

    def _change(self, distance: float) -> float:
        """That of the loss, from the element's own value to there."""
        with log.expected(*REFUSALS):
            return float(self._differences.change(self._direction, distance).sum())
        return math.nan

    def _holds_off_the_grid(self, best: Measurement, steps: tuple[float, ...]) -> bool:
        """A step that is a power of two may hold a whole number of the function's periods."""
        differences = self._differences
        if not differences.is_precise:
            return True
        found = (differences.measure(self._direction, _OFFSETS[1] * step) for step in steps)
        return any(each.is_resolved and differences.agree(each, best, 0) for each in found)

    def _holds_between_jumps(self, given: float, best: Measurement) -> bool:
        """Whether a step that is short enough to miss the jumps of a `floor` gives the claim."""
        differences = self._differences
        for step in differences.shortest_steps:
            found = differences.measure(self._direction, _OFFSETS[1] * step)
            if found.is_resolved:
                fits_claim = differences.agree(found, Measurement(given, 0), 0)
                return fits_claim and not differences.agree(found, best, 0)
        return False

    def _is_steady(self, given: float, error: float, step: float) -> bool:
        """Whether the backward pass itself claims about the same all along the step."""
        for offset in _OFFSETS:
            before, after = self._claim(-offset * step), self._claim(offset * step)
            is_straight = abs((before + after) / 2 - given) <= error / 4
            if not (is_straight and abs(after - before) <= max(error, abs(given))):
                return False
        return True

    def _distances(self, step: float) -> list[float]:
        distances = [_OFFSETS[2] * step]
        while 3 * distances[-1] * self._size <= _REACH * max(self._size, 1):
            distances.append(3 * distances[-1])
        return distances

    def _comes_round(self, given: float, error: float, distances: list[float], side: int) -> float:
        """The first longer move over which the slope is the claimed one after all, or 0."""
        for distance in (side * each for each in distances):
            halfway, there = self._claim(distance / 2), self._claim(distance)
            if not abs(halfway - given) + abs(there - given) <= error:
                break
            mean_claim = (given + 4 * halfway + there) / 6
            if abs(self._change(distance) / distance - mean_claim) <= error / 3:
                return distance
        return 0.0

    def _is_stair(self, excess: float, end: float, step: float) -> bool:
        """Whether the claim exceeds the local slope all the way, so that jumps make up for it."""
        for distance in (end * offset / 2 for offset in _OFFSETS):
            before, there, after = (self._change(distance + each) for each in (-step, 0, step))
            wanted = self._claim(distance) - excess
            slopes = ((there - before) / step, (after - there) / step)  # One may hold a jump.
            if not any(abs(slope - wanted) <= abs(excess) * 0.6 for slope in slopes):
                return False
        return True

    def _is_flat(self, given: float, distances: list[float], side: int) -> bool:
        """Whether the function stays flat on that side, while the backward pass keeps its claim.

        So it is beyond a clamp. A stair of rounding ends, and in a tail the claim fades.
        """
        furthest = 0.0
        for distance in distances:
            change = self._change(side * distance)
            if math.isnan(change):
                break
            if change:
                return False
            furthest = distance
        return bool(furthest) and abs(self._claim(side * furthest)) >= abs(given) / _REACH
