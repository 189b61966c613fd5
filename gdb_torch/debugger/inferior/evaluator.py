"""Starts the evaluator on first use. That is the process in which the user's Python runs."""

from __future__ import annotations

import math
import signal
import time
from functools import partial
from typing import Any, Callable, Iterator, TypeVar, cast

import gdb

from ...errors import Error
from ...ipc import protocol, settings
from ...ipc.channel import Message
from ...ipc.workers import Worker
from ..gdbapi import output
from . import memory, process, worker

Answer = TypeVar("Answer")
Look = Callable[[protocol.Question], Any]

_PATIENCE = 1  # After so many seconds, another Ctrl-C ends code that has ignored the first.


class NoTorch(Error):
    """No interpreter can run the evaluator."""


class _Evaluator(Worker):
    def __init__(self, python: str, environment: dict[str, str]) -> None:
        # It stays off the GPU, which may be frozen, or have no room.
        environment = {**settings.without_ours(environment), "CUDA_VISIBLE_DEVICES": ""}
        super().__init__(python, "evaluator.server", environment)
        self.is_at_prompt = False
        self.interrupted_at = math.inf

    def _receive(self, deadline: float) -> tuple[Message, bytearray]:
        while True:
            try:
                self._channel.wait()
            except KeyboardInterrupt:
                if not self.is_at_prompt or time.monotonic() > self.interrupted_at + _PATIENCE:
                    raise
                self.interrupted_at = min(self.interrupted_at, time.monotonic())
                self.process.send_signal(signal.SIGINT)
            else:
                return super()._receive(deadline)


_evaluator: _Evaluator | None = None


def _candidates() -> Iterator[tuple[str | None, Callable[[str], _Evaluator]]]:
    """Each interpreter to try, with what starts it. The program's own is the best."""
    if gdb.selected_inferior().pid:
        yield process.interpreter(), partial(_Evaluator, environment=process.environment())
    for python in worker.interpreters():
        yield python, partial(_Evaluator, environment=worker.own_environment())


def _start() -> _Evaluator:
    output.progress("starting torch in another process")
    try:
        found = worker.first_to_answer(_candidates())
    finally:
        output.progress("")
    if isinstance(found, _Evaluator):
        return found
    raise NoTorch(
        f"this needs a Python with torch, and none was found.{found} "
        'Name one with "set torch python PATH". Paths and slices work without one.'
    )


def ask(request: protocol.Request[Answer], look: Look, is_at_prompt: bool = False) -> Answer:
    """At the prompt, Ctrl-C interrupts the user's code. Otherwise it ends the process."""
    global _evaluator
    if _evaluator is None:
        _evaluator = _start()
    _evaluator.is_at_prompt, _evaluator.interrupted_at = is_at_prompt, math.inf
    try:
        with memory.reader() as read:
            answer = _evaluator.exchange(request, worker.fetching(read), output.progress, look=look)
    except EOFError:
        status = _evaluator.process.wait()
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else "has exited"
        stop()
        raise Error(f"the Python that evaluates {how}. Your program is as it was") from None
    except BaseException:
        stop()
        raise
    return cast(Answer, protocol.value_in(answer))


def is_running() -> bool:
    return _evaluator is not None


def stop() -> None:
    global _evaluator
    stopped, _evaluator = _evaluator, None
    if stopped:
        stopped.stop()
