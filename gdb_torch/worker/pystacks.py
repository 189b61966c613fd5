"""The Python stacks of a process or a core file, from pystack."""

from __future__ import annotations

import logging
from typing import Any

from ..errors import Unavailable
from ..ipc.protocol import DENIED

_NOT_ASCII = "it misreads a path or a name that is not ASCII"


def threads(pid: int, core: str = "", program: str = "", variables: bool = False) -> list[Any]:
    """Each Python thread's frames, innermost first, and whether it holds the GIL."""
    try:
        from pystack import engine
    except ImportError:
        raise Unavailable('that needs pystack: run "pip install pystack" for the worker') from None
    # pystack logs what it cannot read, which is routine in a process that is running.
    logging.getLogger("pystack").setLevel(logging.CRITICAL + 1)
    try:
        if core:
            off = engine.NativeReportingMode.OFF
            found = engine.get_process_threads_for_core(
                core, program, native_mode=off, locals=variables
            )
        else:
            found = engine.get_process_threads(pid, stop_process=False, locals=variables)
    except Exception as error:  # pystack has no one class for its failures.
        if isinstance(error, PermissionError) or "Operation not permitted" in str(error):
            raise Unavailable(DENIED) from None
        cause = _NOT_ASCII if "UnicodeDecodeError" in str(error) else error
        raise Unavailable(f"pystack cannot read the Python stacks: {cause}") from None
    return [
        {"tid": thread.tid, "gil": thread.holds_the_gil > 0, "frames": _frames(thread)}
        for thread in found
    ]


def _frames(thread: Any) -> list[dict[str, Any]]:
    """An entry frame is the first of those that one call of the C interpreter runs."""
    frames, follows_shim = [], False
    for frame in thread.all_frames:
        if not frame.is_shim:
            if "\0" in frame.code.scope + frame.code.filename:
                raise Unavailable(f"pystack cannot read the Python stacks: {_NOT_ASCII}")
            frames.append(
                {
                    "function": frame.code.scope,
                    "file": frame.code.filename,
                    "line": frame.code.location.lineno,
                    "is_entry": bool(frame.is_entry or follows_shim),
                    "variables": {**frame.arguments, **frame.locals},
                }
            )
        follows_shim = frame.is_shim
    return frames[::-1]
