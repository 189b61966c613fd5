"""Makes a saved call again: `replay FILE [MODULE [grad|REFERENCE]]`."""

from __future__ import annotations

import os
import runpy
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from ..checks.nan import start as nan
from ..errors import Error
from ..formats import opening, reproduction, saved_call
from ..formats.call_context import Context
from ..ipc.references import Against
from ..target import checking
from . import torch_state
from .rasterizers import rebuilding as rasterizers
from .rasterizers import screening
from .rebuilding import Rebuilt, say, tensors_in
from .references import replaying


def rebuild(path: str, module: str) -> Rebuilt:
    with opening.opened(path) as source:
        saved = saved_call.read_from(source)
        if saved is None:
            raise Error(f"{path} is not a saved call")
        kind = rasterizers.kind_of(saved.rasterizer) if saved.rasterizer else Rebuilt
        return kind(saved, module, source.reader())


def _script_of_region(path: str, module: str) -> str:
    """It is empty for any other call."""
    with opening.opened(path) as source:
        saved = saved_call.read_from(source)
        if not (saved and saved.region):
            return ""
        return reproduction.script(saved, module, path, source.reader())


def replay(path: str, module: str, checks_gradients: bool = False) -> int:
    """Returns the exit status."""
    if script := _script_of_region(path, module):
        if checks_gradients:
            raise Error(
                "a compiled region's gradients are compared with eager code's, with no --check"
            )
        say("replaying a compiled region, in eager mode and then compiled")
        with tempfile.TemporaryDirectory() as folder:  # Dynamo and tracebacks want a file.
            Path(folder, "region.py").write_text(script, encoding="utf-8")
            runpy.run_path(f"{folder}/region.py")
        return 0
    call = rebuild(path, module)
    device = "GPU" if any(each.is_cuda for each in call.tensors.values()) else "CPU"
    say(f"replaying {call.title}, on the {device}")
    context = call.saved.context or Context()
    if unusual := context.unusual():
        say(f"restoring {unusual}")
    torch_state.restore_settings(context, say)
    if checks_gradients:
        return _check_gradients(call, context)
    with torch_state.entered(context, say), getattr(torch, context.grad_mode)():
        results = call.run()
    written = list(tensors_in(results)) or list(call.tensors.values())
    _examine(written, call.remark_on(results))
    call.compare(results)
    return 0


def _check_gradients(call: Rebuilt, context: Context) -> int:
    from ..target.gradients import gradcheck

    function, inputs = call.differentiable()

    def in_context(**given: Any) -> Any:
        with torch_state.entered(context, say):
            return function(**given)

    try:
        report = gradcheck(in_context, inputs)
    except ValueError as error:
        raise Error(
            f"{error}. Give the function that joins its forward and backward calls to "
            "gdb_torch.gradcheck"
        ) from None
    print(report)
    if report.has_wrong:
        return 1
    return 0 if report.ok else 2


def _examine(results: list[Any], remark: str) -> None:
    """Counts the values that are not finite. To a check that is on, all of them matter."""
    floats = [each for each in results if screening.can_hold_nan(each)]
    for tensor in floats:
        nan.expect_finite(tensor)
    bad = sum(int((~each.isfinite()).sum()) for each in screening.floats(floats))
    say(f"the call returned{remark}; {bad:,} of its results' values are not finite")
    if checking.is_on("memory"):  # Nothing else would use elements that are unwritten.
        for tensor in screening.floats(floats):
            tensor.sum().item()


def main() -> None:
    sys.path.insert(0, os.getcwd())  # As for a script here, so that an in-place build is found.
    path, module, purpose = [*sys.argv[1:], "", ""][:3]
    try:
        if purpose not in ("", "grad"):
            sys.exit(replaying.compare(path, module, Against.of(purpose)))
        sys.exit(replay(path, module, purpose == "grad"))
    except Error as error:
        print(f"gdb-torch: {error}", file=sys.stderr)
        sys.exit(2)
