"""Starts the worker on first use, serves its reads, and ends it with the debugger."""

from __future__ import annotations

import fcntl
import os
import shlex
import subprocess
import tempfile
from contextlib import suppress
from typing import Any, Iterator

import gdb

from ...errors import Error, FileError, Unavailable
from ...ipc.protocol import Channel
from ...system import paths
from ...tensors.array import Reader
from ..gdbapi import output, settings
from . import memory, process

_SET_PIPE_SIZE = 1031  # fcntl.F_SETPIPE_SZ, which Python names from 3.10.

launcher_python: str | None = None


class NoWorker(Error):
    """No interpreter can run the worker."""


class _Worker:
    def __init__(self, python: str) -> None:
        self.python = python
        self.setting = settings.python.value
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # In its own session it gets no Ctrl-C. It ends when its input closes, however gdb ends.
        self.process = subprocess.Popen(
            [python, str(paths.LOADER), "worker.server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,
            env={name: value for name, value in os.environ.items() if name != "PYTHONHOME"},
        )
        assert self.process.stdin and self.process.stdout
        with suppress(OSError):
            fcntl.fcntl(self.process.stdin, _SET_PIPE_SIZE, 1 << 20)
        self._channel = Channel(self.process.stdout.fileno(), self.process.stdin.fileno())

    def call(self, name: str, arguments: dict[str, Any], read: Reader) -> dict[str, Any]:
        """The worker's final message."""
        self._channel.send({"call": name, "arguments": arguments})
        showing_progress = False
        try:
            while True:
                message, _ = self._channel.receive()
                if "read" in message:
                    try:
                        self._channel.send({}, read(*message["read"]))
                    except Unavailable as error:
                        self._channel.send({"error": str(error)})
                elif "progress" in message:
                    showing_progress = True
                    output.progress(message["progress"])
                else:
                    return message
        finally:
            if showing_progress:
                output.progress("")

    def stop(self) -> str:
        """End the process, and return its last words."""
        with suppress(OSError), self.process:
            self.process.kill()
        with self._log:
            self._log.seek(0)
            lines = self._log.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else "it ended without a word"


_worker: _Worker | None = None


def _behind_command() -> str | None:
    """The interpreter of `gdb-torch` on PATH, which may be a shim."""
    command = paths.executable("gdb-torch")
    if command is None:
        return None
    with suppress(OSError, subprocess.TimeoutExpired):
        answer = subprocess.run(
            [command, "--python"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
        return os.fsdecode(answer.stdout).rstrip("\n")
    return None


def _candidates() -> Iterator[str | None]:
    if settings.python.value:
        yield os.path.expanduser(settings.python.value)
        return
    yield launcher_python
    yield _behind_command()
    own = paths.environment_python(paths.PACKAGE) or paths.PACKAGE.parent / ".venv/bin/python"
    yield str(own) if os.path.exists(own) else None
    yield process.interpreter()


def _start() -> _Worker:
    refusals: dict[str, str] = {}
    for python in filter(None, _candidates()):
        if python in refusals:
            continue
        try:
            worker = _Worker(python)
        except OSError as error:
            refusals[python] = str(error.strerror)
            continue
        try:
            worker.call("ready", {}, memory.read)
        except (EOFError, ValueError):
            refusals[python] = worker.stop()
        except BaseException:
            worker.stop()
            raise
        else:
            return worker
    tried = "".join(f" {python}: {reason}." for python, reason in refusals.items())
    checkout = paths.PACKAGE.parent
    wanted = (
        shlex.quote(str(checkout))
        if (checkout / "setup.py").exists()
        else "numpy pillow pygments pystack"
    )
    raise NoWorker(
        f"this needs a Python with NumPy, and none was found.{tried} "
        f'Run "python3 -m pip install {wanted}", or name one with "set torch python PATH".'
    )


def call(name: str, read: Reader = memory.read, **arguments: Any) -> Any:
    """Run an analysis in the worker, which reads the program's memory through `read`."""
    global _worker
    if _worker and _worker.setting != settings.python.value:
        stop()
    for is_retry in (False, True):  # Analyses change nothing, so one whose worker died can rerun.
        _worker = _worker or _start()
        try:
            answer = _worker.call(name, arguments, read)
            break
        except EOFError:
            last_words = stop()
            if is_retry:
                raise Error(f"the analysis worker died twice: {last_words}") from None
        except BaseException:  # Ctrl-C leaves it in the middle of an exchange.
            stop()
            raise
    if "fault" in answer:
        raise RuntimeError(answer["fault"] if settings.traceback.value else answer["error"])
    if "file_error" in answer:
        raise FileError(answer["file_error"])
    if "error" in answer:
        raise Error(answer["error"])
    return answer["result"]


def stop(_event: object = None) -> str:
    global _worker
    worker, _worker = _worker, None
    return worker.stop() if worker else ""


def pid() -> int | None:
    return _worker.process.pid if _worker else None


def register() -> None:
    gdb.events.gdb_exiting.connect(stop)


def analyse(job: str, **arguments: Any) -> Any:
    """One of analysis/service.py's jobs, which may copy device memory in the process."""
    with memory.reader() as read:
        return call("tensors", read, job=job, **arguments)
