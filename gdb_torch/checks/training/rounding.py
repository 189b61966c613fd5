"""Finds the parameters that have gradients, and yet stay as they began."""

from __future__ import annotations

import statistics
import weakref
from dataclasses import dataclass
from typing import Any

from ...failures.findings import Finding
from .training import Stepper, Training, elements_of, in_words, paths_of, sample_of, verb_for

_MOST_SAMPLED = 512
_FIRST_LOOK, _FIRST_VERDICT = 3, 10  # Steps. Each later look is after twice as many.
_MOSTLY = 0.9
_LEAST_USUAL_RATE = 1e-7
_NOISE = 1e-3  # A gradient below this share of a usual one is such as a bias's before a norm.


@dataclass
class _Sampled:
    first: Any  # Its sample after the first step.
    rate: float  # Its learning rate at the latest look.
    is_rate_rising: bool = False
    has_had_only_zeros: bool = True
    # These three are from the latest look.
    gradient: float = 0.0
    unmoved: float = 0.0  # The share of its elements with a gradient that are as they began.
    does_it_round: bool = False


class Rounding:
    def __init__(self, training: Training) -> None:
        self._training = training
        self._open: weakref.WeakKeyDictionary[Stepper, dict[int, _Sampled]]
        self._open = weakref.WeakKeyDictionary()
        self._usual: weakref.WeakKeyDictionary[
            Stepper, tuple[int, float]
        ]  # How many, and how large.
        self._usual = weakref.WeakKeyDictionary()

    def after_step(self, stepper: Stepper) -> None:
        rounds = stepper.steps // _FIRST_VERDICT
        is_verdict = stepper.steps % _FIRST_VERDICT == 0 and rounds & (rounds - 1) == 0
        if stepper.steps == 1:
            found = _with_gradients(stepper)
            found = found[:: len(found) // _MOST_SAMPLED + 1]
            self._open[stepper] = {
                id(each): _Sampled(sample_of(elements_of(each)), rate) for each, rate in found
            }
        elif self._open.get(stepper) and (is_verdict or stepper.steps == _FIRST_LOOK):
            self._look(stepper)
            if is_verdict:
                self._judge(stepper)

    def finish(self, stepper: Stepper) -> None:
        """What its last steps have moved is known only from a look."""
        if self._open.get(stepper) and _FIRST_LOOK <= stepper.steps < _FIRST_VERDICT:
            known = self._open[stepper]
            for each in stepper.parameters:
                one = known.get(id(each))
                is_in_doubt = one and not one.has_had_only_zeros
                if one and is_in_doubt and _share_unmoved(each, one.first, None) < _MOSTLY:
                    del known[id(each)]
            self._judge(stepper)

    def _look(self, stepper: Stepper) -> None:
        torch, before = self._training.torch, self._open[stepper]
        is_sgd = isinstance(stepper.optimiser(), torch.optim.SGD)
        still, sizes = {}, []
        for each, rate in _with_gradients(stepper):
            known = before.get(id(each))
            if known is None:
                continue
            gradient = sample_of(elements_of(each.grad)).double().abs().nan_to_num(0, 0, 0)
            known.gradient = float(gradient.max())
            sizes.append(known.gradient)
            known.is_rate_rising, known.rate = rate > known.rate, rate
            known.has_had_only_zeros &= not (known.gradient or elements_of(each.grad).any())
            known.unmoved = _share_unmoved(each, known.first, gradient > 0)
            if known.has_had_only_zeros or known.unmoved >= _MOSTLY:
                # Adam and its kin move an element by about the learning rate.
                update = rate * gradient if is_sgd else rate
                spacing = known.first.double().abs() * torch.finfo(known.first.dtype).eps
                known.does_it_round = float((update < spacing).double().mean()) >= _MOSTLY
                still[id(each)] = known
        self._usual.setdefault(stepper, (len(sizes), statistics.median(sizes or [0])))
        self._open[stepper] = still

    def _judge(self, stepper: Stepper) -> None:
        known = self._open[stepper]
        ripe = [
            (each, known.pop(id(each)))
            for each in stepper.parameters
            if id(each) in known and known[id(each)].rate and not known[id(each)].is_rate_rising
        ]
        count, usual = self._usual.get(stepper, (0, 0.0))
        stuck = [
            (each, one)
            for each, one in ripe
            if one.does_it_round and one.gradient > _NOISE * usual and not one.has_had_only_zeros
        ]
        is_all = bool(stuck) and len(ripe) == count and all(one.unmoved == 1 for _, one in stuck)
        # A model that has converged has tiny gradients, and is not stuck.
        is_all = is_all and all(
            one.first.element_size() == 2 or one.rate < _LEAST_USUAL_RATE for _, one in stuck
        )
        if not is_all:  # In float32 some small gradient is lost in many a healthy model.
            stuck = [(each, one) for each, one in stuck if one.first.element_size() == 2]
        if stuck:
            self._report_stuck(stepper, stuck, is_all)
        if zeros := [each for each, one in ripe if one.has_had_only_zeros]:
            self._report_zeros(stepper, zeros)

    def _report_stuck(
        self, stepper: Stepper, stuck: list[tuple[Any, _Sampled]], is_all: bool
    ) -> None:
        paths = paths_of(self._training.names_of([each for each, _ in stuck]))
        one = stuck[0][1]
        dtype, size = str(one.first.dtype).rpartition(".")[2], float(one.first.abs().median())
        spacing = size * self._training.torch.finfo(one.first.dtype).eps
        adverb = "never" if all(each.unmoved == 1 for _, each in stuck) else "hardly"
        moves = verb_for(paths, "moves", "move")
        lines = [
            f"{in_words(paths)} {adverb} {moves}, because the update rounds to nothing in {dtype}",
            f"in {paths[0]}, {one.unmoved:.0%} of the sampled elements with a gradient are the "
            f"same after {stepper.steps:,} steps as after the first",
            f"its learning rate is {one.rate:g}; near {size:.2g}, a typical element, the values of "
            f"{dtype} are up to {spacing:.1g} apart",
        ]
        fix = "raise the learning rate"
        if one.first.element_size() == 2:
            fix = f"keep the parameters in float32 and use autocast, or {fix}"
        severity = "error" if is_all else "warning"
        self._training.report(
            Finding("update-rounds-away", severity, paths[0], "\n".join(lines), fix)
        )

    def _report_zeros(self, stepper: Stepper, zeros: list[Any]) -> None:
        """An expert that is given no token gets zeros too, but others like it get more."""
        keys = set(map(id, zeros))
        others = [each for each in stepper.parameters if id(each) not in keys]
        names = self._training.names_of([*zeros, *others])
        learning = [each for each in names[len(zeros) :] if each.path]
        # A bias may cancel out, as in a critic's last layer.
        known = {each.kind for each in learning} | {each.module for each in learning if each.module}
        lonely = [each for each in names[: len(zeros)] if not {each.kind, each.module} & known]
        if paths := paths_of(lonely):
            message = (
                f"the gradient of {in_words(paths)} was all zeros in each step that was examined"
            )
            fix = (
                "look on the way to the loss for round, sign, a clamp, a factor of 0, "
                "or float16 with no GradScaler"
            )
            self._training.report(Finding("zero-gradient", "warning", paths[0], message, fix))


def _with_gradients(stepper: Stepper) -> list[tuple[Any, float]]:
    """The plain parameters that have a plain gradient, each with its learning rate."""
    return [
        (each, float(group.get("lr") or 0))
        for group in stepper.groups
        for each in group["params"]
        if each.requires_grad
        and elements_of(each) is not None
        and elements_of(each.grad) is not None
    ]


def _share_unmoved(parameter: Any, first: Any, among: Any) -> float:
    """It is 0 for one that has got another size, type or device."""
    elements = elements_of(parameter)
    now = first[:0] if elements is None else sample_of(elements)
    if (now.shape, now.dtype, now.device) != (first.shape, first.dtype, first.device):
        return 0.0
    is_same = now == first if among is None else (now == first)[among]
    return float(is_same.double().mean()) if is_same.numel() else 0.0
