from __future__ import annotations

import os

from ...errors import Error
from ...system import paths
from ...tensors.summary import in_units
from ..gdbapi.command import FORCE, JSON, Call, command
from ..splats import questions


@command("splat-save", "FILE [FIELD=EXPR]...", JSON, FORCE, questions.PROFILE)
def splat_save(call: Call) -> None:
    """Save the rasterizer call as a snapshot or, if FILE ends in .ply, its Gaussians for a viewer.

    "gdb-torch inspect" checks either with no GPU, and "gdb-torch replay" runs a snapshot again.

    Example: splat-save /tmp/call.snapshot
    """
    name, assignments = questions.file_and_fields(call)
    if not name:
        raise Error("name a file, as in: splat-save call.snapshot")
    with paths.saving(name, FORCE.flag in call.options) as draft:
        is_ply = name.lower().endswith(".ply")
        found = questions.ask("save", call, assignments, draft=str(draft), is_ply=is_ply)
        size = draft.stat().st_size
    file = os.path.abspath(os.path.expanduser(name))
    record = {"file": file, "bytes": size, "count": found["count"]}
    call.answer(record, f"wrote {file} ({in_units(size)}): {found['what']}")
