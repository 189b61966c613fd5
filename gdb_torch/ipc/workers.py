"""A process that carries out requests, and asks for each piece of memory that it needs."""

from __future__ import annotations

import fcntl
import json
import math
import os
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from typing import Any, Callable, Mapping

from ..errors import Error, FileError, Unavailable
from ..system import log, paths
from ..tensors.array import Reader
from . import protocol
from .channel import Channel, Message
from .shared_gpu import Share, receive_descriptor, send_descriptor
from .sharing_abi import NO_DESCRIPTOR, SharedMemory

_SET_PIPE_SIZE = 1031  # fcntl.F_SETPIPE_SZ, which Python names from 3.10.
_QUIET_SECONDS = 0.5  # A job that is quicker than this shows no progress.


def _share_nothing(_address: int) -> SharedMemory:
    raise Unavailable("no memory is shared with this worker")


def _know_nothing(_question: protocol.Question) -> Any:
    raise Unavailable("this worker's questions are not answered")


class Worker:
    """The side that asks. `module` is one of ours, whose `main` calls `serve`."""

    def __init__(self, python: str, module: str, environment: Mapping[str, str]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._descriptors, its_end = socket.socketpair()
        # In its own session it gets no Ctrl-C. It ends when its input closes, however we end.
        with its_end:
            self.process = subprocess.Popen(
                [python, str(paths.LOADER), module, str(its_end.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                pass_fds=[its_end.fileno()],
                start_new_session=True,
                env=environment,
            )
        self.may_be_on_gpu = False  # Whether it has been given a handle.
        assert self.process.stdin and self.process.stdout
        for pipe in (self.process.stdin, self.process.stdout):
            with log.expected(OSError):  # The system may allow less.
                fcntl.fcntl(pipe, _SET_PIPE_SIZE, 1 << 20)
        self._channel = Channel(self.process.stdout.fileno(), self.process.stdin.fileno())

    def exchange(
        self,
        request: Message,
        read: Reader,
        show_progress: Callable[[str], None],
        deadline: float = math.inf,
        share: Share = _share_nothing,
        look: Callable[[protocol.Question], Any] = _know_nothing,
    ) -> Message:
        """Send the request, serve the worker while it works, and return its final message.

        Raises EOFError if it has ended, and TimeoutError once `time.monotonic` passes the deadline.
        """
        self._channel.send(request)
        is_showing_progress = False
        try:
            while True:
                message, payload = self._receive(deadline)
                if isinstance(message, protocol.Read):
                    self._serve(message, read)
                elif isinstance(message, protocol.Share):
                    self._share(message, share)
                elif isinstance(message, protocol.Question):
                    self._answer(message, look)
                elif isinstance(message, protocol.Content):
                    return protocol.Result(payload)
                elif isinstance(message, protocol.Progress):
                    is_showing_progress = True
                    show_progress(message.text)
                else:
                    return message
        finally:
            if is_showing_progress:
                show_progress("")

    def _receive(self, deadline: float) -> tuple[Message, bytearray]:
        return self._channel.receive(deadline)

    def _answer(self, question: protocol.Question, look: Callable[[Any], Any]) -> None:
        try:
            answer = look(question)
        except Error as error:
            self._channel.send(protocol.Refusal.from_error(error))
        else:
            self._channel.send(protocol.Content(), json.dumps(answer).encode())

    def _serve(self, wanted: protocol.Read, read: Reader) -> None:
        try:
            content = read(wanted.space, wanted.address, wanted.size)
        except Unavailable as error:
            self._channel.send(protocol.Refusal.from_error(error))
        else:
            self._channel.send(protocol.Content(), content)

    def _share(self, wanted: protocol.Share, share: Share) -> None:
        try:
            shared = share(wanted.address)
        except Unavailable as error:
            self._channel.send(protocol.Refusal.from_error(error))
            return
        self.may_be_on_gpu = True
        if shared.descriptor != NO_DESCRIPTOR:
            try:
                send_descriptor(self._descriptors, shared.descriptor)
            except OSError:
                raise EOFError from None
            finally:
                os.close(shared.descriptor)
        self._channel.send(protocol.Content(), bytes(shared))

    def stop(self) -> str:
        """End the process, and return its last words."""
        with log.expected(OSError), self.process:
            self.process.kill()
        self._descriptors.close()
        with self._errors:
            self._errors.seek(0)
            lines = self._errors.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else "it ended without a word"


class Asker:
    """The side that asks, as the worker sees it."""

    def __init__(self, channel: Channel, descriptors: socket.socket) -> None:
        self._channel, self._descriptors = channel, descriptors
        self.is_asking = False  # Whether it is waiting for an answer.
        self.begin_job()

    def begin_job(self) -> None:
        self._quiet_until = time.monotonic() + _QUIET_SECONDS
        self._bytes_read, self._tells_progress = 0, False

    def read(self, space: str, address: int, size: int) -> bytes:
        return self._ask(protocol.Read(space, address, size))

    def read_counted(self, space: str, address: int, size: int) -> bytes:
        self.count_read(size)
        return self.read(space, address, size)

    def look(self, question: protocol.Question) -> Any:
        return json.loads(self._ask(question))

    def share(self, address: int) -> SharedMemory:
        shared = SharedMemory.from_buffer_copy(self._ask(protocol.Share(address)))
        if shared.descriptor != NO_DESCRIPTOR:
            shared.descriptor = receive_descriptor(self._descriptors)
            if shared.descriptor == NO_DESCRIPTOR:
                raise Unavailable("the worker has no room for another descriptor")
        return shared

    def _ask(self, question: Message) -> bytes:
        self.is_asking = True
        self._channel.send(question)
        answer, payload = self._channel.receive()
        self.is_asking = False
        if isinstance(answer, protocol.Refusal):
            raise answer.to_error()
        return payload  # type: ignore[return-value]  # A bytearray, which spares a copy.

    def progress(self, text: str) -> None:
        self._tells_progress = True
        self._show(text)

    def count_read(self, size: int) -> None:
        """This is the progress of a job that cannot tell how far it has got."""
        before, self._bytes_read = self._bytes_read >> 20, self._bytes_read + size
        if not self._tells_progress and self._bytes_read >> 20 > before:
            self._show(f"reading tensors: {self._bytes_read >> 20:,} MB")

    def _show(self, text: str) -> None:
        if time.monotonic() > self._quiet_until:
            self._channel.send(protocol.Progress(text))

    def answer_and_exit(self, value: Any) -> None:
        """For a job that cannot return, as from the handler of a crash."""
        self._channel.send(protocol.Result(value))
        os._exit(0)


def serve(start: Callable[[Asker], Callable[[Any], Any]]) -> None:
    """Answers requests until standard input closes. `start` gives what carries each one out."""
    channel = Channel(os.dup(0), os.dup(1))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # Stray input and output must not reach the channel.
    descriptors = socket.socket(fileno=int(sys.argv[-1]))
    descriptors.set_inheritable(False)
    asker = Asker(channel, descriptors)
    carry_out = start(asker)
    try:
        while True:
            request, _ = channel.receive()
            asker.begin_job()
            answer = _answer(carry_out, request)
            if isinstance(answer, protocol.Result) and isinstance(answer.value, bytearray):
                channel.send(protocol.Content(), answer.value)
            else:
                channel.send(answer)
    except EOFError:
        return


def _answer(carry_out: Callable[[Any], Any], request: Message) -> Message:
    try:
        return protocol.Result(carry_out(request))
    except Error as error:
        return protocol.Refusal.from_error(error)
    except OSError as error:  # Such as a full disk.
        return protocol.Refusal.from_error(FileError(error.strerror or str(error)))
    except Exception as error:  # The other side raises it again, and logs it there.
        return protocol.Fault(repr(error), traceback.format_exc())
