"""A process that carries out requests, and asks for each piece of memory that it needs."""

from __future__ import annotations

import fcntl
import math
import os
import subprocess
import tempfile
import time
import traceback
from typing import Any, Callable, Mapping

from ..errors import Error, FileError, Unavailable
from ..system import log, paths
from ..tensors.array import Reader
from . import protocol
from .channel import Channel, Message

_SET_PIPE_SIZE = 1031  # fcntl.F_SETPIPE_SZ, which Python names from 3.10.
_QUIET_SECONDS = 0.5  # A job that is quicker than this shows no progress.


class Worker:
    """The side that asks. `module` is one of ours, whose `main` calls `serve`."""

    def __init__(self, python: str, module: str, environment: Mapping[str, str]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        # In its own session it gets no Ctrl-C. It ends when its input closes, however we end.
        self.process = subprocess.Popen(
            [python, str(paths.LOADER), module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,
            env=environment,
        )
        assert self.process.stdin and self.process.stdout
        with log.expected(OSError):  # The system may allow less.
            fcntl.fcntl(self.process.stdin, _SET_PIPE_SIZE, 1 << 20)
        self._channel = Channel(self.process.stdout.fileno(), self.process.stdin.fileno())

    def exchange(
        self,
        request: Message,
        read: Reader,
        show_progress: Callable[[str], None],
        deadline: float = math.inf,
    ) -> Message:
        """Send the request, serve the worker while it works, and return its final message.

        Raises EOFError if it has ended, and TimeoutError once `time.monotonic` passes the deadline.
        """
        self._channel.send(request)
        is_showing_progress = False
        try:
            while True:
                message, _ = self._channel.receive(deadline)
                if isinstance(message, protocol.Read):
                    self._serve(message, read)
                elif isinstance(message, protocol.Progress):
                    is_showing_progress = True
                    show_progress(message.text)
                else:
                    return message
        finally:
            if is_showing_progress:
                show_progress("")

    def _serve(self, wanted: protocol.Read, read: Reader) -> None:
        try:
            content = read(wanted.space, wanted.address, wanted.size)
        except Unavailable as error:
            self._channel.send(protocol.Refusal.from_error(error))
        else:
            self._channel.send(protocol.Content(), content)

    def stop(self) -> str:
        """End the process, and return its last words."""
        with log.expected(OSError), self.process:
            self.process.kill()
        with self._errors:
            self._errors.seek(0)
            lines = self._errors.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else "it ended without a word"


class Asker:
    """The side that has asked, as one job of the worker sees it."""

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

    def answer_and_exit(self, value: Any) -> None:
        """For a job that cannot return, as from the handler of a crash."""
        self._channel.send(protocol.Result(value))
        os._exit(0)


def serve(carry_out: Callable[[Any, Asker], Any]) -> None:
    """Answers requests until standard input closes."""
    channel = Channel(0, os.dup(1))
    os.dup2(2, 1)  # Stray output must not reach the channel.
    try:
        while True:
            request, _ = channel.receive()
            channel.send(_answer(carry_out, request, Asker(channel)))
    except EOFError:
        return


def _answer(carry_out: Callable[[Any, Asker], Any], request: Message, asker: Asker) -> Message:
    try:
        return protocol.Result(carry_out(request, asker))
    except Error as error:
        return protocol.Refusal.from_error(error)
    except OSError as error:  # Such as a full disk.
        return protocol.Refusal.from_error(FileError(error.strerror or str(error)))
    except Exception as error:  # The other side raises it again, and logs it there.
        return protocol.Fault(repr(error), traceback.format_exc())
