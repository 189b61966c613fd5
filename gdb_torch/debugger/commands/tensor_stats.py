from __future__ import annotations

import math
from typing import Any

from ...ipc.protocol import TensorStatistics
from ...tensors.summary import describe, table
from ..data import operands
from ..gdbapi.command import JSON, Call, Option, command
from ..inferior import worker

_DIM = Option("--dim", "also give a line for each index along this dimension", "D")
_BAR, _MOST_ROWS = 40, 24


@command("torch-tensor-stats", "EXP", JSON, _DIM, operands.SHAPE, operands.DTYPE)
def torch_tensor_stats(call: Call) -> None:
    """Summarise a tensor: range, mean, deviation, zeros, NaN, Inf and a histogram.

    The figures cover the finite values, and the magnitudes of complex ones.

    Example: torch-tensor-stats --dim 1 --shape P,3 means3D
    """
    tensor = operands.from_call(call)
    dim = int(call.number(_DIM, 0)) if _DIM.flag in call.options else None
    found = worker.analyse(TensorStatistics(tensor.elements().to_json(), dim))
    heading = describe(tensor)
    if tensor.dtype.kind == "complex":
        heading += ", by magnitude"
    lines = [heading, *_faults(found), f"  {_figures(found)}", *_histogram(found["histogram"])]
    call.answer(found, "\n".join(lines + _along(found)))


def _shown(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:.7g}" if isinstance(value, float) else f"{value:,}"


def _faults(found: dict[str, Any]) -> list[str]:
    kinds = {"nan": "NaN", "posinf": "+Inf", "neginf": "-Inf"}
    counts = ", ".join(f"{found[key]:,} {name}" for key, name in kinds.items() if found[key])
    if not counts:
        return []
    return [f"  NOT FINITE: {counts}; the first is at {found['first_nonfinite']}"]


def _figures(found: dict[str, Any]) -> str:
    return "  ".join(
        f"{key} {_shown(found[key])}" for key in ("min", "max", "mean", "std", "zeros")
    )


def _histogram(bins: dict[str, Any] | None) -> list[str]:
    if bins is None or len(bins["counts"]) < 2:
        return []
    most, edges = max(bins["counts"]), bins["edges"]
    digits = _digits_to_tell_apart(edges)
    rows = []
    for low, high, count in zip(edges, edges[1:], bins["counts"]):
        bar = "#" * math.ceil(_BAR * count / most)
        rows.append([f"[{low:.{digits}g}, {high:.{digits}g})", f"{count:,}", bar])
    return [table(rows)]


def _digits_to_tell_apart(edges: list[float]) -> int:
    for digits in range(4, 17):
        if len({f"{edge:.{digits}g}" for edge in edges}) == len(edges):
            return digits
    return 17


def _along(found: dict[str, Any]) -> list[str]:
    if "along" not in found:
        return []
    keys = ("min", "max", "mean", "std", "zeros", "nan", "posinf", "neginf")
    rows = [
        [str(n), *(_shown(row[key]) for key in keys)]
        for n, row in enumerate(found["along"][:_MOST_ROWS])
    ]
    lines = [f"along dimension {found['dim']}:", table([["index", *keys], *rows])]
    if len(found["along"]) > _MOST_ROWS:
        lines.append("  ... (--json has all)")
    return lines
