"""An integer division by zero, or of the lowest integer by -1.

Both fail only on the CPU. A GPU gives some number and goes on.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Iterator

import numpy as np

from ..analysis import contracts, offenders, symptoms
from ..analysis.contracts import element, required
from ..analysis.offenders import Offenders, Operand
from ..failures.calls import Argument, Call
from ..failures.evidence import Evidence
from ..failures.findings import Finding
from ..tensors.array import Array, Reader

_BY_ZERO = "integer-division-by-zero"
_ALWAYS_ROUNDED = ("floor_divide", "remainder", "fmod")
_ROUNDED_ON_REQUEST = ("div", "divide")
# Operators divide sizes by arguments of these names.
_USUAL_DIVISORS = (
    *("stride", "dilation", "kernel_size", "step", "groups", "group", "num_groups", "num_heads"),
    *("num_head", "upscale_factor", "downscale_factor", "split_size", "chunks", "blocksize"),
)


def explain(evidence: Evidence, read: Reader) -> Iterator[Finding]:
    is_fault = symptoms.is_arithmetic_fault(evidence)
    if not is_fault and not symptoms.raised(evidence, "ZeroDivisionError"):
        return
    findings = contracts.outermost(evidence, read, partial(_check, is_fault=is_fault))
    if is_fault and not findings:
        findings = contracts.outermost(evidence, read, _guess)
    yield from findings


def _check(call: Call, read: Reader, is_fault: bool) -> Iterator[Finding]:
    if not _rounds(call):
        return
    dividend, divisor = required(call, "self"), required(call, "other")
    left, right = (contracts.numbers(each, ["bool", "int"]) for each in (dividend, divisor))
    if not offenders.can_broadcast(left.shape, right.shape) or _is_overwritten(call, divisor):
        return
    for dtype in _common_types(left, right):
        overflow = _overflow(read, dividend, divisor, dtype) if is_fault else None
        if finding := overflow or _by_zero(read, divisor, dtype):
            yield finding
            return


def _rounds(call: Call) -> bool:
    """Whether it divides integers as integers. `div` with no rounding mode makes them floats."""
    if contracts.family(call) in _ROUNDED_ON_REQUEST:
        mode = call.argument("rounding_mode")
        return mode is not None and mode.value is not None
    return contracts.family(call) in _ALWAYS_ROUNDED


def _is_overwritten(call: Call, divisor: Argument) -> bool:
    """Whether results have been written over the divisor, so that its zeros may be new."""
    result = call.argument("self" if call.name.endswith("_") else "out")
    if not (result and result.array and divisor.array):
        return False
    return result.array == divisor.array


def _common_types(left: Operand, right: Operand) -> list[np.dtype[Any]]:
    """The types that torch may have divided in. An operand with no dimensions does not count.

    A Python number reaches an operator as an int64 tensor with no dimensions. If the other operand
    has none either, the two cannot be told apart, so there is a type for each possibility.
    """
    types = [np.dtype(operand.dtype.name) for operand in (left, right)]
    promoted = np.promote_types(*types)
    ranks = [_rank(operand) for operand in (left, right)]
    if "bool" in (dtype.name for dtype in types):
        candidates = [promoted]
    elif ranks[0] != ranks[1]:
        candidates = [types[ranks.index(max(ranks))]]
    elif not left.shape and promoted == np.int64:
        candidates = [promoted, *(dtype for dtype in types if dtype != promoted)]
    else:
        candidates = [promoted]
    return [dtype for dtype in candidates if dtype.kind in "iu"]


def _rank(operand: Operand) -> int:
    """Its say in the type of the result: 2 with dimensions, 1 without, and 0 for a mere number."""
    if not isinstance(operand, Array):
        return 0
    return 2 if operand.shape else 1


def _by_zero(read: Reader, divisor: Argument, dtype: np.dtype[Any]) -> Finding | None:
    found = offenders.search(read, lambda b: b.astype(dtype) == 0, contracts.numbers(divisor))
    if found is None:
        return None
    message = (
        f"{_stated(divisor, found.index, found.values[0], dtype)}, and an integer cannot be "
        f"divided by zero{contracts.tally(found, 'divisors', 'zero')}"
    )
    return _finding(_BY_ZERO, divisor, found, message)


def _overflow(
    read: Reader, dividend: Argument, divisor: Argument, dtype: np.dtype[Any]
) -> Finding | None:
    if dtype.name not in ("int32", "int64"):  # C++ widens the smaller types before it divides.
        return None
    lowest = np.iinfo(dtype).min
    found = offenders.search(
        read,
        lambda a, b: (a.astype(dtype) == lowest) & (b.astype(dtype) == -1),
        contracts.numbers(dividend),
        contracts.numbers(divisor),
    )
    if found is None:
        return None
    message = (
        f"{_stated(dividend, found.index, found.values[0], dtype)} and "
        f"{_stated(divisor, found.index, found.values[1], dtype)}, and {lowest} / -1 overflows "
        f"{dtype.name}{contracts.tally(found, 'quotients', 'too large')}"
    )
    fix = "divide in int64" if dtype.name == "int32" else ""
    return _finding("integer-division-overflow", dividend, found, message, fix)


def _own_index(argument: Argument, index: tuple[int, ...]) -> list[int]:
    """The index in an operand of the element that is broadcast to `index` in the result."""
    shape = contracts.numbers(argument).shape
    return [step if size > 1 else 0 for size, step in zip(shape, index[len(index) - len(shape) :])]


def _stated(argument: Argument, index: tuple[int, ...], value: Any, dtype: np.dtype[Any]) -> str:
    """A clause that gives an element's value, and also what it becomes in the common type."""
    clause = f"{element(argument, _own_index(argument, index))} is {value}"
    converted = value.astype(dtype)
    return clause if int(converted) == int(value) else f"{clause} ({converted} as {dtype.name})"


def _finding(rule: str, about: Argument, found: Offenders, message: str, fix: str = "") -> Finding:
    index, value = _own_index(about, found.index), int(found.values[0])
    return Finding(rule, "error", about.name, message, fix, found.count, index=index, value=value)


def _guess(call: Call, read: Reader) -> Iterator[Finding]:
    """Any other operator may have divided by an argument or a size, but that cannot be checked."""
    for argument in call.arguments:
        if suspicion := _possible_zero(argument):
            message = f"{argument.label} {suspicion}, and {call.name} may divide by that"
            yield Finding(_BY_ZERO, "warning", argument.name, message)
            return


def _possible_zero(argument: Argument) -> str:
    """Words for how the argument could supply a divisor of zero, or nothing if it could not."""
    if argument.tensor:
        is_empty = 0 in (argument.tensor.shape or ()) and argument.name != "out"
        return "has a dimension of size 0" if is_empty else ""
    if argument.name not in _USUAL_DIVISORS:
        return ""
    values = argument.value if isinstance(argument.value, list) else [argument.value]
    if 0 in values:
        return f"is {argument.value}"
    if any(isinstance(value, int) and value % 2**32 == 0 for value in values):
        return f"is {argument.value}, which is 0 in 32 bits"
    return ""
