"""Finds the version of the gsplat that a file belongs to. Standard library only."""

from __future__ import annotations

import re
from pathlib import Path


def of_file(path: str) -> str:
    """The version in the version.py of a gsplat folder above the file, or "" if there is none."""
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
