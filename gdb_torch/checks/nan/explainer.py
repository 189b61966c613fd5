"""The call that made the NaN or Inf which `--check nan` has found, and the values that it had."""

from __future__ import annotations

import re
from typing import Iterator

from ...failures.evidence import Evidence
from ...failures.findings import Finding
from ...system.wording import counted, listed
from ...tensors.array import Reader
from . import root_words
from .evidence import FirstNan, Sighting, Value
from .records import Making

NAME = "first_nan"  # That of its explanation.
# What an operator did, from the values of its first two arguments.
_ACTIONS = {
    "div": "divided {} by {}",
    "mul": "multiplied {} by {}",
    "add": "added {} and {}",
    "sub": "subtracted {1} from {0}",
    "pow": "raised {} to the power {}",
}
# From finite values, these can make Inf only when a result is too large for its type.
_OVERFLOWING = (
    *("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "mv", "dot", "einsum"),
    *("conv1d", "conv2d", "conv3d", "convolution", "sum", "prod", "cumsum", "cumprod"),
)
# The same goes for these, but they also make NaN of an empty tensor.
_AVERAGING = ("mean", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")
_ADVICE_FOR_REGIONS = {
    "compiled code": "run it with TORCHDYNAMO_DISABLE=1 to find the operator; "
    "if that gives no NaN or Inf, the compiled code computes something else than yours",
    "CUDAGraph.replay": "run it without the CUDA graph to find the operator",
}
_MASKED_FIX = (
    "masking a result does not protect its gradient, because 0 times NaN is NaN; "
    "clamp or mask the input instead"
)
_NOT_FINITE = ("NaN", "Inf", "-Inf")


def explain(evidence: Evidence, _read: Reader) -> Iterator[Finding]:
    assert evidence.report
    yield _finding(FirstNan.from_json(evidence.report.seen))


def _finding(found: FirstNan) -> Finding:
    shown = found.in_backward or found.origin
    first = found.senders[0].origin if found.senders else found.origin
    lines = [*_story(found), _arrival(found), *_doubts(found), *root_words.growth_lines(found)]
    fix = _ADVICE_FOR_REGIONS.get(first.operator, "") if first.making is Making.COMPUTED else ""
    if found.in_backward and found.origin.value == "NaN" and not fix:
        fix = _MASKED_FIX
    later = [each.call for each in (found.origin, found.in_backward) if each and each.call]
    return Finding(
        "non-finite-data" if first.making is Making.IN_THE_DATA else "first-nan",
        "error" if found.is_certain else "warning",
        shown.argument or next((each.argument for each in shown.values if each.label), ""),
        "\n".join(lines),
        fix or root_words.fix_for(found),
        shown.count,
        operator=shown.node or shown.operator,
        index=None if shown.making is Making.UNWRITTEN else shown.index,
        origin=[call.to_json() for call in (*root_words.calls_of(found.root), *later)],
    )


def in_one_line(found: FirstNan) -> str:
    """Only the origin, or each that is possible."""
    return ", or ".join(map(_placed_event, [found.origin, *found.rivals]))


def _story(found: FirstNan) -> list[str]:
    """Its first line is the headline."""
    origin = found.origin
    if found.senders:
        lines = _sent(origin, found.senders)
    elif found.in_backward:
        lines = _taken_up(origin, found.in_backward)
    elif origin.making is Making.UNWRITTEN:  # Later calls may have written most of what was seen.
        lines = [_event(origin, ""), *_details(origin)]
    else:
        lines = [_event(origin, _subject(origin)), _extent(origin), *_details(origin)]
    if found.mask:
        lines.append(f"its input had {found.mask.value}, {_source(found.mask)}")
    behind = root_words.lines_for(found)
    # They are about the origin, which is the headline unless the backward pass took it up.
    position = len(lines) if found.in_backward else 1
    lines[position:position] = behind
    if found.rivals or found.has_unread_input:
        lines[0] = f"guess: {lines[0]}"
    return lines


def _arrival(found: FirstNan) -> str:
    text = f"it has reached {found.reached}"
    if found.reached_by:
        text += f" by {found.reached_by}"
    if found.is_nan_there != ((found.in_backward or found.origin).value == "NaN"):
        text += ", as NaN" if found.is_nan_there else ", as Inf"
    if found.skipped_steps:
        text += f", and the loss scaler has skipped {found.skipped_steps} steps in a row"
    return text


def _doubts(found: FirstNan) -> list[str]:
    lines = [f"another guess: {_placed_event(rival)}" for rival in found.rivals]
    if found.has_unread_input:
        lines.append("another guess: it was in an input that cannot be searched, as a sparse one")
    if found.may_be_filler:
        lines.append(
            "another guess: the call used unwritten memory, which --check memory sets to NaN"
        )
    for sender in found.senders:
        lines += [f"{line}, in {sender.process}" for line in _doubts(sender)]
    return lines


def _at(line: str) -> str:
    return f" at {line}" if line else ""


def _element(sighting: Sighting) -> str:
    return f" at {sighting.index}" if sighting.index else ""


def _short(operator: str) -> str:
    return re.sub(r"^aten::(_foreach_)?|_$", "", operator)


def _subject(sighting: Sighting) -> str:
    if not sighting.node or sighting.operator in _ADVICE_FOR_REGIONS:
        return sighting.operator
    return f"{_short(sighting.forward)}'s backward" if sighting.forward else sighting.node


def _placed_subject(sighting: Sighting) -> str:
    module = sighting.call.context.module if sighting.call else ""
    place = _at(sighting.forward_line or sighting.line) + (f" in {module}" if module else "")
    return _subject(sighting) + place


def _tensor(sighting: Sighting) -> str:
    is_found_late = sighting.making in (Making.IN_THE_DATA, Making.UNWRITTEN, Making.UNSEEN)
    name = "a tensor" if is_found_late and not sighting.argument else sighting.tensor
    return f"{name}, {sighting.dtype}{sighting.shape}"


def _action(sighting: Sighting) -> str:
    """Such as "divided 0 by NaN". It is empty if the operator has no such words."""
    action = _ACTIONS.get(_short(sighting.operator), "")
    names = [each.argument for each in sighting.values[:2]]
    is_scaled = any(each.argument == "alpha" and each.text != "1" for each in sighting.values)
    if action and names in (["self", "other"], ["self", "exponent"]) and not is_scaled:
        return action.format(*(each.text for each in sighting.values))
    return ""


def _culprits(sighting: Sighting) -> list[Value]:
    """Those of the tensors' values that made the result what it is."""
    values = [each for each in sighting.values if each.label]
    if _short(sighting.operator) == "div" and sighting.value != "NaN":
        zeros = [each for each in values if each.argument == "other" and each.text in ("0", "-0")]
        return zeros or values
    return values


def _because(sighting: Sighting) -> str:
    values = _culprits(sighting)
    if sighting.node:  # The arguments of a step of the backward pass are not the user's.
        values = [each for each in values if each.argument in sighting.names]
    if _action(sighting):  # That has given the values, so they are repeated only for their names.
        values = [each for each in values if not re.match(r"(self|other|exponent)\b", each.label)]
    named = " and ".join(dict.fromkeys(f"{each.label} is {each.text}" for each in values))
    return f", {'because' if sighting.has_every_value else 'where'} {named}" if named else ""


def _bad_number(sighting: Sighting) -> str:
    """Such as "the number NaN as alpha"."""
    for each in sighting.values:
        if each.text in _NOT_FINITE and each.label in ("", each.argument):
            return f"the number {each.text} as {each.argument}"
    return "a number that is not finite"


def _event(origin: Sighting, subject: str) -> str:
    """What happened at the origin, in one line."""
    value, where = origin.value, _element(origin)
    if origin.making is Making.IN_THE_DATA:
        return f"{value} came with the data: {_tensor(origin)}, had it{where}"
    if origin.making is Making.UNWRITTEN:
        return f"{value} was in an empty tensor made{_at(origin.made_at)}"
    if origin.making is Making.UNSEEN:
        ending = f",{where}" if where else ""
        return f"{value} of unknown origin was in {_tensor(origin)}{ending}"
    if origin.making is Making.RECEIVED:
        return f"{subject} gave {value}{where}, which this rank had not sent"
    if origin.making is Making.FROM_A_CONSTANT:
        ending = f", and put it{where}" if where else ""
        return f"{subject} was given the number {value}{ending}"
    if origin.making is Making.FROM_A_NUMBER:
        return f"{subject} was given {_bad_number(origin)}, which made {value}{where}"
    if action := _action(origin):
        return f"{subject} {action}{where}, which made {value}{_because(origin)}"
    overflowing = _OVERFLOWING if value == "NaN" else (*_OVERFLOWING, *_AVERAGING)
    if not origin.was_given_inf and _short(origin.operator) in overflowing:
        return f"{subject} overflowed {origin.dtype}{where}, which made {value} from finite values"
    return f"{subject} made {value}{where}{_because(origin)}"


def _placed_event(origin: Sighting) -> str:
    text = _event(origin, _placed_subject(origin))
    if origin.making in (Making.IN_THE_DATA, Making.UNSEEN) and origin.operator:
        made, getter = origin.made_at, _placed_subject(origin)
        text += f"; the tensor was made at {made}" if made else f", when {getter} got it"
    return text


def _source(mask: Sighting) -> str:
    if mask.making is Making.IN_THE_DATA:
        return "which came with the data"
    if mask.making is Making.UNWRITTEN:
        return f"from an empty tensor made{_at(mask.made_at)}"
    if mask.making is Making.UNSEEN:
        return "of unknown origin"
    return f"from {mask.operator}{_at(mask.line)}"


def _extent(sighting: Sighting) -> str:
    last = f"; the last is {sighting.last_index}" if sighting.last_index else ""
    kind = "NaN" if sighting.value == "NaN" else "Inf"
    amount = counted(sighting.count, "part" if "complex" in sighting.dtype else "element")
    return f"{_tensor(sighting)}, has {kind} in {amount}{last}"


def _details(origin: Sighting) -> list[str]:
    getter = "the check found it as the program ended"
    if origin.operator:
        getter = f"{origin.operator}{_at(origin.line)} got it first"
    if origin.making is Making.IN_THE_DATA:
        made = f"the tensor was made at {origin.made_at}" if origin.made_at else "it was filled"
        return [f"{made} with values from outside torch, as from NumPy, a list or a file", getter]
    if origin.making is Making.UNWRITTEN:
        return ["it was in an element that no call had been seen to write"]
    if origin.making is Making.UNSEEN:
        return [f"{getter}; it was made before the check began, or by code that is no logged call"]
    lines = _about_node(origin)
    renamed = [f"{name} is {path}" for name, path in origin.names.items() if name != path]
    if renamed and not _culprits(origin):
        lines.insert(0, f"in that call, {' and '.join(renamed)}")
    return lines


def _about_node(sighting: Sighting) -> list[str]:
    if not sighting.node:
        return []
    lines = [f"that was {sighting.operator}, in the backward pass{_at(sighting.line)}"]
    if sighting.values and not _action(sighting):
        lines[0] += f", which was given {listed([each.text for each in sighting.values])}"
    if sighting.forward:
        lines.append(f"the forward call was {sighting.forward}{_at(sighting.forward_line)}")
    return lines


def _taken_up(origin: Sighting, backward: Sighting) -> list[str]:
    """The forward pass made it and then dropped it, but autograd had saved it."""
    action = _action(backward) or f"gave {backward.value}"
    headline = f"{_subject(backward)} {action}{_element(backward)}"
    lines = [_extent(backward), *_about_node(backward)]
    is_direct = (origin.operator, origin.line) == (backward.forward, backward.forward_line)
    if is_direct and origin.making is Making.COMPUTED and origin.index == backward.index:
        made = f"{origin.operator}{_at(origin.line)} had made {origin.value}{_element(origin)}"
        return [headline + _because(origin), *lines, f"{made} in the forward pass"]
    return [headline, *lines, f"in the forward pass, {_placed_event(origin)}"]


def _sent(arrival: Sighting, senders: list[FirstNan]) -> list[str]:
    first, *others = senders
    lines = [
        f"{arrival.value} came from {first.process}: {_placed_event(first.origin)}",
        _extent(arrival),
    ]
    if first.mask:
        lines.append(f"there, the call's input had {first.mask.value}, {_source(first.mask)}")
    return lines + [f"in {each.process}, {_placed_event(each.origin)}" for each in others]
