"""Gaussians in files: snapshots, dumps, checkpoints and PLY, each as a scene."""

from __future__ import annotations

import os
from contextlib import contextmanager
from typing import Callable, Iterator

from ...errors import Error, Unavailable, escape_controls
from ...formats import opening, ply
from ...formats.source import Damaged
from .. import profiles
from ..study import Study
from . import calls, checkpoints, splat_ply


@contextmanager
def study(path: str, profile: str, progress: Callable[[str], None]) -> Iterator[Study]:
    """It goes by the file's content, not its name."""
    known = profiles.load(profile)
    name = escape_controls(os.path.basename(path), keep="")
    with opening.opened(path) as source:
        if ply.is_ply(source):
            scene = splat_ply.scene(source)
        else:
            root, metadata = opening.load(source)
            try:
                found = calls.find(source, root, metadata, known)
                scene = (
                    calls.scene(found, known) if found else checkpoints.scene(source, root, known)
                )
            except (Damaged, Unavailable):
                raise
            except Error as error:
                raise Damaged(str(error)) from None
        scene.function, scene.is_file = name, True
        for role, given in {**scene.inputs, **scene.buffers}.items():
            # An expanded view costs nothing to store, and any amount to check.
            if given.array and given.array.numel > 64 * source.size + (1 << 16):
                raise Damaged(
                    f"its {role} has {given.array.numel:,} elements, far more than it stores"
                )
        if scene.count > 64 * source.size:
            raise Damaged(f"it promises {scene.count:,} Gaussians, far more than it stores")
        yield Study(scene, source.reader(), progress)
