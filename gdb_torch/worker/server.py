"""The worker process: answers the debugger's requests until its input closes."""

from __future__ import annotations

import importlib.util
import os
import sys
import time
import traceback
from typing import Any

from ..errors import Error, FileError
from ..ipc import protocol
from ..ipc.channel import Channel, Message

_QUIET_SECONDS = 0.5  # A job that is quicker than this shows no progress.


class Debugger:
    """The debugger, as one job sees it."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._started = time.monotonic()

    def read(self, space: str, address: int, size: int) -> bytes:
        self._channel.send(protocol.Read(space, address, size))
        answer, payload = self._channel.receive()
        if isinstance(answer, protocol.Refusal):
            raise answer.to_error()
        return payload  # type: ignore[return-value]  # A bytearray, which spares a copy.

    def progress(self, text: str) -> None:
        if time.monotonic() - self._started > _QUIET_SECONDS:
            self._channel.send(protocol.Progress(text))


def _carry_out(request: Message, debugger: Debugger) -> Any:
    """Each job imports only what it needs, so that colouring a line does not wait for NumPy."""
    if isinstance(request, protocol.Ping):
        return None
    if isinstance(request, protocol.Highlight):
        from ..analysis.highlight import highlight

        return highlight(request.text, request.file)
    if isinstance(request, protocol.PythonStacks):
        from . import pystacks

        return pystacks.threads(request)
    from . import array_jobs

    return array_jobs.carry_out(request, debugger.read, debugger.progress)


def _answer(request: Message, debugger: Debugger) -> Message:
    try:
        return protocol.Result(_carry_out(request, debugger))
    except Error as error:
        return protocol.Refusal.from_error(error)
    except OSError as error:  # Such as a full disk.
        return protocol.Refusal.from_error(FileError(error.strerror or str(error)))
    except Exception as error:  # The debugger raises it again, and logs it there.
        return protocol.Fault(repr(error), traceback.format_exc())


def main() -> None:
    if importlib.util.find_spec("numpy") is None:
        sys.exit("it has no NumPy")
    channel = Channel(0, os.dup(1))
    os.dup2(2, 1)  # Stray output must not reach the channel.
    try:
        while True:
            request, _ = channel.receive()
            channel.send(_answer(request, Debugger(channel)))
    except EOFError:
        return  # The debugger has ended.
