"""The terminal: its colours, and whether a picture goes to it or to a PNG."""

from __future__ import annotations

import os
import shutil
from typing import Any, Callable

from ..errors import Error
from . import paths

_COLOURS = {"ok": 32, "note": 36, "warning": 33, "error": 31}


def has_colour() -> bool:
    """Whether standard output is a terminal, and the user has not turned colour off."""
    return os.isatty(1) and not os.environ.get("NO_COLOR")


def painted(text: str, severity: str) -> str:
    """The text in the colour of a severity: "ok", "note", "warning" or "error"."""
    return f"\033[1;{_COLOURS[severity]}m{text}\033[0m"


def show(draw: Callable[..., dict[str, Any]], file: str, force: bool) -> dict[str, Any]:
    """Draw a picture into a PNG file or, if `file` is empty, for the terminal.

    `draw` is called with either `png` (a path) or `screen` (columns, rows, and whether there is
    true colour), and returns a `caption` and a `picture`. The result holds the `picture` to write
    to the terminal, the `text` to print after it, and the `json` to print instead.
    """
    if file:
        if not file.lower().endswith(".png"):
            raise Error(f"a picture's name must end in .png, unlike {file}")
        with paths.saving(file, force) as draft:
            answer = draw(png=str(draft))
        file = os.path.abspath(os.path.expanduser(file))
        text = f"wrote {file}: {answer['caption']}"
    else:
        columns, rows = os.get_terminal_size(1) if os.isatty(1) else shutil.get_terminal_size()
        is_true_colour = os.environ.get("COLORTERM") in ("truecolor", "24bit")
        answer = draw(screen=[max(8, columns - 1), max(4, rows - 4), is_true_colour])
        text = answer["caption"]
    return {
        "picture": answer["picture"],
        "text": text,
        "json": {"file": file or None, "caption": answer["caption"]},
    }
