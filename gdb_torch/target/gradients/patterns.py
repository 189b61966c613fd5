"""Looks for a rule behind a wrong gradient. Each rule is checked on every wrong element."""

from __future__ import annotations

import math
import statistics
from typing import Any, Callable

from .report import Element


def fits(element: Element, value: float) -> bool:
    """Whether that value is what the differences give."""
    return abs(value - element.measured) <= 3 * element.uncertainty + 0.01 * abs(element.measured)


def find(
    wrong: list[Element], right: list[list[int]], gradient: Any, incoming: Any | None
) -> tuple[str, str]:
    """`incoming` is the gradient that came in, if there is one of the same shape."""
    rules: list[Callable[[], tuple[str, str] | None]] = [
        lambda: _not_finite(wrong),
        lambda: _zero(wrong),
        lambda: _swapped(wrong, gradient),
        lambda: _factor(wrong),
        lambda: _term(wrong, incoming),
    ]
    found = next(filter(None, (rule() for rule in rules)), None)
    name, sentence = found or ("", "no rule fits; a term may be missing or wrong")
    return name, sentence + _where(wrong, right)


def _not_finite(wrong: list[Element]) -> tuple[str, str] | None:
    if all(math.isfinite(each.given) for each in wrong):
        return None
    return "not finite", "it is NaN or Inf where the function is smooth"


def _zero(wrong: list[Element]) -> tuple[str, str] | None:
    if all(each.given == 0 for each in wrong):
        return "missing term", "it is 0 where it should not be, so its term is missing"
    if all(fits(each, 0) for each in wrong):
        return "extra term", "it should be 0, as where a value is clamped or masked"
    return None


def _clearest_ratio(pairs: list[tuple[float, float]]) -> float:
    """The median ratio of the larger half of the pairs, whose errors matter least."""
    largest = sorted(pairs, key=lambda pair: -abs(pair[1]))[: (len(pairs) + 1) // 2]
    return statistics.median([top / bottom for top, bottom in largest if bottom] or [0.0])


def _factor(wrong: list[Element]) -> tuple[str, str] | None:
    if all(fits(each, -each.given) for each in wrong):
        return "sign", "its sign is reversed"
    factor = _clearest_ratio([(each.given, each.measured) for each in wrong])
    if len(wrong) > 1 and factor and all(fits(each, each.given / factor) for each in wrong):
        return "factor", f"it is {factor:.3g} times the right value"
    return None


def _swapped(wrong: list[Element], gradient: Any) -> tuple[str, str] | None:
    if gradient.dim() >= 2 and gradient.shape[-1] == gradient.shape[-2] and len(wrong) > 1:
        transposed = gradient.transpose(-1, -2)
        if all(fits(each, transposed[tuple(each.index)].item()) for each in wrong):
            return "swapped", "its last two dimensions are transposed"
    if not gradient.dim() or gradient.shape[-1] > 16 or len(wrong) < 2:
        return None
    sources: dict[int, set[int]] = {}
    for each in wrong:
        row = gradient[tuple(each.index[:-1])].tolist()
        fitting = {column for column, value in enumerate(row) if fits(each, value)}
        fitting.discard(each.index[-1])
        sources[each.index[-1]] = sources.get(each.index[-1], fitting) & fitting
    if not all(sources.values()):
        return None
    moves = [f"{column} is in {min(found)}" for column, found in sorted(sources.items())]
    return "swapped", f"components of its last dimension are swapped: {', '.join(moves)}"


def _term(wrong: list[Element], incoming: Any | None) -> tuple[str, str] | None:
    if incoming is None or len(wrong) < 3:
        return None
    weights = [incoming[tuple(each.index)].item() for each in wrong]
    factor = _clearest_ratio([(each.measured - each.given, w) for each, w in zip(wrong, weights)])
    if not all(fits(each, each.given + factor * weight) for each, weight in zip(wrong, weights)):
        return None
    return "missing term", f"a term of {factor:.3g} times the incoming gradient is missing"


def _where(wrong: list[Element], right: list[list[int]]) -> str:
    """Says so if the wrong elements are just those with some indices along one dimension."""
    for axis in reversed(range(len(wrong[0].index) if right else 0)):
        places = sorted({each.index[axis] for each in wrong})
        if len(wrong) > len(places) <= 4 and not any(index[axis] in places for index in right):
            return f", only at {', '.join(map(str, places))} along dimension {axis}"
    return ""
