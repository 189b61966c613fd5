"""Finds the Gaussians in snapshots, dumps, checkpoints and splat files.

registry.py says how to add a format.
"""

from __future__ import annotations

import os
from contextlib import contextmanager
from typing import Callable, Iterator

from ...errors import Error, Unavailable, escape_controls
from ...failures.calls import FUNCTION
from ...formats import opening
from ...formats.registry import Contents
from ...formats.saved_call import Argument, SavedCall, View
from ...formats.snapshot import Snapshot
from ...formats.source import Damaged, Source
from ...tensors import dtypes
from ...tensors.array import Array, dense
from .. import profiles
from ..profiles import Profile
from ..scene import Scene
from ..study import Study
from . import calls, checkpoints, registry
from .builder import check_count_fits, most_elements


def _load_tensors(source: Source) -> Contents:
    return opening.load(source, also_tried=[each.name for each in registry.splat_formats()])


def saved_call(source: Source) -> tuple[Snapshot, bool]:
    """The rasterizer call in a file, and whether the file is already one of our snapshots."""
    contents = Contents(None) if registry.format_of(source) else _load_tensors(source)
    call = calls.find(source, contents, profiles.load())
    if call is None:
        raise Damaged('it holds no call of a rasterizer; "gdb-torch inspect" may read it')
    return call, bool(contents.metadata)


def as_saved_call(source: Source, module: str) -> tuple[SavedCall, str]:
    """A rasterizer's snapshot as the call of a function, and the module that has that."""
    found, is_snapshot = saved_call(source)
    profile = profiles.load().get(found.profile)
    module = module or next(iter(profile.modules if profile else ()), "")
    if not (is_snapshot and found.is_positional and module):
        raise Damaged(
            "a script needs a snapshot with every argument of a rasterizer like Inria's, as the "
            "watch saves it, and for a fork also --module"
        )
    entry_point = "rasterize_gaussians_backward" if found.backward else "rasterize_gaussians"
    saved = SavedCall(FUNCTION, f"{module}._C.{entry_point}", number=found.call)
    for name, value in found.arguments.items():
        if not isinstance(value, Array):
            saved.arguments.append(Argument(name, value))
            continue
        view = View(len(saved.storages), 0, value.dtype.name, value.shape, value.strides)
        saved.arguments.append(Argument(name, view))
        byte = dtypes.named("uint8")
        saved.storages.append(dense(value.address, value.space, byte, [value.span], value.device))
    return saved, module


def _read_scene(source: Source, known: dict[str, Profile]) -> Scene:
    if splat_format := registry.format_of(source):
        return splat_format.read(source)
    contents = _load_tensors(source)
    try:
        if call := calls.find(source, contents, known):
            return calls.scene(call, known)
        return checkpoints.scene(source, contents.root, known)
    except (Damaged, Unavailable):
        raise
    except Error as error:  # As Damaged, its message gets the file's name.
        raise Damaged(str(error)) from None


@contextmanager
def study(path: str, profile: str, progress: Callable[[str], None]) -> Iterator[Study]:
    """Open a file of any known format for the rules. It is read only within the block."""
    known = profiles.load(profile)
    name = escape_controls(os.path.basename(path), keep="")
    with opening.opened(path) as source:
        scene = _read_scene(source, known)
        scene.function, scene.is_file = name, True
        for role, given in {**scene.inputs, **scene.buffers}.items():
            if given.array and given.array.numel > most_elements(source):
                raise Damaged(
                    f"its {role} has {given.array.numel:,} elements, far more than it stores"
                )
        check_count_fits(source, scene.count)
        yield Study(scene, source.reader(), progress)
