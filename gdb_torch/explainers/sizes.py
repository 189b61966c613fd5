"""Sizes that do not fit, each with the call that it has come from."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from functools import partial
from typing import Iterator

from ..analysis import agreements, operands, origins
from ..analysis.agreements import Dimension
from ..analysis.contracts import required, shape_of
from ..analysis.operands import name
from ..failures import misfits
from ..failures.calls import Argument, Call
from ..failures.context import PastCall
from ..failures.evidence import Evidence
from ..failures.findings import Finding
from ..failures.misfits import Misfit, ModelParameter
from ..system.wording import counted
from ..tensors.array import Reader

ORDER = 1  # A bad value can lead to a bad size, and is then the better answer.

_RULE = "size-mismatch"
_LAYERS_SIZES = {"Linear": "in_features", "LayerNorm": "normalized_shape", "LSTM": "input_size"}
_LAYERS_SIZES |= {f"Conv{count}d": "in_channels" for count in (1, 2, 3)}
_LAYERS_SIZES |= {f"BatchNorm{count}d": "num_features" for count in (1, 2, 3)}
_LAYERS_WITH_CHANNELS = re.compile(r"conv(_transpose)?\dd|linear|\w+_norm")
_WRONG_RANKS = {
    "target": r"multi-target not supported|batches of spatial targets",
    "input": r"[Ee]xpected \dD .*input|expected input to be \dD",
}


def explain(evidence: Evidence, read: Reader) -> Iterator[Finding]:
    if misfits.complaint_in(evidence) == misfits.SIZE:
        check = partial(_check, Misfit.in_evidence(evidence).short_batch)
        yield from operands.first_finding(evidence, check)


def _check(
    short_batch: list[int], call: Call, message: str, parameters: list[ModelParameter]
) -> Finding | None:
    if "is invalid for input of size" in message:
        return _wrong_count(call, message, short_batch)
    if re.search(r"must be the same as input size|different to the input size", message):
        return _different_shapes(call)
    for argument, complaint in _WRONG_RANKS.items():
        if re.search(complaint, message):
            return _wrong_rank(required(call, argument))
    if terms := re.search(r"number of subscripts .* for operand (\d+)", message):
        return _wrong_rank(required(call, f"tensors[{terms[1]}]"))
    pair = agreements.broken(call, message)
    if pair is None:
        return None
    finding = _different_sizes(call, *pair, parameters)
    small, large = sorted(pair, key=lambda each: each.size)
    is_of_model = small.operand.parameter or _is_channels(call, large)
    if [small.size, large.size] == short_batch and not is_of_model:
        return _of_short_batch(finding, *short_batch)
    return finding


def _of_short_batch(finding: Finding, count: int, usual: int) -> Finding:
    line = f"the latest batch has only {counted(count, 'sample')}; the one before had {usual:,}"
    fix = f"if the {usual} is the batch size, take it from the batch itself, or set drop_last=True"
    return replace(finding, message=f"{finding.message}\n{line}", fix=fix)


def _origin(dimension: Dimension) -> tuple[PastCall | None, str]:
    """The call, and a line about it.

    The history knows a size by its value, so it cannot tell two equal ones apart. An image's two
    sides mostly have one origin.
    """
    operand, shape = dimension.operand, shape_of(dimension.operand)
    alike = [at - len(shape) for at, size in enumerate(shape) if size == dimension.size]
    sizes = operand.history.sizes_since if operand.history else []
    since = sizes[dimension.position] if sizes else None
    made = operand.history.made if operand.history else None
    if since and origins.is_fsdps(since):
        return (None, "") if operand.parameter else _maker(operand)
    if since and (len(alike) == 1 or since == made or (len(shape) > 2 and alike == [-2, -1])):
        described = origins.described(since)
        return since, f"the {dimension.size} of {name(operand)} goes back to {described}"
    return _maker(operand)


def _maker(operand: Argument) -> tuple[PastCall | None, str]:
    made = operand.history.made if operand.history else None
    return made, f"{name(operand)} comes from {origins.described(made)}" if made else ""


def _finding(
    operand: Argument, lines: list[str], found: list[tuple[PastCall | None, str]], fix: str
) -> Finding:
    message = "\n".join([*lines, *dict.fromkeys(line for _, line in found if line)])
    origin = origins.as_origin(*(call for call, _ in found))
    return Finding(_RULE, "error", operand.name, message, fix, origin=origin)


def _different_sizes(
    call: Call, one: Dimension, other: Dimension, parameters: list[ModelParameter]
) -> Finding:
    if _oddness(call, other, one, parameters) and not _oddness(call, one, other, parameters):
        one, other = other, one
    lines = [
        f"{name(one.operand)} has the size {_size(one)}, "
        f"but {name(other.operand)} has {_size(other)}"
    ]
    oddness = _oddness(call, one, other, parameters)
    if oddness:
        lines.append(oddness)
    fix = _known_fix(call, one, other) or _plain_fix(call, one, other, is_odd=bool(oddness))
    is_odd_layer = oddness and one.operand.parameter
    if not is_odd_layer and (misplaced := _misplaced_channels(call, one, other)):
        line, move = misplaced
        lines.append(line)
        fix = f"{move}; otherwise {fix}"
    return _finding(one.operand, lines, [_origin(one), _origin(other)], fix)


def _size(dimension: Dimension) -> str:
    text = f"{dimension.size} in dimension {dimension.position}"
    if dimension.groups > 1:
        text += f" for each of {dimension.groups} groups, so {dimension.total}"
    return text


def _oddness(call: Call, one: Dimension, other: Dimension, parameters: list[ModelParameter]) -> str:
    """A line on what singles the first one out, if anything does."""
    siblings = operands.siblings(one.operand, parameters)
    wanted = list(shape_of(one.operand))
    wanted[one.position], remainder = divmod(other.total, one.groups)
    if len(siblings) > 1 and not remainder and all(each.shape == wanted for each in siblings):
        those = f"its {counted(len(siblings), 'sibling')}, such as {siblings[0].name},"
        return f"{name(one.operand)} is the odd one: {those} have {wanted[one.position]} there"
    items = [shape_of(each) for each in call.items("tensors") if each is not one.operand]
    is_by_position = operands.family(call) != "einsum"
    if (
        is_by_position
        and len(items) > 1
        and all(shape[one.position :][:1] == (other.size,) for shape in items)
    ):
        return f"{name(one.operand)} is the odd one: the others have {other.size} there"
    if _is_later(call, one, other):
        return f"{name(one.operand)} got that size after this call had first run"
    return ""


def _is_later(call: Call, one: Dimension, other: Dimension) -> bool:
    """Whether the call first ran after the other had got its size, and before the first did."""
    (later, _), (earlier, _) = _origin(one), _origin(other)
    if not (call.past and later and earlier):
        return False
    return earlier.place_number < call.past.place_number < later.place_number


def _known_fix(call: Call, one: Dimension, other: Dimension) -> str:
    """For the mistakes that the shapes themselves give away."""
    family = operands.family(call)
    if family in ("cross_entropy_loss", "nll_loss_nd"):
        scores, target = shape_of(required(call, "self")), shape_of(required(call, "target"))
        if len(scores) > 2 and scores[:-1] == target:
            return "the classes must be in dimension 1, so give the scores .movedim(-1, 1)"
    if family == "broadcast_tensors" and _has_classes_as_target(call):
        return (
            "this loss wants a number for each output; if the target has classes, use cross_entropy"
        )
    if family == "matmul" and one.size in shape_of(other.operand)[-2:]:
        return "transpose one of them with .mT, if its last two dimensions are the wrong way round"
    return ""


def _is_channels(call: Call, dimension: Dimension) -> bool:
    """Whether it is the number of channels or features that a layer takes."""
    is_layer = _LAYERS_WITH_CHANNELS.fullmatch(operands.family(call))
    return bool(is_layer) and dimension.operand.name != "input"


def _misplaced_channels(call: Call, one: Dimension, other: Dimension) -> tuple[str, str] | None:
    """A line and a fix, if a layer's input has its channels at the other end of each sample."""
    given, wanted = (one, other) if one.operand.name == "input" else (other, one)
    if given.operand.name != "input" or not _is_channels(call, wanted):
        return None
    shape, subject = shape_of(given.operand), name(given.operand)
    last = len(shape) - 1
    found = 1 if given.position == last else last
    if found > last or shape[found] != wanted.total:
        return None
    order = [at for at in range(len(shape)) if at != found]
    order.insert(given.position, found)
    move = f"permute({', '.join(map(str, order))})"
    if abs(found - given.position) == 1:
        move = f"transpose({min(found, given.position)}, {max(found, given.position)})"
    place = "last" if found == last else "first"
    return (
        f"{subject} is {list(shape)}, so it has the {wanted.total} in dimension {found}",
        f"its channels seem to come {place}; if so, pass {subject}.{move}",
    )


