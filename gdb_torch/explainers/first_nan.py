"""The call that made the NaN or Inf which `--check nan` has found, and the values that it had."""

from __future__ import annotations

import re
from typing import Iterator

from ..failures.evidence import Evidence
from ..failures.findings import Finding
from ..failures.first_nan import KEY, FirstNan, Sighting
from ..system.wording import counted
from ..tensors.array import Reader

# What an operator did, from the values of its first two arguments.
_ACTIONS = {
    "div": "divided {} by {}",
    "mul": "multiplied {} by {}",
    "add": "added {} and {}",
    "sub": "subtracted {1} from {0}",
    "pow": "raised {} to the power {}",
}
_MASKED_FIX = (
    "masking a result does not protect its gradient, because 0 times NaN is NaN; "
    "clamp or mask the input instead"
)


def explain(evidence: Evidence, _read: Reader) -> Iterator[Finding]:
    if KEY in evidence.extras:
        yield finding_of(FirstNan.from_json(evidence.extras[KEY]))


def finding_of(found: FirstNan) -> Finding:
    origin, shown = found.origin, found.in_backward or found.origin
    fix = ""
    if origin.making == "in the data":
        rule, lines = "non-finite-data", _in_the_data(origin)
    elif found.in_backward:
        rule, lines, fix = "first-nan", _taken_up(origin, found.in_backward), _MASKED_FIX
    else:
        rule, lines = "first-nan", _made(origin)
    if found.mask:
        mask = found.mask
        lines.append(f"its input had {mask.value}, from {mask.operator}{_at(mask.line)}")
    reached = f"it has reached {found.reached}"
    if found.skipped_steps:
        reached += f", and GradScaler has skipped {found.skipped_steps} steps in a row"
    lines.append(reached)
    if not found.is_certain:
        lines.append("this is a guess: on the way, a call took only a part of a tensor that had it")
    field = shown.argument or next((each.argument for each in shown.values), "")
    severity = "error" if found.is_certain else "warning"
    operator = shown.node or shown.operator
    message = "\n".join(lines)
    return Finding(
        rule, severity, field, message, fix, shown.count, operator=operator, index=shown.index
    )


def _at(line: str) -> str:
    return f" at {line}" if line else ""


def _element(sighting: Sighting) -> str:
    return f" at {sighting.index}" if sighting.index else ""


def _short(operator: str) -> str:
    return re.sub(r"^aten::(_foreach_)?|_$", "", operator)


def _action(sighting: Sighting) -> str:
    """Such as "divided 0 by NaN". It is empty if the operator has no such words."""
    action = _ACTIONS.get(_short(sighting.operator), "")
    names = [each.argument for each in sighting.values[:2]]
    if action and names in (["self", "other"], ["self", "exponent"]):
        return action.format(*(each.text for each in sighting.values))
    return ""


def _because(sighting: Sighting) -> str:
    named = [f"{each.label} is {each.text}" for each in sighting.values if each.label]
    is_elementwise = sighting.operator.startswith("aten::")  # Of an extension that is not known.
    return f", {'because' if is_elementwise else 'where'} {' and '.join(named)}" if named else ""


def _subject(sighting: Sighting) -> str:
    if not sighting.node:
        return sighting.operator
    return f"{_short(sighting.forward)}'s backward" if sighting.forward else sighting.node


def _extent(sighting: Sighting) -> str:
    last = f"; the last is {sighting.last_index}" if sighting.last_index else ""
    kind = "NaN" if sighting.value == "NaN" else "Inf"
    return f"{sighting.tensor}, has {kind} in {counted(sighting.count, 'element')}{last}"


def _about_node(sighting: Sighting) -> list[str]:
    if not sighting.node:
        return []
    lines = [f"that was {sighting.operator}, in the backward pass{_at(sighting.line)}"]
    if sighting.forward:
        lines.append(f"the forward call was {sighting.forward}{_at(sighting.forward_line)}")
    return lines


def _made(origin: Sighting) -> list[str]:
    action = _action(origin)
    if origin.making == "from a constant":
        headline = (
            f"{_subject(origin)} was given the number {origin.value}, and put it{_element(origin)}"
        )
    elif action:
        headline = f"{_subject(origin)} {action}{_element(origin)}, which made {origin.value}"
    else:
        headline = f"{_subject(origin)} made {origin.value}{_element(origin)}"
    is_said = action and all(
        re.match(r"(self|other)\b", each.label or "self") for each in origin.values
    )
    return [headline + ("" if is_said else _because(origin)), _extent(origin), *_about_node(origin)]


def _taken_up(origin: Sighting, backward: Sighting) -> list[str]:
    """The forward pass made it and then dropped it, but autograd had saved it."""
    action = _action(backward) or f"made {backward.value}"
    because = _because(origin) if origin.index == backward.index else ""
    made = f"{origin.operator}{_at(origin.line)} had made {origin.value}{_element(origin)}"
    return [
        f"{_subject(backward)} {action}{_element(backward)}{because}",
        _extent(backward),
        *_about_node(backward),
        f"{made} in the forward pass{'' if because else _because(origin)}",
    ]


def _in_the_data(origin: Sighting) -> list[str]:
    return [
        f"{origin.value} came with the data: {origin.tensor}, had it{_element(origin)}",
        _extent(origin),
        f"{origin.operator}{_at(origin.line)} got it first, and no operator had made it",
    ]
