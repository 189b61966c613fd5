"""Convenience functions such as $torch_has_nan(t), for the conditions of breakpoints."""

from __future__ import annotations

import math
from contextlib import ExitStack
from typing import Any, Callable

import gdb

from ...errors import Error
from ...tensors import dtypes, slicing
from ...tensors.array import Array
from ..data import operands
from ..gdbapi import caches, output
from ..inferior import calls, memory, worker

_TAKES = 'T may be a tensor, an expression with slices in a string, as in "t[0, :3]", or'

defined: dict[str, str] = {}  # What each gives, for the reference.


def _extreme(found: dict[str, Any], key: str) -> float:
    """As torch gives it: an infinity counts, and any NaN wins."""
    values = [found[key]] * (found[key] is not None)
    values += [math.inf] * bool(found["posinf"]) + [-math.inf] * bool(found["neginf"])
    if not values and not found["nan"]:
        raise Error(f"an empty tensor has no {key}")
    return math.nan if found["nan"] else (max if key == "max" else min)(values)


def _mean(found: dict[str, Any]) -> float:
    finite = (
        math.nan
        if found["nan"] or not (found["finite"] or found["posinf"] or found["neginf"])
        else found["mean"] or 0.0
    )
    return finite + (math.inf if found["posinf"] else 0) - (math.inf if found["neginf"] else 0)


_OF_VALUES: dict[str, tuple[str, Callable[[dict[str, Any]], float]]] = {
    "has_nan": ("whether any element is NaN", lambda found: bool(found["nan"])),
    "has_inf": (
        "whether any element is infinite",
        lambda found: bool(found["posinf"] + found["neginf"]),
    ),
    "all_finite": (
        "whether no element is NaN or infinite",
        lambda found: found["first_nonfinite"] is None,
    ),
    "min": ("the least element, or NaN if there is one", lambda found: _extreme(found, "min")),
    "max": ("the greatest element, or NaN if there is one", lambda found: _extreme(found, "max")),
    "mean": ("the mean of the elements", _mean),
}


def along(sizes: tuple[int, ...], dim: int) -> int:
    if not -len(sizes) <= dim < len(sizes):
        raise Error(f"there is no dimension {dim} among {len(sizes)}")
    return sizes[dim]


def _item(array: Array, *index: int) -> float:
    dtypes.refuse_packed(array.dtype)
    element = slicing.index(array, index)
    if element.numel != 1 or array.dtype.kind == "complex":
        raise Error(f"$torch_item needs one real element, and that has shape {list(element.shape)}")
    with memory.reader() as read:
        return element.gather(read, [0])[0].real


def _shape(value: gdb.Value) -> tuple[int, ...]:
    return operands.from_value(value).sizes()


def _array(value: gdb.Value, length: gdb.Value | None = None) -> Array:
    return operands.from_value(value, None if length is None else int(length)).elements()


_OF_SHAPE: dict[str, tuple[str, str, Callable[..., float]]] = {
    "numel": ("T", "the number of elements", lambda t: math.prod(_shape(t))),
    "dim": ("T", "the number of dimensions", lambda t: len(_shape(t))),
    "size": ("T, D", "the size of dimension D", lambda t, d: along(_shape(t), int(d))),
    "stride": ("T, D", "the stride of dimension D", lambda t, d: along(_array(t).strides, int(d))),
    "item": ("T, INDEX...", "one element", lambda t, *index: _item(_array(t), *map(int, index))),
}


def _define(
    name: str, parameters: str, meaning: str, example: str, function: Callable[..., float]
) -> None:
    usage = f"Usage: $torch_{name}({parameters})"
    defined[f"$torch_{name}({parameters})"] = meaning
    fewest = parameters.partition("[")[0].count(",") + 1 - ("..." in parameters)
    most = 64 if "..." in parameters else parameters.count(",") + 1

    def invoke(_: object, *arguments: gdb.Value) -> Any:
        try:
            if not fewest <= len(arguments) <= most:
                raise Error(usage)
            with ExitStack() as stack:
                thread = gdb.selected_thread()
                if thread and thread.is_running():  # In a condition.
                    caches.forget_stop()
                    stack.enter_context(calls.forbidden())
                result = function(*arguments)
            return int(result) if isinstance(result, bool) else result
        except Exception as error:
            raise gdb.GdbError(f"$torch_{name}: {output.explain(error)}") from None

    forms = (
        f"{_TAKES} a pointer with its length N." if "N]" in parameters else f"{_TAKES} an accessor."
    )
    text = f"Give {meaning}.\n{usage}\n{forms}\n\nExample: break forward if {example}"
    type("Function", (gdb.Function,), {"__doc__": text, "invoke": invoke})(f"torch_{name}")


def _statistic(pick: Callable[[dict[str, Any]], float]) -> Callable[..., float]:
    return lambda *given: pick(worker.analyse("stats", array=_array(*given).to_json(), bins=False))


def register() -> None:
    for name, (meaning, pick) in _OF_VALUES.items():
        test = f"$torch_{name}(t)" + " > 100" * (not meaning.startswith("whether"))
        _define(name, "T[, N]", meaning, test, _statistic(pick))
    for name, (parameters, meaning, function) in _OF_SHAPE.items():
        example = f"$torch_{name}(t{', 0' * (',' in parameters)}) == 0"
        _define(name, parameters, meaning, example, function)
