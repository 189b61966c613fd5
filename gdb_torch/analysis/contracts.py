"""What the explainers share to check a call's arguments against the operator's contract.

A function that gets an argument raises Unavailable if it is absent or is not of the expected sort.
That ends the check of one call, which then has no finding.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable, Iterable, Mapping, Sequence

import numpy as np

from ..errors import Unavailable
from ..failures.calls import Argument, Call
from ..failures.evidence import Evidence
from ..failures.findings import Finding
from ..system import log
from ..tensors.array import Array, Reader
from .offenders import Offenders, Operand

Check = Callable[[Call, Reader], Iterable[Finding]]
Explainer = Callable[[Evidence, Reader], Iterable[Finding]]


def family(call: Call) -> str:
    """The name that an operator of torch's shares with its in-place and private forms.

    It is "index_put" for "aten::index_put_", and empty for an operator that is not torch's.
    """
    namespace, _, name = call.name.partition("::")
    return name.strip("_") if namespace == "aten" else ""


def by_family(checks: Mapping[str, Check]) -> Check:
    """A check that hands each call to the check of its family, if that has one."""

    def check(call: Call, read: Reader) -> Iterable[Finding]:
        return checks[family(call)](call, read) if family(call) in checks else []

    return check


def outermost(
    evidence: Evidence, read: Reader, check: Check, unless: Sequence[Explainer] = ()
) -> list[Finding]:
    """The findings about the outermost call that has any.

    There are none if an explainer in `unless` finds a fault in a call further out, because this
    one is then only its consequence.
    """
    for depth, call in enumerate(evidence.calls):
        findings = []
        with log.expected(Unavailable):
            for each in check(call, read):
                findings.append(replace(each, operator=call.name))
        if not findings:
            continue
        callers = replace(evidence, calls=evidence.calls[:depth])
        causes = (each for explain in unless for each in explain(callers, read))
        return [] if any(each.severity == "error" for each in causes) else findings
    return []


def required(call: Call, *names: str) -> Argument:
    """The first argument that has one of these names."""
    argument = call.argument(*names)
    if argument is None or not argument.is_known:
        raise Unavailable(f"the argument {names[0]} of {call.name} is unknown")
    return argument


def integer(call: Call, name: str) -> int:
    """The value of an argument that is an integer or a boolean."""
    value = required(call, name).value
    if not isinstance(value, int):
        raise Unavailable(f"the argument {name} of {call.name} is not an integer")
    return value


def optional_integer(call: Call, name: str) -> int | None:
    """As `integer`, but None if the operator has no such argument or was given None."""
    argument = call.argument(name)
    if argument is None or (argument.value is None and argument.tensor is None):
        return None
    return integer(call, name)


def shape_of(argument: Argument) -> tuple[int, ...]:
    """A tensor's shape, or the list of sizes that an operator takes in place of a tensor."""
    if argument.tensor:
        return argument.tensor.sizes()
    sizes = argument.value
    if not isinstance(sizes, list) or not all(isinstance(size, int) for size in sizes):
        raise Unavailable(f"{argument.name} has no shape")
    return tuple(sizes)


def numbers(argument: Argument, kinds: Sequence[str] = ("bool", "int", "float")) -> Operand:
    """The elements of a tensor, a list of numbers or one number. They must be of these kinds."""
    if argument.tensor:
        operand: Operand = argument.tensor.elements()
        kind = argument.tensor.dtype.kind
    else:
        operand = np.asarray(argument.value)
        kind = {"b": "bool", "i": "int", "f": "float"}.get(operand.dtype.kind, "")
    if kind not in kinds:
        raise Unavailable(f"{argument.name} does not hold numbers of the kind that it should")
    return operand


def integers(argument: Argument) -> Operand:
    """As `numbers`, for an argument that must hold integers."""
    return numbers(argument, ["int"])


def integer_array(argument: Argument) -> Array:
    """The elements of a tensor of integers that has at least one dimension."""
    array = integers(argument)
    if not isinstance(array, Array) or not array.shape:
        raise Unavailable(f"{argument.name} is not a tensor with a dimension")
    return array


def element(argument: Argument, index: Sequence[int]) -> str:
    """What a message calls one element, such as "indices[3, 17]"."""
    return f"{argument.label}{list(index)}" if index else argument.label


def quantity(count: int, singular: str, plural: str = "") -> str:
    """A number with its noun. It has no separators, so that it can be compared with a value."""
    return f"{count} {singular if count == 1 else plural or singular + 's'}"


def tally(found: Offenders, nouns: str, state: str) -> str:
    """The end of a message, such as " (1 of 512 indices is out of range)", or nothing for one."""
    if found.total == 1:
        return ""
    return (
        f" ({found.count} of {found.total} {nouns} {'is' if found.count == 1 else 'are'} {state})"
    )


def blame(rule: str, argument: Argument, found: Offenders, reason: str, fix: str = "") -> Finding:
    """The error "ELEMENT is VALUE, but REASON", about the first of the offenders."""
    value: Any = found.values[0]
    text = "NaN" if np.isnan(value) else str(value)
    return Finding(
        rule,
        "error",
        argument.name,
        f"{element(argument, found.index)} is {text}, but {reason}",
        fix,
        count=found.count,
        index=list(found.index),
        value=value.item(),
    )
