"""Convenience functions such as $torch_has_nan(t), for the conditions of breakpoints."""

from __future__ import annotations

import math
from typing import Any, Callable

import gdb

from ...errors import Error
from ...ipc.protocol import TensorStatistics
from ...tensors import dtypes, slicing
from ...tensors.array import Array
from ..data import evaluation, operands
from ..gdbapi import caches, output, values
from ..inferior import calls, memory, process, worker

_TAKES = 'T may be a tensor, an expression with slices in a string, as in "t[0, :3]", or'
_MOST_ARGUMENTS = 64

defined: dict[str, str] = {}  # What each function gives, by its usage, for the command reference.


def at_dimension(sizes: tuple[int, ...], dim: int) -> int:
    """The size or the stride of dimension `dim`, which counts from the end if it is negative."""
    if not -len(sizes) <= dim < len(sizes):
        raise Error(f"there is no dimension {dim} among {len(sizes)}")
    return sizes[dim]


def _shape(value: gdb.Value) -> tuple[int, ...]:
    return operands.from_value(value).sizes()


def _array(value: gdb.Value, length: gdb.Value | None = None) -> Array:
    return operands.from_value(value, None if length is None else int(length)).elements()


def _item(value: gdb.Value, *index: gdb.Value) -> float:
    array = _array(value)
    position = [int(each) for each in index]
    dtypes.refuse_packed(array.dtype)
    element = slicing.index(array, position)
    if element.numel != 1 or array.dtype.kind == "complex":
        raise Error(f"$torch_item needs one real element, and that has shape {list(element.shape)}")
    with memory.reader() as read:
        return element.gather(read, [0])[0].real


def _evaluated(expression: gdb.Value) -> float:
    source = values.string_literal(expression)
    if source is None:
        raise Error('put the expression in double quotes, as in "x.abs().max() > 10"')
    outcome = evaluation.value_of(source)
    if "tensor" in outcome:
        return _item(expression)
    if "number" not in outcome:
        raise Error(f"{source} gives neither a number nor a tensor with one real element")
    number: float = outcome["number"]
    if isinstance(number, int) and not -(1 << 63) <= number < 1 << 63:
        raise Error(f"{source} is {number}, which does not fit in 64 bits")
    return number


def _extreme(stats: dict[str, Any], key: str) -> float:
    """The "min" or the "max" as torch gives it: an infinity counts, and any NaN wins."""
    if stats["nan"]:
        return math.nan
    candidates: list[float] = []
    if stats[key] is not None:
        candidates.append(stats[key])
    if stats["posinf"]:
        candidates.append(math.inf)
    if stats["neginf"]:
        candidates.append(-math.inf)
    if not candidates:
        raise Error(f"an empty tensor has no {key}")
    return max(candidates) if key == "max" else min(candidates)


def _mean(stats: dict[str, Any]) -> float:
    """The mean as torch gives it. The one in `stats` covers only the finite elements."""
    if stats["nan"] or (stats["posinf"] and stats["neginf"]):
        return math.nan
    if stats["posinf"]:
        return math.inf
    if stats["neginf"]:
        return -math.inf
    if not stats["finite"]:
        return math.nan
    return stats["mean"] or 0.0


# Each of these has what it gives, and how that follows from the tensor's statistics.
_FROM_STATISTICS: dict[str, tuple[str, Callable[[dict[str, Any]], float]]] = {
    "has_nan": ("whether any element is NaN", lambda stats: bool(stats["nan"])),
    "has_inf": (
        "whether any element is infinite",
        lambda stats: bool(stats["posinf"] or stats["neginf"]),
    ),
    "all_finite": (
        "whether no element is NaN or infinite",
        lambda stats: stats["first_nonfinite"] is None,
    ),
    "min": ("the least element, or NaN if there is one", lambda stats: _extreme(stats, "min")),
    "max": ("the greatest element, or NaN if there is one", lambda stats: _extreme(stats, "max")),
    "mean": ("the mean of the elements", _mean),
}

# Each of these has its parameters, what it gives, and its function. They need no worker.
_FROM_DESCRIPTOR: dict[str, tuple[str, str, Callable[..., float]]] = {
    "numel": ("T", "the number of elements", lambda t: math.prod(_shape(t))),
    "dim": ("T", "the number of dimensions", lambda t: len(_shape(t))),
    "size": ("T, D", "the size of dimension D", lambda t, d: at_dimension(_shape(t), int(d))),
    "stride": (
        "T, D",
        "the stride of dimension D",
        lambda t, d: at_dimension(_array(t).strides, int(d)),
    ),
    "item": ("T, INDEX...", "one element", _item),
}


def _argument_counts(parameters: str) -> range:
    """How many arguments fit parameters such as "T, D", "T[, N]" or "T, INDEX..."."""
    required = parameters.partition("[")[0].count(",") + 1
    if parameters.endswith("..."):  # The last may be repeated, or left out.
        return range(required - 1, _MOST_ARGUMENTS + 1)
    most = parameters.count(",") + 1
    return range(required, most + 1)


def _evaluate(function: Callable[..., float], arguments: tuple[gdb.Value, ...]) -> float:
    caches.forget_command()
    if not process.is_deciding_to_stop():
        return function(*arguments)
    caches.forget_stop()  # The program has run, but there has been no stop event.
    with calls.forbidden():
        return function(*arguments)


def _define(
    name: str, parameters: str, meaning: str, example: str, function: Callable[..., float]
) -> None:
    usage = f"Usage: $torch_{name}({parameters})"
    defined[f"$torch_{name}({parameters})"] = meaning

    def invoke(_: object, *arguments: gdb.Value) -> Any:
        try:
            if len(arguments) not in _argument_counts(parameters):
                raise Error(usage)
            result = _evaluate(function, arguments)
        except Exception as error:
            raise gdb.GdbError(f"$torch_{name}: {output.explain(error)}") from None
        return int(result) if isinstance(result, bool) else result

    last_form = "a pointer with its length N" if "N]" in parameters else "an accessor"
    takes = f"\n{_TAKES} {last_form}." if parameters.startswith("T") else ""
    text = f"Give {meaning}.\n{usage}{takes}\n\nExample: break forward if {example}"
    type("Function", (gdb.Function,), {"__doc__": text, "invoke": invoke})(f"torch_{name}")


def _statistic(pick: Callable[[dict[str, Any]], float]) -> Callable[..., float]:
    def compute(*given: gdb.Value) -> float:
        request = TensorStatistics(_array(*given).to_json(), with_histogram=False)
        return pick(worker.analyse(request))

    return compute


def register() -> None:
    for name, (meaning, pick) in _FROM_STATISTICS.items():
        example = f"$torch_{name}(t)"
        if not meaning.startswith("whether"):
            example += " > 100"
        _define(name, "T[, N]", meaning, example, _statistic(pick))
    for name, (parameters, meaning, function) in _FROM_DESCRIPTOR.items():
        arguments = "t, 0" if "," in parameters else "t"
        _define(name, parameters, meaning, f"$torch_{name}({arguments}) == 0", function)
    meaning = "the number or the truth of a Python expression, as torch-eval computes it"
    _define("eval", "STRING", meaning, '$torch_eval("(x - y).abs().max() > 1")', _evaluated)
