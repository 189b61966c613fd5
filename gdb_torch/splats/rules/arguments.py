"""Devices, dtypes, shapes and strides: what is wrong before any value is read."""

from __future__ import annotations

from typing import Iterator

from ...tensors.array import Array
from ..findings import Finding
from ..scene import PER_GAUSSIAN, field_name
from ..study import Study


def _arrays(study: Study) -> list[tuple[str, str, Array]]:
    inputs = study.scene.inputs.items()
    return [(role, found.variable, found.array) for role, found in inputs if found.array]


def check_count(study: Study) -> Iterator[Finding]:
    if study.scene.count == 0:
        yield Finding(
            "no-gaussians",
            "error",
            "means",
            "there are no Gaussians",
            "look at what pruned or filtered them all, or skip the call when none are left",
            effect="a launch with no blocks is an invalid configuration; gradients get odd shapes",
        )


def check_devices(study: Study) -> Iterator[Finding]:
    devices = [study.scene.buffer_device, *(array.device for _, _, array in _arrays(study))]
    gpus = [device for device in devices if device.startswith("cuda")]
    running = next((device for device in gpus if ":" in device), "cuda")
    for role, name, array in _arrays(study) if gpus else ():
        if array.device in (running, "cuda"):
            continue
        is_cpu = array.device == "cpu"
        yield Finding(
            "device",
            "error",
            field_name(role),
            f"{name} is on {array.device}, but the kernels run on {running}",
            f"move it with .to('{running}')"
            if is_cpu
            else f"use torch.cuda.device('{array.device}')",
            effect="the first kernel that reads it makes an illegal access",
        )


def check_dtypes(study: Study) -> Iterator[Finding]:
    for role, name, array in _arrays(study):
        if array.dtype.name != "float32":
            message = f"{name} is {array.dtype.name}, but the rasterizer reads float32"
            fix = "call .float() on it, outside autocast"
            yield Finding("dtype", "error", field_name(role), message, fix)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def check_shapes(study: Study) -> Iterator[Finding]:
    scene = study.scene
    for role, name, array in _arrays(study) if scene.count else ():
        wanted = scene.shape(role) or (
            scene.count,
            (int(scene.numbers.get("degree", 0)) + 1) ** 2,
            3,
        )
        if not scene.inputs[role].is_tensor or scene.profile.conventions.get("batched"):
            continue
        flat_sh = role == "sh" and len(array.shape) != 3
        if _squeezed(array.shape) == _squeezed(wanted) and not flat_sh:
            continue
        other_rows = role in PER_GAUSSIAN and array.shape[:1] != wanted[:1]
        # Forks render other numbers of channels, and an unknown rasterizer may differ anywhere.
        is_doubtful = role in ("colors", "background") or not scene.profile.signature
        yield Finding(
            "row-count" if other_rows else "shape",
            "warning" if is_doubtful and not other_rows else "error",
            field_name(role),
            f"{name} has shape {list(array.shape)}, but {list(wanted)} is needed",
            f"give it one row for each row of {scene.name('means')}"
            if other_rows
            else "reshape it",
            effect="the kernels index it by the shape that they expect",
        )


def check_sh_size(study: Study) -> Iterator[Finding]:
    scene = study.scene
    if "sh" in scene.inputs and scene.has("sh_count", "degree"):
        degree, found = int(scene.numbers["degree"]), int(scene.numbers["sh_count"])
        if found < (needed := (degree + 1) ** 2):
            yield Finding(
                "sh-size",
                "error",
                "sh",
                f"{scene.name('sh')} has shape {[scene.count, found, 3]}, but degree {degree} "
                f"needs {[scene.count, needed, 3]}",
                "lower the degree, or pass all the coefficients",
                effect="colours are read from the next Gaussians' rows, and past the end",
            )


def check_strides(study: Study) -> Iterator[Finding]:
    for role, name, array in _arrays(study) if study.scene.backward else ():
        if role in ("scales", "rotations") and not array.is_contiguous:
            yield Finding(
                "strides",
                "warning",
                role,
                f"{name} is not contiguous (strides {list(array.strides)})",
                "call .contiguous() on it before the forward pass",
                effect="Inria's backward pass reads it as contiguous, and gives wrong gradients",
            )
