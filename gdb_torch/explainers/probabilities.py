"""A probability, or another parameter of a distribution, that is outside its domain."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from ..analysis import contracts, offenders, symptoms
from ..analysis.contracts import Check, numbers, required, tally
from ..analysis.offenders import Offenders, Values
from ..failures.calls import Argument, Call
from ..failures.evidence import Evidence
from ..failures.findings import Finding
from ..tensors.array import Array, Reader

_RULE = "invalid-probability"
_COMPLAINTS = (
    r"probability tensor contains|invalid multinomial distribution|p_in >= 0|0 <= p && p <= 1"
    r"|expects p to be in|should be between 0 and 1|invalid Poisson rate|std >= 0"
)


def explain(evidence: Evidence, read: Reader) -> Iterator[Finding]:
    if symptoms.raised(evidence, _COMPLAINTS) or symptoms.is_device_assert(evidence):
        yield from contracts.outermost(evidence, read, contracts.by_family(_CHECKS))


def _outside_unit_interval(read: Reader, argument: Argument) -> Offenders | None:
    return offenders.search(read, lambda p: ~((p >= 0) & (p <= 1)), numbers(argument))


def _blame_probability(argument: Argument, found: Offenders, fix: str = "") -> Finding:
    reason = "a probability must be between 0 and 1" + tally(found, "values", "not")
    return contracts.blame(_RULE, argument, found, reason, fix)


def _bernoulli(call: Call, read: Reader) -> Iterator[Finding]:
    chances = required(call, "p" if call.argument("p") else "self")
    if found := _outside_unit_interval(read, chances):
        yield _blame_probability(chances, found)


def _binary_cross_entropy(call: Call, read: Reader) -> Iterator[Finding]:
    predicted, target = required(call, "self"), required(call, "target")
    if found := _outside_unit_interval(read, predicted):
        fix = ""
        if np.isfinite(found.values[0]):
            fix = "if these are logits, use binary_cross_entropy_with_logits or BCEWithLogitsLoss"
        yield _blame_probability(predicted, found, fix)
    if found := _outside_unit_interval(read, target):
        yield _blame_probability(target, found)


def _multinomial(call: Call, read: Reader) -> Iterator[Finding]:
    argument = required(call, "self")
    weights = numbers(argument, ["float"])
    if found := offenders.search(read, lambda w: (w < 0) | ~np.isfinite(w), weights):
        reason = "a probability must be finite and not negative" + tally(found, "values", "not")
        yield contracts.blame(_RULE, argument, found, reason)
        return
    if not isinstance(weights, Array) or not weights.shape or not weights.numel:
        return
    if empty := offenders.search(read, lambda total: total == 0, offenders.sums(read, weights)):
        yield Finding(
            _RULE,
            "error",
            argument.name,
            f"{contracts.element(argument, empty.index)} is all zeros, so there is nothing to draw"
            + tally(empty, "rows", "all zeros"),
            count=empty.count * weights.shape[-1],
            index=[*empty.index, 0],
            value=0.0,
        )


def _not_negative(read: Reader, argument: Argument, rule: str, noun: str) -> Iterator[Finding]:
    def is_bad(values: Values) -> Values:
        return ~(values >= 0)  # This is true of NaN too.

    if found := offenders.search(read, is_bad, numbers(argument)):
        reason = f"{noun} must be 0 or more" + tally(found, "values", "not")
        yield contracts.blame(rule, argument, found, reason)


def _poisson(call: Call, read: Reader) -> Iterator[Finding]:
    return _not_negative(read, required(call, "self"), "invalid-rate", "a rate")


def _normal(call: Call, read: Reader) -> Iterator[Finding]:
    std = required(call, "std")
    return _not_negative(read, std, "invalid-standard-deviation", "a standard deviation")


_CHECKS: dict[str, Check] = {
    "bernoulli": _bernoulli,
    "binary_cross_entropy": _binary_cross_entropy,
    "multinomial": _multinomial,
    "poisson": _poisson,
    "normal": _normal,
    "normal_functional": _normal,
}