def _has_classes_as_target(call: Call) -> bool:
    """A loss such as `mse_loss` begins by broadcasting its output against its target."""
    if not any(frame.function.endswith("_loss") for frame in call.python[:3]):
        return False
    output, target = shape_of(required(call, "tensors[0]")), required(call, "tensors[1]")
    is_integer = target.tensor is not None and target.tensor.dtype.kind == "int"
    return is_integer and shape_of(target) == (*output[:1], *output[2:])


def _plain_fix(call: Call, one: Dimension, other: Dimension, is_odd: bool) -> str:
    if not is_odd:
        return f"{_change(one, other.total)}, or {_change(other, one.total)}"
    changed, _ = _origin(one)
    if changed and _is_later(call, one, other) and not other.operand.parameter:
        again = f"give {name(other.operand)} the new size too, after {origins.place(changed)}"
        return f"{again}, or keep the size {other.total} there"
    return _change(one, other.total)


def _change(dimension: Dimension, size: int) -> str:
    held = dimension.operand.parameter
    option = _LAYERS_SIZES.get(held.module_class) if held else None
    if dimension.position == 0 and len(shape_of(dimension.operand)) > 1:
        option = None  # A weight's first dimension is that of the layer's output.
    regroup = " and groups that divide it" if size % dimension.groups else ""
    if held and option and dimension.operand.name in ("weight", "running_mean", "weight_ih_l0"):
        return f"make {held.module} with {option}={size}{regroup}"
    if dimension.groups > 1:
        return f"make {name(dimension.operand)} for {size} channels{regroup}"
    return f"give {name(dimension.operand)} the size {size} in dimension {dimension.position}"


