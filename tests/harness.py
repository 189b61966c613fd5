"""A real debugger behind pipes, and the programs that it debugs."""

import hashlib
import itertools
import json
import os
import re
import select
import shutil
import signal
import site
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import torch

from gdb_torch.system import paths

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = ROOT / "tests/programs"
DATA = ROOT.parent / "shared/data"
CACHE = ROOT / ".cache"
TORCH = Path(torch.__file__).parent
GDB = os.environ.get("GDB_TORCH_TEST_GDB", "gdb")
HAS_GPU = torch.cuda.is_available()
# gdb-torch's own interpreter. The debugged programs use the one that runs the tests.
OWN_PYTHON = os.environ.get("GDB_TORCH_TEST_PYTHON", sys.executable)
GDB_TORCH = [OWN_PYTHON, str(ROOT / "gdb_torch/loader.py"), "cli.main"]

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

    def told(self):
        return json.loads((self.folder / "told.json").read_text())

    def _raise_failure(self):
        failure = self.folder / "failure"
        if failure.exists():
            text = failure.read_text()
            failure.unlink()
            raise AssertionError(text)


def last_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    lines = [line for line in text.splitlines() if line.startswith("{")]
    assert lines, text
    return json.loads(lines[-1], parse_constant=refuse)


def run(*command, timeout=300, **options):
    """A finished command, with its two outputs together in `stdout`."""
    options = {"stdin": subprocess.DEVNULL, "cwd": "/", "stderr": subprocess.STDOUT, **options}
    return subprocess.run(
        [*map(str, command)], stdout=subprocess.PIPE, text=True, timeout=timeout, **options
    )


def debug(*options, script, debugger=GDB, python=sys.executable, **more):
    """`gdb-torch run --batch` on Python code, or on a script's path."""
    program = [script] if isinstance(script, Path) else ["-c", textwrap.dedent(script)]
    command = ["run", "--debugger", debugger, "--batch", *options, "--", python, *program]
    finished = run(*GDB_TORCH, *command, **more)
    assert "internal error" not in finished.stdout, finished.stdout
    assert "Python Exception" not in finished.stdout, finished.stdout
    return finished


def ex(*commands):
    return [word for command in commands for word in ("-ex", command)]


def succeed(*command, **options):
    finished = run(*command, **options)
    assert finished.returncode == 0, finished.stdout
    return finished.stdout


def ends(pid, seconds=60):
    """Whether the process, with all its threads, is gone within that time."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            status = Path(f"/proc/{pid}/status").read_text()
        except OSError:
            return True
        if "(zombie)" in status and "Threads:\t1\n" in status:
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.05)


def new_environment(folder):
    """A Python that borrows this one's packages, but not its editable gdb-torch."""
    succeed(sys.executable, "-m", "venv", "--without-pip", folder)
    (own,) = folder.glob("lib/*/site-packages")
    (own / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return folder / "bin/python"


def nvcc():
    """The toolkit's nvcc, or else the one from NVIDIA's wheels, which `make test` installs."""
    from_wheel = (Path(folder).glob("nvidia/*/bin/nvcc") for folder in site.getsitepackages())
    return next(itertools.chain(Path("/usr/local/cuda/bin").glob("nvcc"), *from_wheel))


def torch_flags():
    from torch.utils.cpp_extension import include_paths

    standard = "c++20" if torch.__version__ >= (2, 10) else "c++17"
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}"
    chosen = os.environ.get("GDB_TORCH_TEST_FLAGS", "").split()
    return [f"-std={standard}", abi, "-fPIC", *chosen, *(f"-isystem{p}" for p in include_paths())]


def torch_libraries():
    folder = TORCH / "lib"
    return [f"-L{folder}", f"-Wl,-rpath,{folder}", "-ltorch_cpu", "-lc10", "-pthread"]


def built(name, *arguments):
    """The compiler's output for these arguments, kept between test runs."""
    compiler = os.environ.get("GDB_TORCH_TEST_COMPILER", "c++")
    inputs = [argument.read_bytes() for argument in arguments if isinstance(argument, Path)]
    key = hashlib.sha256(
        b"".join([repr((compiler, torch.__version__, arguments)).encode(), *inputs])
    )
    target = CACHE / "programs" / key.hexdigest()[:12] / name
    with paths.locked(target.parent):
        if not target.exists():
            succeed(compiler, "-o", f"{target}.draft", *arguments)
            shutil.move(f"{target}.draft", target)
    return target
