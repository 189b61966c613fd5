"""Devices, dtypes, shapes and strides: what is wrong before any value is read."""

from __future__ import annotations

from typing import Iterator

from ...errors import Unavailable
from ...failures.findings import Finding
from ...tensors.array import Array
from ..profiles import UNKNOWN
from ..roles import PER_GAUSSIAN, field_name
from ..study import Study

ORDER = 10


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
    if not gpus:
        return
    running = next((device for device in gpus if ":" in device), "cuda")
    for role, name, array in _arrays(study):
        if array.device in (running, "cuda"):
            continue
        # An unknown rasterizer may read its camera on the host.
        is_doubtful = study.scene.profile.name == UNKNOWN and role not in PER_GAUSSIAN
        if array.device == "cpu":
            fix = f"move it with .to('{running}')"
        else:
            fix = f"use torch.cuda.device('{array.device}')"
        yield Finding(
            "device",
            "warning" if is_doubtful else "error",
            field_name(role),
            f"{name} is on {array.device}, but the kernels run on {running}",
            fix,
            effect="the first kernel that reads it makes an illegal access",
        )


def check_dtypes(study: Study) -> Iterator[Finding]:
    for role, name, array in _arrays(study):
        if array.dtype.name != "float32":
            severity, reader = "error", "the rasterizer reads"
            if study.scene.profile.name == UNKNOWN:
                severity, reader = "warning", "most rasterizers read"
            message = f"{name} is {array.dtype.name}, but {reader} float32"
            fix = "call .float() on it, outside autocast"
            yield Finding("dtype", severity, field_name(role), message, fix)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def check_shapes(study: Study) -> Iterator[Finding]:
    scene = study.scene
    if not scene.count:
        return
    for role, name, array in _arrays(study):
        wanted = scene.shape(role)
        if not wanted:  # The number of SH coefficients is not known, so the degree decides.
            wanted = (scene.count, (int(scene.numbers.get("degree", 0)) + 1) ** 2, 3)
        if not scene.inputs[role].is_tensor or scene.profile.conventions.get("batched"):
            continue
        flat_sh = role == "sh" and len(array.shape) != 3
        if _squeezed(array.shape) == _squeezed(wanted) and not flat_sh:
            continue
        other_rows = role in PER_GAUSSIAN and array.shape[:1] != wanted[:1]
        # Forks render other numbers of channels, and an unknown rasterizer may differ anywhere.
        is_doubtful = role in ("colors", "background") or not scene.profile.signature
        fix = "reshape it"
        if other_rows:
            fix = f"give it one row for each row of {scene.name('means')}"
        yield Finding(
            "row-count" if other_rows else "shape",
            "warning" if is_doubtful and not other_rows else "error",
            field_name(role),
            f"{name} has shape {list(array.shape)}, but {list(wanted)} is needed",
            fix,
            effect="the kernels index it by the shape that they expect",
        )


def check_sh_size(study: Study) -> Iterator[Finding]:
    scene = study.scene
    is_split = "dc" in scene.inputs
    if not (scene.has("degree") and ("sh" in scene.inputs or is_split)):
        return
    if "sh" in scene.inputs and not scene.has("sh_count"):
        return
    degree = int(scene.numbers["degree"])
    found = int(scene.numbers["sh_count"]) if "sh" in scene.inputs else 0
    needed = (degree + 1) ** 2 - 1 if is_split else (degree + 1) ** 2
    if found >= needed:
        return
    if scene.profile.name == UNKNOWN and not is_split and found == needed - 1:
        raise Unavailable(
            f"the size of {scene.name('sh')}: it is enough only if this rasterizer takes the first "
            "coefficient apart"
        )
    beside = f" beside {scene.name('dc')}" if is_split else ""
    yield Finding(
        "sh-size",
        "error",
        "sh",
        f"{scene.name('sh')} has shape {[scene.count, found, 3]}, but degree {degree} "
        f"needs {[scene.count, needed, 3]}{beside}",
        "lower the degree, or pass all the coefficients",
        effect="colours are read from the next Gaussians' rows, and past the end",
    )


def check_strides(study: Study) -> Iterator[Finding]:
    is_inria_family = study.scene.profile.model not in ("gsplat", None)
    if not (study.scene.backward and is_inria_family):
        return
    for role, name, array in _arrays(study):
        if role in ("scales", "rotations") and not array.is_contiguous:
            yield Finding(
                "strides",
                "warning",
                role,
                f"{name} is not contiguous (strides {list(array.strides)})",
                "call .contiguous() on it before the forward pass",
                effect="Inria's backward pass reads it as contiguous, and gives wrong gradients",
            )