def _wrong_count(call: Call, message: str, short_batch: list[int]) -> Finding | None:
    operand, wanted = required(call, "self"), shape_of(required(call, "size", "shape"))
    shape = shape_of(operand)
    count = math.prod(shape)
    if not message.partition("\n")[0].rstrip().endswith(f"input of size {count}"):
        return None
    line = f"{name(operand)} is {list(shape)}, and its {count} elements do not fill {list(wanted)}"
    unasked = [at for at, size in enumerate(shape) if size not in (1, *wanted)]
    found = [_origin(Dimension(operand, at)) for at in reversed(unasked)] or [_maker(operand)]
    fix = "take the sizes from the tensor's own shape"
    if len(wanted) == 2 and len(shape) > 2:
        fix = f"use .flatten(1), which gives {[shape[0], math.prod(shape[1:])]}"
    finding = _finding(operand, [line], found, fix)
    if short_batch and [*shape[:1], *wanted[:1]] == short_batch:
        return _of_short_batch(finding, *short_batch)
    return finding


def _different_shapes(call: Call) -> Finding | None:
    """Some losses do not broadcast."""
    given, target = required(call, "input"), required(call, "target")
    shape, targets_shape = shape_of(given), shape_of(target)
    if shape == targets_shape:
        return None
    line = f"{name(target)} is {list(targets_shape)}, but {name(given)} is {list(shape)}"
    found, fix = [], "give the target one number for each of the model's outputs"
    common = set(shape) & set(targets_shape)
    for operand, sizes in ((target, targets_shape), (given, shape)):
        own = [Dimension(operand, at) for at, size in enumerate(sizes) if size not in common]
        found.append(_origin(own[0]) if own else _maker(operand))
    if shape == (*targets_shape, 1):
        fix = "give the target .unsqueeze(-1)"
    elif targets_shape == (*shape, 1):
        fix = "give the target .squeeze(-1)"
    return _finding(target, [line], found, fix)


def _wrong_rank(operand: Argument) -> Finding:
    shape = shape_of(operand)
    line = f"{name(operand)} is {list(shape)}, which is the wrong number of dimensions"
    fix = "add or remove a dimension, as with unsqueeze or squeeze"
    if operand.name == "target":
        fix = "give it one class for each sample: squeeze a dimension of 1, or argmax a one-hot one"
    return _finding(operand, [line], [_maker(operand)], fix)
