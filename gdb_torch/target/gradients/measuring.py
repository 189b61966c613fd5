"""Measures a derivative along one direction, and how far that measurement can be trusted."""

from __future__ import annotations

import math
from typing import Any, Callable, NamedTuple

import torch

from .report import CANNOT_TELL, RIGHT, WRONG

# The steps to try, as powers of two of an element's size. The first is nearly always enough.
_STEPS = {
    torch.float64: (-12, -18, -7, -24),
    torch.float32: (-8, -11, -5, -14),
    torch.float16: (-4, -6, -3),
    torch.bfloat16: (-3, -4, -2),
}
_TOLERANCE = {torch.float64: 1e-5, torch.float32: 5e-3, torch.float16: 0.03, torch.bfloat16: 0.1}
_CLEAR = 0.1  # A measurement says something if it is uncertain by less than this share.


class Measurement(NamedTuple):
    value: float
    uncertainty: float


class Judgement(NamedTuple):
    verdict: str
    best: Measurement


class Differences:
    """`evaluate` gives all outputs as one flat float64 tensor, for a value of the one input.

    The loss is the sum of the outputs times `weights`. `precision` has each one's rounding error.
    """

    def __init__(
        self, evaluate: Callable[[Any], Any], point: Any, weights: Any, precision: Any, dtype: Any
    ) -> None:
        self._evaluate, self._point, self._weights, self._dtype = evaluate, point, weights, dtype
        self._centre = evaluate(point)
        self._is_used = self._centre.isfinite() & (weights != 0)
        self._rounding = (precision * self._centre.abs()).where(self._is_used, 0) * weights.abs()
        magnitude = point.double().abs().nan_to_num(0, 0, 0)
        floor = 0.1 * magnitude.median().item() or 0.1 * magnitude.mean().item() or 0.1
        # A step that is a power of two is added with no rounding.
        self.sizes = magnitude.clamp(min=floor).log2().floor().exp2()

    def judge(self, direction: Any, given: float, typical: float) -> Judgement:
        """`given` is the backward pass's derivative along the direction, and `typical` a usual one.

        It is wrong only if two sizes of step refute it, and all sizes agree with each other. One of
        the two must be long, because rounding inside the function can swallow a short step.
        """
        if not (math.isfinite(given) or self._centre.isfinite().all()):
            # It may belong to an output that is not finite, which no difference can measure.
            return Judgement(CANNOT_TELL, Measurement(math.nan, math.inf))
        steps, claim = _STEPS[self._dtype], Measurement(given, 0)
        found: dict[int, Measurement] = {}
        for power in steps:
            latest = found[power] = self._measure(direction, 2.0**power)
            is_precise = latest.uncertainty <= _TOLERANCE[self._dtype] * max(abs(given), typical)
            if is_precise and self._agree(latest, claim, typical):
                return Judgement(RIGHT, latest)
        best = min(found.values(), key=lambda each: each.uncertainty)
        scale = max(abs(best.value), abs(given) if math.isfinite(given) else 0, typical)
        if not best.uncertainty <= _CLEAR * scale:
            return Judgement(CANNOT_TELL, best)
        if self._agree(best, claim, typical):
            return Judgement(RIGHT, best)
        finite = {power: each for power, each in found.items() if math.isfinite(each.value)}
        refuting = [
            power for power, each in finite.items() if not self._agree(each, claim, typical)
        ]
        is_consistent = all(self._agree(each, best, typical) for each in finite.values())
        is_certain = is_consistent and len(refuting) >= 2 and max(refuting) >= steps[0]
        if is_certain and not best.value:
            is_certain = not self._measure(direction, 2.0 ** max(steps) * 4).value
        return Judgement(WRONG if is_certain else CANNOT_TELL, best)

    def _agree(self, first: Measurement, second: Measurement, typical: float) -> bool:
        size = max(abs(first.value), abs(second.value)) + 0.1 * typical
        allowed = 2 * (first.uncertainty + second.uncertainty) + _TOLERANCE[self._dtype] * size
        return math.isfinite(second.value) and abs(first.value - second.value) <= allowed

    def _measure(self, direction: Any, step: float) -> Measurement:
        """Third and fourth differences are nearly 0 where an output is smooth. What they hold is
        its noise, or a step or a corner nearby, so they are its uncertainty."""
        changes = []
        for multiple in (-2, -1, 1, 2):
            moved = self._point.clone()
            moved += (multiple * step * direction * self.sizes).to(moved.dtype)
            outputs = self._evaluate(moved)
            if outputs.shape != self._centre.shape:
                return Measurement(math.nan, math.inf)
            changes.append((outputs - self._centre).where(self._is_used, 0) * self._weights)
        far_back, back, ahead, far_ahead = changes
        slopes = (8 * (ahead - back) - (far_ahead - far_back)) / 12
        third = (far_ahead - far_back) - 2 * (ahead - back)
        fourth = (far_ahead + far_back) - 4 * (ahead + back)
        has_changed = (far_ahead != 0) | (far_back != 0)
        rounding = self._rounding.where(has_changed, 0).norm() + self._rounding.max()
        roughness = (third.abs() + fourth.abs()).norm() + third.sum().abs()
        value, uncertainty = torch.stack([slopes.sum(), roughness + rounding]).tolist()
        if not math.isfinite(value + uncertainty):
            return Measurement(math.nan, math.inf)
        return Measurement(value / step, uncertainty / step)
