"""Run commands, gdb-torch among them, and read what they print."""

import json
import os
import site
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.environment import GDB, GDB_TORCH


def last_json(text):
    """The last JSON object that is on a line of its own."""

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


def reports_of_cases(program, cases, *options, debugger=GDB):
    """The JSON report of each case of a program that goes on after each, in one run."""
    commands = ex_options(*["torch-why --json", "continue"] * len(cases))[:-2]
    command = [
        "run",
        "--debugger",
        debugger,
        "--batch",
        *options,
        *commands,
        "--",
        *program,
        *cases,
    ]
    finished = run(*GDB_TORCH, *command, stderr=subprocess.PIPE)  # A warning could split a line.
    output = finished.stdout + finished.stderr
    found = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert len(found) == len(cases) and "internal error" not in output, output
    return dict(zip(cases, found))


def ex_options(*commands):
    """The -ex options that make a debugger run these commands in order."""
    return [word for command in commands for word in ("-ex", command)]


def succeed(*command, **options):
    """The output of a command that must exit with status 0."""
    finished = run(*command, **options)
    assert finished.returncode == 0, finished.stdout
    return finished.stdout


def exits_soon(pid, seconds=60):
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


@contextmanager
def waiting_for_debugger(before="", after=""):
    script = (
        f"{before}\nimport gdb_torch\nprint(gdb_torch.wait_for_debugger(), flush=True)\n{after}"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as process:
        try:
            assert process.stderr.readline().endswith(f"gdb-torch attach {process.pid}\n")
            yield process
        finally:
            process.kill()


def without_launcher(**variables):
    names = ("RANK", "WORLD_SIZE", "SLURM_", "TORCHELASTIC_", "OMPI_", "PMI_")
    return {**{n: v for n, v in os.environ.items() if not n.startswith(names)}, **variables}
