"""Compiles the C++ helper, once for each torch and compiler."""

from __future__ import annotations

import hashlib
import os
import subprocess
from pathlib import Path
from typing import Any

from ..errors import Error
from ..system import paths


def recipe(compiler: list[str], torch: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The command that compiles it, and its object file. `torch` is from probes/describe.py."""
    csrc = paths.bundled("csrc")
    command = [
        *compiler,
        *("-c", "-g", "-O0", "-fPIC", "-w", str(csrc / "gdb_torch.cpp")),
        *torch["compile_flags"],
        f'-DGDB_TORCH_LOADER="{os.fsencode(paths.LOADER).hex()}"',
    ]
    sources = (file.read_bytes() for file in sorted(csrc.iterdir()) if file.is_file())
    digest = hashlib.sha256(b"".join([repr([command, torch["version"]]).encode(), *sources]))
    return {"command": command, "object": str(folder / f"helper-{digest.hexdigest()[:16]}.o")}


def compiled(recipe: dict[str, Any]) -> Path:
    """The object file. Several processes may ask at once, and one of them compiles it."""
    target = Path(recipe["object"])
    with paths.locked(target.with_suffix(".turn")):
        if not target.exists():
            draft = target.with_suffix(".draft")
            finished = subprocess.run(
                [*recipe["command"], "-o", str(draft)], capture_output=True, text=True
            )
            if finished.returncode:
                errors = [line for line in finished.stderr.splitlines() if "error" in line]
                raise Error(f"it does not compile against this torch: {''.join(errors[:1])}")
            draft.replace(target)
    return target
