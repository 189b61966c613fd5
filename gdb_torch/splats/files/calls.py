"""A rasterizer call in a file: our snapshot, or the tuple in a snapshot_fw.dump."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...formats import snapshot
from ...formats.snapshot import Snapshot
from ...formats.source import Damaged, Source
from ...tensors import dtypes
from ...tensors.array import ZEROS, Array, dense
from .. import binding, calls
from ..profiles import UNKNOWN, Profile
from ..scene import GSPLAT_INCOMING, Input, Scene
from ..scope import Scope, Stack, Variable

_MOST_ARGUMENTS = 64


def number(source: Source, value: Any) -> Any:
    """pybind11 takes a tensor with no dimensions for a number, so callers pass those too."""
    if (
        isinstance(value, Array)
        and not value.shape
        and value.dtype.kind in ("bool", "int", "float")
    ):
        return value.gather(source.reader(), [0])[0]
    return value if not isinstance(value, int) or abs(value) < 1 << 63 else None


def find(
    source: Source, root: Any, metadata: dict[str, Any], known: dict[str, Profile]
) -> Snapshot | None:
    if metadata.get("format") == snapshot.FORMAT:
        found = snapshot.parse(root, metadata)
        if any(number(source, value) is None for value in found.arguments.values()):
            raise Damaged("one of its numbers is too large")
        return found
    if not (isinstance(root, (tuple, list)) and len(root) <= _MOST_ARGUMENTS):
        return None
    absent = dense(0, ZEROS, dtypes.named("float32"), [0])
    given = (number(source, value) for value in root)
    arguments = [
        value if isinstance(value, (Array, int, float)) else replace(absent) for value in given
    ]
    scope = calls.label("", arguments, known)
    return calls.as_snapshot(scope) if scope else None


def scene(found: Snapshot, known: dict[str, Profile]) -> Scene:
    profile = found.profile if found.profile in known or len(known) == 1 else UNKNOWN
    variables: dict[str, Variable] = dict(found.arguments)
    # A word that the profile has no number for, such as a new kind of camera.
    if (found.options.keys() | found.lost) & {"camera_model", "rasterize_mode"}:
        variables["unmodelled"] = True
    scope = Scope(
        "", False, False, variables, profile=profile, is_saved=True, release=found.release
    )
    bound = binding.bind(Stack([scope], {}, None, True), known)
    bound.backward, bound.call, bound.results = found.backward, found.call, found.results
    if profile == "gsplat" and not bound.has("rows"):
        _add_colours(bound, found)
        if bound.inputs.keys() & {"colors", "sh"}:
            bound.others.pop("colors", None)
        given = map(found.arguments.get, GSPLAT_INCOMING)
        bound.incoming, bound.incoming_alphas = (g if isinstance(g, Array) else None for g in given)
    if found.lost:
        bound.notes.append(f"not saved, so not checked: {', '.join(found.lost)}")
    return bound


def _add_colours(scene: Scene, found: Snapshot) -> None:
    """Only as gsplat's function is entered does `colors` have a row for each Gaussian."""
    colours, degree = found.arguments.get("colors"), found.arguments.get("sh_degree")
    if not (isinstance(colours, Array) and colours.shape[:1] == (scene.count,)):
        return
    if isinstance(degree, int) and 0 <= degree <= 16 and colours.shape[2:] == (3,):
        scene.inputs["sh"] = Input("colors", colours, is_tensor=True)
        scene.numbers.update(degree=degree, sh_count=colours.shape[1])
    elif colours.shape[1:] == (3,):
        scene.inputs["colors"] = Input("colors", colours, is_tensor=True)
