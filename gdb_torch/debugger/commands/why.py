from __future__ import annotations

import json

import gdb

from ...errors import Error
from ..gdbapi.command import JSON, Call, command
from ..inferior import frames
from ..session.state import Session


@command("torch-why", "", JSON)
def torch_why(call: Call) -> None:
    """Explain why the program stopped, or why it ended.

    It gives the message, your own frame with its source and tensors, and the Python line. For a
    CUDA exception it adds the kernel and the thread, and in a rasterizer splat-inspect's verdict.
    It runs by itself at a failure, unless you "set torch why off".

    Example: torch-why --json
    """
    session = Session.current()
    failure = session.latest_failure
    if gdb.selected_thread():
        frames.selected()  # It raises if the program is running.
        failure = session.diagnose(session.classify())
    if failure is None:
        raise Error("the program is not stopped, and has not failed")
    if JSON.flag in call.options:
        print(json.dumps(failure.to_json(), allow_nan=False))
    else:
        session.show(failure, call.from_tty)
