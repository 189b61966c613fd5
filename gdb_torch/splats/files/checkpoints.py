"""Checkpoints, and any other dict of tensors, bound by names and shapes."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from ...analysis.arrays import load
from ...errors import escape_controls
from ...formats import opening
from ...formats.source import Damaged, Source, Unreadable
from ...tensors.array import Array
from .. import binding, guessing, profiles
from ..profiles import UNKNOWN, Profile
from ..scene import Scene
from ..scope import Scope, Stack, Variable
from .builder import SceneBuilder, Values, anchors_refusal
from .calls import as_number
from .stored_values import Rows

# A model's parameters, as gaussian-splatting, gsplat and nerfstudio name them.
_PARAMETERS = {
    "means": ("xyz", "means"),
    "scales": ("scaling", "scales"),
    "rotations": ("rotation", "quats"),
    "opacities": ("opacity", "opacities"),
    "base": ("features_dc", "sh0"),
    "rest": ("features_rest", "shN"),
}
_CAPTURED = ("xyz", "features_dc", "features_rest", "scaling", "rotation", "opacity")
_ANCHORS = (("anchor", "offset"), ("anchors", "offsets"))
_CAMERA = {
    "world_view_transform": "viewmatrix",
    "full_proj_transform": "projmatrix",
    "camera_center": "campos",
    "tanfovx": "tan_fovx",
    "tanfovy": "tan_fovy",
    "sh_degree": "degree",
    "bg": "background",
}


class _NoGaussians(Damaged):
    """The file is sound, but no Gaussians were recognised among its tensors."""


def scene(source: Source, root: Any, known: dict[str, Profile]) -> Scene:
    """The Gaussians among a file's tensors. Raises Damaged, saying what it holds, if none."""
    groups: dict[tuple[str, ...], dict[str, Any]] = {}
    unread = []
    for path, value in opening.walk(root):
        if isinstance(value, Unreadable):
            unread.append(
                escape_controls(f"{'.'.join(path) or 'its tensor'} ({value.reason})", keep="")
            )
        elif path and isinstance(value, (Array, int, float)):
            *parents, name = (word for part in path for word in part.split("."))
            groups.setdefault(tuple(parents), {})[name] = value
    if not unread:
        return _of_groups(source, groups, known)
    listed = ", ".join(unread[:3]) + (", ..." if len(unread) > 3 else "")
    try:
        bound = _of_groups(source, groups, known)
    except _NoGaussians:
        raise Damaged(f"it holds no Gaussians that can be read; not read: {listed}") from None
    bound.notes.append(f"not read: {listed}")
    return bound


def _of_groups(
    source: Source, groups: dict[tuple[str, ...], dict[str, Any]], known: dict[str, Profile]
) -> Scene:
    """`groups` has the values of each dict or object, under the names that lead to it."""
    for owners, group in groups.items():
        is_captured = isinstance(group.get("0"), int) and len(owners) <= 1 and "6" in group
        if is_captured:  # gaussian-splatting saves a tuple: the SH degree, then the parameters.
            group = {name: group.get(str(n)) for n, name in enumerate(_CAPTURED, 1)}
        tensors = {name.lstrip("_"): v for name, v in group.items() if isinstance(v, Array)}
        for anchor, offset in _ANCHORS:
            if anchor in tensors and offset in tensors and tensors[anchor].shape[1:] == (3,):
                raise anchors_refusal(tensors[anchor].shape[0])
        found = {
            role: tensors[n] for role, names in _PARAMETERS.items() for n in names if n in tensors
        }
        is_model = "base" in found or owners[-1:] == ("splats",) or "_scaling" in group
        if is_model and found.keys() >= {"means", "scales", "rotations"}:
            extras = {name: each for name, each in tensors.items() if each not in found.values()}
            return _of_parameters(
                source, found, extras, "gsplat" if "quats" in tensors else "inria"
            )
    return _of_inputs(source, groups, known)


