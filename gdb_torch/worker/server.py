"""The worker process: answers the debugger's requests until its input closes."""

from __future__ import annotations

import importlib.util
import sys
from functools import partial
from typing import Any

from ..ipc import protocol, workers
from ..ipc.channel import Message
from ..tensors.array import DEVICE
from .reading import Reading


def _carry_out(debugger: workers.Asker, reading: Reading, request: Message) -> Any:
    """Each job imports only what it needs, so that colouring a line does not wait for NumPy."""
    if isinstance(request, protocol.Ping):
        return None
    if isinstance(request, protocol.Highlight):
        from ..analysis.highlight import highlight

        return highlight(request.text, request.file)
    if isinstance(request, protocol.PythonStacks):
        from . import pystacks

        return pystacks.threads(request)
    if isinstance(request, protocol.LeaveGpu):
        return reading.leave_gpu()
    reading.is_in_parts = isinstance(request, protocol.AskAboutSplats)
    try:
        if isinstance(request, protocol.Fetch):
            return reading.read(DEVICE, request.address, request.size)
        from . import array_jobs

        return array_jobs.carry_out(request, reading.read, debugger.progress, reading.gpu)
    finally:
        reading.gpu.close_memory()  # The program may go on, and free it.


def main() -> None:
    if importlib.util.find_spec("numpy") is None:
        sys.exit("it has no NumPy")
    workers.serve(lambda debugger: partial(_carry_out, debugger, Reading(debugger)))
