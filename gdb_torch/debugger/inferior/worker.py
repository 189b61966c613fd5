"""Starts the worker on first use, serves its reads, and ends it with the debugger."""

from __future__ import annotations

import os
import shlex
import subprocess
from typing import Callable, Iterable, Iterator, TypeVar, cast

from ...errors import Error
from ...ipc import protocol
from ...ipc.channel import Message
from ...ipc.workers import Worker
from ...system import log, paths
from ...tensors.array import DEVICE, Reader
from ..gdbapi import output, settings
from . import memory, process
from .shares import Sharer

Answer = TypeVar("Answer")
Started = TypeVar("Started", bound=Worker)

_LEAST_FETCHED = 1 << 20

launcher_python: str | None = None  # The interpreter of "gdb-torch run", if that started us.


class NoWorker(Error):
    """No interpreter can run the worker."""


def own_environment() -> dict[str, str]:
    """The debugger's, without what is meant for the Python inside it."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}


class _Worker(Worker):
    def __init__(self, python: str) -> None:
        super().__init__(python, "worker.server", own_environment())
        self.python, self.setting = python, settings.python.value


_worker: _Worker | None = None


def _behind_command() -> str | None:
    """The interpreter of `gdb-torch` on PATH, which may be a shim."""
    command = paths.executable("gdb-torch")
    if command is None:
        return None
    with log.expected(OSError, subprocess.TimeoutExpired):
        answer = subprocess.run(
            [command, "--python"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
        return os.fsdecode(answer.stdout).rstrip("\n")
    return None


def interpreters() -> Iterator[str | None]:
    """The interpreters to try, best first. Each is looked for only if the last one failed."""
    if settings.python.value:
        yield os.path.expanduser(settings.python.value)
        return
    yield launcher_python
    yield _behind_command()
    own = paths.environment_python(paths.PACKAGE) or paths.PACKAGE.parent / ".venv/bin/python"
    yield str(own) if os.path.exists(own) else None
    yield process.interpreter()


def first_to_answer(
    candidates: Iterable[tuple[str | None, Callable[[str], Started]]],
) -> Started | str:
    """Each candidate is an interpreter, with what starts a process in it.

    If none answers, the result is a sentence on each, with a space before it.
    """
    refusals: dict[str, str] = {}
    for python, start in candidates:
        if not python or python in refusals:
            continue
        try:
            started = start(python)
        except OSError as error:
            refusals[python] = str(error.strerror)
            continue
        try:
            started.exchange(protocol.Ping(), memory.read, output.progress)
        except (EOFError, ValueError):
            refusals[python] = started.stop()
        except BaseException:
            started.stop()
            raise
        else:
            return started
    return "".join(f" {python}: {reason}." for python, reason in refusals.items())


def _start() -> _Worker:
    found = first_to_answer((python, _Worker) for python in interpreters())
    if isinstance(found, _Worker):
        return found
    checkout = paths.PACKAGE.parent
    wanted = (
        shlex.quote(str(checkout))
        if (checkout / "setup.py").exists()
        else "numpy pillow pygments pystack zstandard"
    )
    raise NoWorker(
        f"this needs a Python with NumPy, and none was found.{found} "
        f'Run "python3 -m pip install {wanted}", or name one with "set torch python PATH".'
    )


def _exchange(request: Message, read: Reader) -> Message:
    global _worker
    if _worker and _worker.setting != settings.python.value:
        stop()
    if _worker is None:
        _worker = _start()
    try:
        answer = _worker.exchange(request, read, output.progress, share=Sharer(read).share)
        if _worker.may_be_on_gpu and process.is_deciding_to_stop():
            leave_gpu()
        return answer
    except EOFError:
        raise EOFError(stop()) from None
    except BaseException:  # Ctrl-C leaves it in the middle of an exchange.
        stop()
        raise


def leave_gpu() -> None:
    """The worker's context takes hundreds of megabytes there, which the program may need."""
    if _worker and _worker.may_be_on_gpu:
        _worker.may_be_on_gpu = False
        try:
            _worker.exchange(protocol.LeaveGpu(), memory.read, output.progress)
        except (EOFError, KeyboardInterrupt):
            stop()


def ask(request: protocol.Request[Answer], read: Reader = memory.read) -> Answer:
    """Have the worker carry out a request. It reads the program's memory through `read`."""
    try:
        answer = _exchange(request, read)
    except EOFError:  # A request changes nothing in the program, so it can be made again.
        try:
            answer = _exchange(request, read)
        except EOFError as last_words:
            raise Error(f"the analysis worker died twice: {last_words}") from None
    if isinstance(answer, protocol.Refusal):
        raise answer.to_error()
    if isinstance(answer, protocol.Fault):
        log.logger.error("internal error in the worker:\n%s", answer.traceback)
        raise RuntimeError(answer.traceback if settings.traceback.value else answer.summary)
    assert isinstance(answer, protocol.Result)
    return cast(Answer, answer.value)


def analyse(request: protocol.Request[Answer]) -> Answer:
    """As `ask`, but plain gdb may call into the process to copy device memory."""
    with memory.reader() as read:
        return ask(request, read)


def fetching(read: Reader) -> Reader:
    """A reader that leaves large parts of a GPU's memory to the worker, if there is one."""

    def read_or_fetch(space: str, address: int, size: int) -> bytes:
        if space == DEVICE and size >= _LEAST_FETCHED and process.is_local():
            with log.expected(NoWorker):
                return ask(protocol.Fetch(address, size), read)
        return read(space, address, size)

    return read_or_fetch


def stop() -> str:
    """End the worker if there is one, and return its last words."""
    global _worker
    worker, _worker = _worker, None
    return worker.stop() if worker else ""


def pid() -> int | None:
    return _worker.process.pid if _worker else None
