from __future__ import annotations

import os
import re
from typing import Any

from ...errors import Error
from ...ipc.protocol import CompareTensors
from ...tensors import slicing
from ..data import operands
from ..gdbapi import filenames
from ..gdbapi.command import JSON, Call, Option, command
from ..inferior import worker

_RTOL = Option("--rtol", "the relative tolerance (default 1e-5; 0 for integers)", "R")
_ATOL = Option("--atol", "the absolute tolerance (default 1e-8)", "A")
_FILE = re.compile(r"(.*\.(?:npy|npz|pth?|safetensors))(?::(.+))?", re.IGNORECASE)
_QUOTED_FILE_AND_NAME = re.compile(rf"({filenames.QUOTED}):(.+)")


@command("torch-tensor-diff", "A B", JSON, _RTOL, _ATOL, operands.SHAPE, operands.DTYPE)
def torch_tensor_diff(call: Call) -> None:
    """Compare two tensors, either of which may be a .npy, .pt or .safetensors file.

    An element differs if |A - B| > atol + rtol |B|. NaN equals NaN. FILE:NAME picks one tensor
    among several. Put quotes around a file's name that has spaces, and around an expression that
    has spaces outside its brackets.

    Example: torch-tensor-diff --atol 1e-4 out_color /tmp/expected.pt
    """
    words = _words(call.text)
    if len(words) != 2:
        raise Error("give two operands, as in: torch-tensor-diff result expected.npy")
    given = [_operand(call, word) for word in words]
    is_exact = any(isinstance(each, dict) and "int" in each["dtype"] for each in given)
    rtol, atol = call.number(_RTOL, 0.0 if is_exact else 1e-5), call.number(_ATOL, 1e-8)
    if min(rtol, atol) < 0:
        raise Error("a tolerance cannot be negative")
    found = worker.analyse(CompareTensors(given, rtol, atol))
    call.answer(found, _text(found))


def _words(text: str) -> list[str]:
    """The operands as they were typed. Spaces separate them, with or without a comma."""
    words = []
    while text := text.lstrip(" \t,"):
        bare = re.match(r"(?:\\ |\S)+", text)
        # Brackets and apostrophes need no partner in a file's name, as they do in an expression.
        if bare and text[0] not in "\"'" and _file(bare.group().rstrip(",")):
            word = bare.group()
        else:
            word = slicing.split(text, " \t")[0] or text
        words.append(word.rstrip(","))
        text = text[len(word) :]
    return words


def _file(word: str) -> list[str] | None:
    """A file's path and the name of a tensor in it, unless the word is an expression."""
    quoted = _QUOTED_FILE_AND_NAME.fullmatch(word)
    if quoted:
        path, name = map(filenames.unquoted, quoted.groups())
        return [os.path.abspath(os.path.expanduser(path)), name]
    text = os.path.expanduser(filenames.unquoted(word))
    start, _, end = text.rpartition(":")
    for path, name in ((text, ""), (start, end)):
        # A variable is not hidden by a file of the same name, which has neither dot nor slash.
        if re.search("[./]", path) and os.path.isfile(path):
            return [os.path.abspath(path), name]
    by_suffix = _FILE.fullmatch(text)
    path, name = by_suffix.groups("") if by_suffix else (text, "")
    # With no such file, `keypoint.pt` is more likely the member of a C++ object.
    may_be_member = re.fullmatch(r"[^/]*\.pt", path, re.IGNORECASE) and not name
    if path.startswith(("/", "./", "../")) or (by_suffix and not may_be_member):
        return [os.path.abspath(path), name]
    return None


def _operand(call: Call, word: str) -> Any:
    """An operand as the worker takes it: a file's path and a tensor's name, or a descriptor."""
    return _file(word) or operands.from_call(call, filenames.unquoted(word)).elements().to_json()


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
