"""The worker process: answers the debugger's calls until its input closes."""

from __future__ import annotations

import importlib.util
import os
import sys
import time
import traceback
from contextlib import suppress
from typing import Any, Callable

from ..errors import Error, Unavailable
from ..ipc.protocol import Channel

_QUIET_SECONDS = 0.5


class Debugger:
    """The debugger, as one analysis sees it."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._started = time.monotonic()

    def read(self, space: str, address: int, size: int) -> bytes:
        self._channel.send({"read": [space, address, size]})
        answer, payload = self._channel.receive()
        if "error" in answer:
            raise Unavailable(answer["error"])
        return payload  # type: ignore[return-value]  # A bytearray, which spares a copy.

    def progress(self, text: str) -> None:
        if time.monotonic() - self._started > _QUIET_SECONDS:
            self._channel.send({"progress": text})


# Each analysis imports what it needs, so that colouring a tensor does not wait for NumPy.
def _highlight(_: Debugger, **arguments: str) -> str:
    from ..analysis.highlight import highlight

    return highlight(**arguments)


def _splats(debugger: Debugger, **arguments: Any) -> dict[str, Any]:
    from ..splats import service

    return service.serve(debugger.read, debugger.progress, **arguments)


def _tensors(debugger: Debugger, job: str, **arguments: Any) -> Any:
    from . import tensor_jobs

    return getattr(tensor_jobs, job)(debugger.read, debugger.progress, **arguments)


def _python_stacks(_: Debugger, **arguments: Any) -> list[Any]:
    from . import pystacks

    return pystacks.threads(**arguments)


_ANALYSES: dict[str, Callable[..., Any]] = {
    "ready": lambda _: None,
    "highlight": _highlight,
    "splats": _splats,
    "tensors": _tensors,
    "python-stacks": _python_stacks,
}


def main() -> None:
    if importlib.util.find_spec("numpy") is None:
        sys.exit("it has no NumPy")
    channel = Channel(0, os.dup(1))
    os.dup2(2, 1)  # Stray output must not reach the channel.
    with suppress(EOFError):
        while True:
            request, _ = channel.receive()
            try:
                analysis = _ANALYSES[request["call"]]
                answer = {"result": analysis(Debugger(channel), **request["arguments"])}
            except Error as error:
                answer = {"error": str(error)}
            except OSError as error:  # Such as a full disk.
                answer = {"file_error": error.strerror or str(error)}
            except Exception as error:
                answer = {"error": repr(error), "fault": traceback.format_exc()}
            channel.send(answer)