def _of_parameters(
    source: Source, found: dict[str, Array], extras: dict[str, Array], profile: str
) -> Scene:
    """A model's parameters, stored as logits and logarithms. `found` has them by role."""
    count = found["means"].shape[0] if found["means"].shape else 0
    widths = {"means": (3,), "scales": (3, 2), "rotations": (4,), "opacities": (1,), "base": (3,)}
    for role, array in found.items():
        width = math.prod(array.shape[1:])
        fits = width in widths.get(role, [width - width % 3]) and array.dtype.kind == "float"
        if array.shape[:1] != (count,) or not fits or width > 3 << 10:
            raise Damaged(
                f"it is a checkpoint of {count:,} Gaussians whose {role} are "
                f"{array.dtype.name}{list(array.shape)}"
            )

    def rows(array: Array) -> Rows:
        return lambda *span: load(array.rows(*span), source.reader())

    def harmonics(start: int, stop: int) -> Values:
        parts = (
            rows(found[role])(start, stop).reshape(stop - start, -1)
            for role in ("base", "rest")
            if role in found
        )
        return np.concatenate(list(parts), axis=1)

    names = {
        role: gsplat_name if profile == "gsplat" else inria_name
        for role, (inria_name, gsplat_name) in _PARAMETERS.items()
    }
    scales = math.prod(found["scales"].shape[1:])
    builder = SceneBuilder(source, profile, count, scales)
    builder.add("means", names["means"], (3,), rows(found["means"]))
    builder.add_scales(names["scales"], scales, rows(found["scales"]))
    builder.add("rotations", names["rotations"], (4,), rows(found["rotations"]))
    if "opacities" in found:
        builder.add_opacities(names["opacities"], rows(found["opacities"]))
    else:
        builder.add_missing("opacities", names["opacities"], "the file has no tensor of that name")
    if "base" in found:
        more = math.prod(found["rest"].shape[1:]) // 3 if "rest" in found else 0
        builder.add("sh", f"{names['base']}, {names['rest']}", (1 + more, 3), harmonics)
    for name, array in extras.items():
        # An expanded view is left out: it costs nothing to store, and any amount to check.
        is_stored = array.numel <= source.size * 64
        if array.shape[:1] == (count,) and array.dtype.kind == "float" and is_stored:
            builder.add_extra(name, rows(array))
    return builder.scene


def _of_inputs(
    source: Source, groups: dict[tuple[str, ...], dict[str, Any]], known: dict[str, Profile]
) -> Scene:
    """A dict of a rasterizer's inputs. Its tensors' devices say nothing about the call's."""
    variables: dict[str, Variable] = {}
    for name, value in (item for group in groups.values() for item in group.items()):
        value = as_number(source, value)
        if value is not None and re.fullmatch(r"\w{1,64}", name, re.ASCII):
            value = replace(value, device="cpu") if isinstance(value, Array) else value
            variables.setdefault(name, value)
    has_camera = variables.keys() >= {"world_view_transform", "full_proj_transform"}
    variables.update({new: variables[old] for old, new in _CAMERA.items() if old in variables})
    for axis in "xy":
        angle = variables.get(f"FoV{axis}")
        if isinstance(angle, float) and math.isfinite(angle):
            variables.setdefault(f"tan_fov{axis}", math.tan(angle / 2))
    scope = Scope("", False, False, variables, is_saved=True)
    if has_camera and UNKNOWN in known:
        assumed = replace(
            known[UNKNOWN], model="inria", conventions=profiles.load()["inria"].conventions
        )
        known = {UNKNOWN: assumed}
    try:
        bound = binding.bind(Stack([scope], {}, None, True), known)
    except binding.NoGaussians:
        raise _NoGaussians(_what_it_is(variables)) from None
    if not bound.inputs.keys() & {"scales", "covariances"}:
        raise _NoGaussians(_what_it_is(variables))
    if has_camera:
        bound.notes[-1:] = [
            "the camera has gaussian-splatting's names, so its conventions are assumed"
        ]
    return bound


def _what_it_is(variables: dict[str, Variable]) -> str:
    tensors = {name: value for name, value in variables.items() if isinstance(value, Array)}
    for name, tensor in tensors.items():
        if guessing.role_of(name, tensor.shape[1:]) == "means":
            return f"it is a plain point cloud of {tensor.shape[0]:,} points, with no scales"
    if not tensors:
        return "it holds no Gaussians"
    listed = [f"{name} {list(tensor.shape)}" for name, tensor in list(tensors.items())[:6]]
    if len(tensors) > 6:
        listed.append("...")
    return f"it holds no Gaussians, but: {', '.join(listed)}"
