"""The terminal: its colours, and whether a picture goes to it or to a PNG."""

from __future__ import annotations

import os
import shutil
from contextlib import ExitStack
from typing import Any, Callable

from ..errors import Error
from . import paths

_COLOURS = {"ok": 32, "note": 36, "warning": 33, "error": 31}


def has_colour() -> bool:
    return os.isatty(1) and not os.environ.get("NO_COLOR")


def painted(text: str, severity: str) -> str:
    return f"\033[1;{_COLOURS[severity]}m{text}\033[0m"


def show(draw: Callable[..., dict[str, Any]], file: str, force: bool) -> dict[str, Any]:
    """`draw` takes `png` or `screen`, and answers with a `caption` and a `picture` for a screen.

    With no file the picture is for the terminal. The result has its text, and its JSON.
    """
    if file and not file.lower().endswith(".png"):
        raise Error(f"a picture's name must end in .png, unlike {file}")
    with ExitStack() as stack:
        if file:
            answer = draw(png=str(stack.enter_context(paths.saving(file, force))))
        else:
            columns, rows = (
                shutil.get_terminal_size() if not os.isatty(1) else os.get_terminal_size(1)
            )
            is_true_colour = os.environ.get("COLORTERM") in ("truecolor", "24bit")
            answer = draw(screen=[max(8, columns - 1), max(4, rows - 4), is_true_colour])
    file = file and os.path.abspath(os.path.expanduser(file))
    text = f"wrote {file}: {answer['caption']}" if file else answer["caption"]
    return {
        "picture": answer["picture"],
        "text": text,
        "json": {"file": file or None, "caption": answer["caption"]},
    }
