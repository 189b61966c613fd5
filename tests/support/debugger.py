"""A real debugger behind pipes, and what several tests type into it or expect of it."""

import json
import os
import re
import select
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager

import torch

from tests.support.environment import GDB, OWN_PYTHON
from tests.support.paths import PROGRAMS, ROOT
from tests.support.processes import last_json

_DONE = "<<done>>"
_ERROR_MARK = "\u274c\ufe0f "  # gdb 17 and newer put it before errors.


class Debugger:
    """Call it with a command to get what the command printed."""

    def __init__(self, *arguments, debugger=GDB, env=None, cwd="/", source=True):
        self.process = subprocess.Popen(
            [debugger, "-q", "-nx", "-iex", "set prompt", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, **(env or {})},
            cwd=cwd,
            start_new_session=True,
        )
        for setting in (
            "confirm off",
            "width 0",
            "breakpoint pending on",
            "print thread-events off",
        ):
            self(f"set {setting}")
        if source:
            assert self(f"source {ROOT}/.gdbinit") == ""
            self(f"set torch python {OWN_PYTHON}")

    def send(self, command):
        self.process.stdin.write(f"{command}\necho {_DONE}\n".encode())
        self.process.stdin.flush()

    def receive(self, timeout=90):
        output, deadline = b"", time.monotonic() + timeout
        while _DONE.encode() not in output:
            ready = select.select(
                [self.process.stdout], [], [], max(0, deadline - time.monotonic())
            )
            more = os.read(self.process.stdout.fileno(), 1 << 16) if ready[0] else b""
            if not more:
                self.close()
                raise AssertionError(f"the debugger hung or died after: {output.decode()[-3000:]}")
            output += more
        text = output.decode().replace(_DONE, "").replace(_ERROR_MARK, "").strip("\n")
        assert "Traceback" not in text and "internal error" not in text, text
        assert "Python Exception" not in text, text
        return text

    def __call__(self, command):
        self.send(command)
        return self.receive()

    def repr(self, expression):
        """What torch-tensor-repr shows under its heading."""
        text = self(f"torch-tensor-repr {expression}")
        _, heading, body = text.partition(f"Python-level repr of {expression}:\n")
        assert heading, text
        return body

    def print(self, expression):
        return re.sub(r"^\$\d+ = ", "", self(f"print {expression}"))

    def json(self, command):
        return last_json(self(command))

    def close(self):
        if self.process.poll() is None:
            try:
                self.process.communicate(b"kill\nquit\n", timeout=15)
            except subprocess.TimeoutExpired:
                os.killpg(self.process.pid, signal.SIGKILL)
                self.process.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Session(Debugger):
    """A debugger with programs/server.py under it."""

    def __init__(self, folder, probe, *import_paths, python=sys.executable, **options):
        self.folder = folder
        program = [python, PROGRAMS / "server.py", folder, probe, *import_paths]
        super().__init__("--args", *program, **options)
        self("break stop_here")
        assert "stop_here" in (started := self("run")), started

    def start(self, snippet, at=None):
        """Run a snippet up to its first stop, in stop_here's caller or at the location `at`."""
        self.finish()
        (self.folder / "snippet.py").write_text(textwrap.dedent(snippet))
        if at:
            self(f"tbreak {at}")
        return self.resume()

    def resume(self):
        stop = self("continue")
        self._raise_failure()
        if "stop_here ()" in stop:
            self("up")
        return stop

    def finish(self):
        """Let the current snippet run to its end."""
        for _ in range(20):
            if (self.folder / "idle").exists():
                return
            self.resume()
        raise AssertionError("the snippet does not end")

    def recorded(self):
        """The value that the snippet last passed to `record`."""
        return json.loads((self.folder / "recorded.json").read_text())

    def _raise_failure(self):
        failure = self.folder / "failure"
        if failure.exists():
            text = failure.read_text()
            failure.unlink()
            raise AssertionError(text)


@contextmanager
def in_core_of(session, folder):
    """A second debugger, in a core file of the session's program as it is now."""
    session(f"gcore {folder}/core")
    with Debugger("-iex", "set auto-solib-add off", sys.executable, folder / "core") as core:
        core("sharedlibrary libc10")
        core("sharedlibrary libpython")
        yield core
    (folder / "core").unlink()


TRANSPOSED = repr(torch.arange(12.0).reshape(3, 4).t())


def stopped(program, *arguments, **options):
    debugger = Debugger("--args", program, *arguments, **options)
    debugger("break stop_here")
    assert "stop_here" in debugger("run")
    debugger("up")
    return debugger


WORKER = "python import gdb_torch.debugger.inferior.worker as w; "
PRINT_WORKER_PID = WORKER + "w.ask(w.protocol.Ping()); print(w.pid())"


REPR_USAGE = "Usage: torch-tensor-repr [--json] [--shape SIZES] [--dtype DTYPE] EXP"
