"""Finds the version of the gsplat that a source file belongs to. Standard library only."""

from __future__ import annotations

import re
from pathlib import Path


def of_source(path: str) -> str:
    """The version, or nothing. Its Python and its CUDA are both below the folder of version.py."""
    for folder in Path(path).parents:
        if folder.name != "gsplat":
            continue
        try:
            text = (folder / "version.py").read_text(errors="replace")
        except OSError:
            continue
        if found := re.search(r"""^__version__ *= *["']([\w.+-]{1,64})["']""", text, re.M | re.A):
            return found.group(1)
    return ""
