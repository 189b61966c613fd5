"""Measures a derivative along one direction, and how far that measurement can be trusted."""

from __future__ import annotations

import math
from typing import Any, Callable, NamedTuple

import torch

from ...system import log
from .report import CANNOT_TELL, RIGHT, WRONG

# The steps to try, as powers of two of an element's size. The first is nearly always enough.
_STEPS = {
    torch.float64: (-12, -18, -7, -24),
    torch.float32: (-8, -11, -5, -14),
    torch.float16: (-4, -6, -3),
    torch.bfloat16: (-3, -4, -2),
}
# Steps for a function that turns quickly. They can show that a gradient is right, and no more.
_SHORT_STEPS = {torch.float64: (-30, -36), torch.float32: (-17, -20)}
_LONG_STEP = 2.0**-3  # The same, for a function that rounds to 16 bits inside.
_TOLERANCE = {torch.float64: 1e-5, torch.float32: 5e-3, torch.float16: 0.03, torch.bfloat16: 0.1}
_CLEAR = 0.1  # A measurement says something if it is uncertain by less than this share.
_NOISE = 32  # A function's own noise may be so many times the rounding of its outputs.
# What a function raises for a value or a dtype that it does not take.
REFUSALS = (RuntimeError, TypeError, ValueError, IndexError, AssertionError)


class Measurement(NamedTuple):
    value: float
    uncertainty: float
    rounding: float = 0.0  # The part of that which is the rounding of the outputs.
    unseen: float = 0.0  # The part of that for a change which an output's rounding has swallowed.

    @property
    def is_resolved(self) -> bool:
        """Whether the function is smooth at this step, whatever its derivative may be."""
        return self.uncertainty <= _CLEAR * abs(self.value) + _NOISE * self.rounding < math.inf


