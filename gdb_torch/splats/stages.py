"""Works out which stages of a call have run, and what the selected thread is working on."""

from __future__ import annotations

import re

from ..tensors.array import DEVICE, Array
from .roles import GSPLAT_MAIN, STAGES
from .scene import Scene
from .scope import GRADIENT, Pointer, Scope, Stack

_WAITED_FOR = 2  # The host waits for the scan, whose total sizes the next buffer.


def locate(scene: Scene, stack: Stack) -> None:
    """Set the scene's direction, finished stages, function and focus from the stack."""
    # The call begins where the means are a tensor. Its callers may be named like anything.
    has_tensors = [
        any(isinstance(scope.variables.get(name), Array) for name in scene.profile.names["means"])
        for scope in stack.scopes
    ]
    entry = has_tensors.index(True) if any(has_tensors) else len(stack.scopes)
    inside, scopes = stack.scopes[:entry], stack.scopes[: entry + 1]
    running = [(stage, scope) for scope in inside if (stage := _stage_of(scene, scope))]

    variables = [pair for scope in scopes for pair in scope.variables.items()]
    scene.backward = any(GRADIENT.match(name) for name, _ in variables)
    counts = [*(STAGES.index(stage) for stage, _ in running), *(_passed(scene, s) for s in scopes)]
    done = len(STAGES) if scene.backward else max(counts)
    on_device = any(isinstance(v, (Array, Pointer)) and v.space == DEVICE for _, v in variables)
    if on_device and done and not stack.device_is_idle:
        done = _WAITED_FOR if done > _WAITED_FOR else 0
        scene.notes.append(
            "kernels may still be running, so later buffers were not checked; "
            "CUDA_LAUNCH_BLOCKING=1 avoids that"
        )
    scene.done = STAGES[:done]
    if done <= _WAITED_FOR and not any(stage == "keys" for stage, _ in running):
        scene.numbers.pop("intersections", None)  # The variable exists before it is set.

    if running:
        stage, scope = running[0]
        scene.function = scope.function
        if scope.in_kernel:  # A stage's launcher may also start kernels that work in other ways.
            scene.focus = _focus(scene, stack, scene.profile.stages[stage].get("thread", ""))


def _stage_of(scene: Scene, scope: Scope) -> str | None:
    name = scope.function.partition("<")[0].rpartition("::")[2]
    rules = scene.profile.stages
    return next((stage for stage in STAGES if re.match(rules[stage]["function"], name)), None)


def _passed(scene: Scene, scope: Scope) -> int:
    """How many stages a launcher has passed, going by its source."""
    if not any(name in scope.variables for name in scene.profile.names["means"]):
        return 0
    patterns = (scene.profile.stages[stage].get("source") for stage in STAGES)
    passed = (
        n for n, pattern in enumerate(patterns, 1) if pattern and re.search(pattern, scope.passed)
    )
    return max(passed, default=0)


def _focus(scene: Scene, stack: Stack, unit: str) -> str:
    if not (unit and stack.thread):
        return ""
    block, thread, size = stack.thread
    if unit != "pixel":
        index = block[0] * size[0] + thread[0]
        if scene.profile.conventions.get("batched") and unit != "key":
            views = (s.variables.get(n) for s in stack.scopes for n in scene.profile.names["view"])
            one_image = any(isinstance(view, Array) and view.numel == 16 for view in views)
            if unit == "row" or scene.backward or not one_image:
                return f"this thread works on row {index}"
        limit = scene.numbers.get("count" if unit == "Gaussian" else "intersections", index + 1)
        if index >= limit:
            return f"this thread has no {unit}"
        return f"this thread works on {unit} {index}"
    if scene.profile.model == "gsplat" and scene.release and scene.release >= GSPLAT_MAIN:
        return ""  # Later releases number their blocks in another way.
    tile = (block[2], block[1]) if scene.profile.conventions.get("batched") else block[:2]
    x, y = (tile[axis] * size[axis] + thread[axis] for axis in (0, 1))
    return f"this thread works on pixel {x},{y} of tile {tile[0]},{tile[1]}"
