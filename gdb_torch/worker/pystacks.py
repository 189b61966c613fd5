"""The Python stacks of a process or a core file, from pystack."""

from __future__ import annotations

import logging
from typing import Any

from ..errors import PtraceDenied, Unavailable
from ..ipc.protocol import PythonFrame, PythonStacks, PythonThread

_NOT_ASCII = "it misreads a path or a name that is not ASCII"


def threads(request: PythonStacks) -> list[PythonThread]:
    """Raises PtraceDenied if the system keeps this process out, and Unavailable for the rest."""
    try:
        from pystack import engine
    except ImportError:
        raise Unavailable('that needs pystack: run "pip install pystack" for the worker') from None
    # pystack logs what it cannot read, which is routine in a process that is running.
    logging.getLogger("pystack").setLevel(logging.CRITICAL + 1)
    try:
        if request.core:
            found = engine.get_process_threads_for_core(
                request.core,
                request.program,
                native_mode=engine.NativeReportingMode.OFF,
                locals=request.with_variables,
            )
        else:
            found = engine.get_process_threads(
                request.pid, stop_process=False, locals=request.with_variables
            )
    except Exception as error:  # pystack has no one class for its failures.
        if isinstance(error, PermissionError) or "Operation not permitted" in str(error):
            refusal = "the system does not let gdb-torch's worker read the process"
            raise PtraceDenied(refusal) from None
        cause = _NOT_ASCII if "UnicodeDecodeError" in str(error) else error
        raise Unavailable(f"pystack cannot read the Python stacks: {cause}") from None
    return [
        PythonThread(tid=thread.tid, holds_gil=thread.holds_the_gil > 0, frames=_frames(thread))
        for thread in found
    ]


def _frames(thread: Any) -> list[PythonFrame]:
    """From Python 3.12, a frame of no code, the shim, marks each call of the C interpreter."""
    frames, follows_shim = [], False
    for frame in thread.all_frames:
        if not frame.is_shim:
            if "\0" in frame.code.scope + frame.code.filename:
                raise Unavailable(f"pystack cannot read the Python stacks: {_NOT_ASCII}")
            frames.append(
                PythonFrame(
                    function=frame.code.scope,
                    file=frame.code.filename,
                    line=frame.code.location.lineno,
                    is_entry=bool(frame.is_entry or follows_shim),
                    variables={**frame.arguments, **frame.locals},
                )
            )
        follows_shim = frame.is_shim
    return frames[::-1]