class Judgement(NamedTuple):
    verdict: str
    best: Measurement
    steps: tuple[float, ...] = ()  # Those that refute a wrong one, shortest first.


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
        rounding = precision * self._centre.abs() * weights.abs()
        self._rounding = torch.where(self._is_used, rounding, 0.0)
        magnitude = point.double().abs().nan_to_num(0, 0, 0)
        floor = 0.1 * magnitude.median().item() or 0.1 * magnitude.mean().item() or 0.1
        # A step that is a power of two is added with no rounding.
        self.sizes = magnitude.clamp(min=floor).log2().floor().exp2()
        self.own_sizes = magnitude.log2().floor().exp2()
        self.has_every_output = bool(self._centre.isfinite().all())

    @property
    def faintest(self) -> Any:
        """For each element, the gradient that the rounding of the outputs could account for."""
        return _NOISE * self._rounding.max() / self.sizes

    def moved(self, direction: Any, step: float) -> Any:
        moved = self._point.clone()
        moved += (step * direction * self.sizes).to(moved.dtype)
        return moved

    def change(self, direction: Any, step: float) -> Any:
        """What each output then adds to the loss. It is NaN if the outputs' shapes change."""
        outputs = self._evaluate(self.moved(direction, step))
        if outputs.shape != self._centre.shape:
            return torch.full_like(self._centre, math.nan)
        return torch.where(self._is_used, outputs - self._centre, 0.0) * self._weights

    def usual_change(self, signs: Any) -> Any:
        """That for a step of every element. It is NaN if the function refuses such a step."""
        with log.expected(*REFUSALS):
            step = 2.0 ** _STEPS[self._dtype][0]
            return self.change(signs.to(self.sizes), step).nan_to_num(0, 0, 0)
        return torch.full_like(self._centre, math.nan)

    def judge(self, direction: Any, given: float, typical: float) -> Judgement:
        """`given` is the backward pass's derivative along the direction, and `typical` a usual one.

        It is wrong only if two sizes of step refute it, and all sizes agree with each other. One of
        the two must be long, because rounding inside the function can swallow a short step.
        """
        if not (math.isfinite(given) or self.has_every_output):
            # It may belong to an output that is not finite, which no difference can measure.
            return Judgement(CANNOT_TELL, Measurement(math.nan, math.inf))
        steps, claim = [2.0**power for power in _STEPS[self._dtype]], Measurement(given, 0)
        found: dict[float, Measurement] = {}
        for step in steps:
            found[step] = self.measure(direction, step)
            if self._confirms(found[step], given, typical):
                return Judgement(RIGHT, found[step])
        best = min(found.values(), key=lambda each: each.uncertainty)
        scale = max(abs(best.value), abs(given) if math.isfinite(given) else 0, typical)
        if best.uncertainty <= _CLEAR * scale and self.agree(best, claim, typical):
            return Judgement(RIGHT, best)
        finite = {step: each for step, each in found.items() if math.isfinite(each.value)}
        refuting = sorted(
            step
            for step, each in finite.items()
            if each.is_resolved and not self.agree(each, claim, typical)
        )
        is_consistent = all(self.agree(each, best, typical) for each in finite.values())
        if is_consistent and len(refuting) >= 2 and refuting[-1] >= steps[0]:
            return Judgement(WRONG, best, tuple(refuting))
        for power in _SHORT_STEPS.get(self._dtype, ()):
            short = self.measure(direction, 2.0**power)
            if short.value and self._confirms(short, given, 0):
                return Judgement(RIGHT, short)
        if self.is_precise and not refuting:
            long = self.measure(direction, _LONG_STEP)
            if long.uncertainty <= _CLEAR * abs(long.value) and self.agree(long, claim, 0):
                return Judgement(RIGHT, long)
        return Judgement(CANNOT_TELL, best)

    def _confirms(self, found: Measurement, given: float, typical: float) -> bool:
        """If the outputs that have moved give the claimed value, the others do not matter."""
        if found.value:
            found = Measurement(found.value, found.uncertainty - found.unseen)
        is_precise = found.uncertainty <= _TOLERANCE[self._dtype] * max(abs(given), typical)
        return is_precise and self.agree(found, Measurement(given, 0), typical)

    def agree(self, first: Measurement, second: Measurement, typical: float) -> bool:
        size = max(abs(first.value), abs(second.value)) + 0.1 * typical
        allowed = 2 * (first.uncertainty + second.uncertainty) + _TOLERANCE[self._dtype] * size
        return math.isfinite(second.value) and abs(first.value - second.value) <= allowed

    def measure(self, direction: Any, step: float) -> Measurement:
        """Third and fourth differences are nearly 0 where an output is smooth. What they hold is
        its noise, or a step or a corner nearby, so they are its uncertainty."""
        changes = [self.change(direction, multiple * step) for multiple in (-2, -1, 1, 2)]
        far_back, back, ahead, far_ahead = changes
        slopes = (8 * (ahead - back) - (far_ahead - far_back)) / 12
        third = (far_ahead - far_back) - 2 * (ahead - back)
        fourth = (far_ahead + far_back) - 4 * (ahead + back)
        has_changed = (far_ahead != 0) | (far_back != 0)
        roughness = (third.abs() + fourth.abs()).norm() + third.sum().abs()
        parts = [slopes.sum(), roughness, torch.where(has_changed, self._rounding, 0.0).norm()]
        value, rough, seen, unseen = (torch.stack([*parts, self._rounding.max()]) / step).tolist()
        if not math.isfinite(value + rough + seen + unseen):
            return Measurement(math.nan, math.inf)
        return Measurement(value, rough + seen + unseen, seen + unseen, unseen)

    @property
    def is_precise(self) -> bool:
        """Whether an element can move by a short step that is no power of two."""
        return self._dtype in _SHORT_STEPS

    @property
    def shortest_steps(self) -> list[float]:
        """The shortest of the usual steps, and then the shorter ones."""
        powers = (min(_STEPS[self._dtype]), *_SHORT_STEPS.get(self._dtype, ()))
        return [2.0**power for power in powers]
