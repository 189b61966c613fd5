from __future__ import annotations

import os
import re
from typing import Any

from ...errors import Error
from .. import operands, worker
from ..command import JSON, Call, Option, command

_RTOL = Option("--rtol", "the relative tolerance (default 1e-5; 0 for integers)", "R")
_ATOL = Option("--atol", "the absolute tolerance (default 1e-8)", "A")
_FILE = re.compile(r"(.*\.(?:npy|npz|pth?|safetensors))(?::(.+))?")


@command("torch-tensor-diff", "A B", JSON, _RTOL, _ATOL, operands.SHAPE, operands.DTYPE)
def torch_tensor_diff(call: Call) -> None:
    """Compare two tensors, either of which may be a .npy, .pt or .safetensors file.

    An element differs if |A - B| > atol + rtol |B|. NaN equals NaN. FILE:NAME picks one tensor
    among several. Put quotes around an operand that has spaces outside its brackets.

    Example: torch-tensor-diff --atol 1e-4 out_color /tmp/expected.pt
    """
    words = operands.words(call.text)
    if len(words) != 2:
        raise Error("give two operands, as in: torch-tensor-diff result expected.npy")
    given = [_operand(call, word) for word in words]
    is_exact = any(isinstance(each, dict) and "int" in each["dtype"] for each in given)
    rtol, atol = call.number(_RTOL, 0.0 if is_exact else 1e-5), call.number(_ATOL, 1e-8)
    if min(rtol, atol) < 0:
        raise Error("a tolerance cannot be negative")
    found = worker.analyse("diff", operands=given, rtol=rtol, atol=atol)
    call.answer(found, _text(found))


def _operand(call: Call, word: str) -> Any:
    path, name = file.groups("") if (file := _FILE.fullmatch(word)) else (word, "")
    path = os.path.expanduser(path)
    is_path = path.startswith(("/", "./", "../"))
    if is_path or (file and (os.path.exists(path) or not path.endswith(".pt"))):  # x.pt: a member?
        return [os.path.abspath(path), name]
    return operands.of(call, word).elements().to_json()


def _text(found: dict[str, Any]) -> str:
    def shown(key: str) -> str:
        return f"{float(found[key]):.4g}"

    within = f"rtol {found['rtol']:g}, atol {found['atol']:g}"
    largest = f"the largest difference is {shown('max_abs')}, and {shown('max_rel')} relative"
    if found["equal"]:
        same = f"all {found['numel']:,} elements are"
        return f"{same} close ({within}); {largest}" if found["max_abs"] else f"{same} equal"
    a, b = (f"{v:.9g}" if isinstance(v, float) else v for v in found["worst_values"])
    return (
        f"{found['count']:,} of {found['numel']:,} elements differ ({within})\n"
        f"  worst at {found['worst_index']}: {a} and {b}\n  {largest}"
    )
