"""A LibTorch program that a script starts gets a debugger of its own."""

import os
import sys

import pytest

from tests.support.compiling import built
from tests.support.debugger import TRANSPOSED
from tests.support.environment import GDB, GDB_TORCH
from tests.support.paths import PROGRAMS
from tests.support.processes import ex_options, run

STARTERS = {
    "shell": ["sh", "-c", '"$0" one "two words"; echo "status $?"'],
    "python": [
        *(sys.executable, "-c"),
        "import subprocess, sys; print(f'status {subprocess.call(sys.argv[1:], env={})}')",
    ],
}


def follow(*options, command, debugger=GDB, **more):
    finished = run(
        *GDB_TORCH, "run", "--batch", "--debugger", debugger, *options, "--", *command, **more
    )
    print(finished.stdout)
    return finished


@pytest.mark.parametrize(
    ("kind", "starter"), [("gdb", "shell"), ("gdb", "python"), ("cuda-gdb", "shell")]
)
def test_a_breakpoint_stops_in_it(request, libtorch_program, kind, starter):
    debugger = GDB if kind == "gdb" else request.getfixturevalue("cuda_gdb_path")
    options = ["-b", "stop_here", *ex_options("up", "torch-tensor-repr t", "continue")]
    finished = follow(*options, command=[*STARTERS[starter], libtorch_program], debugger=debugger)
    assert TRANSPOSED in finished.stdout and "status 0" in finished.stdout
    assert finished.returncode == 0


def test_its_crash_is_explained(libtorch_program):
    finished = follow(command=["sh", "-c", '"$0" crash; exit $?', libtorch_program])
    assert finished.returncode == 1 and "error: c10::IndexError" in finished.stdout
    assert "t = Tensor float32[4, 3] cpu" in finished.stdout


def test_other_programs_run_as_ever_even_under_a_sanitizer():
    sanitized = built("sanitized", "-fsanitize=address", "-xc", PROGRAMS / "idle.c")
    script = 'grep TracerPid /proc/self/status; "$0"; echo "status $?"'
    finished = follow(command=["sh", "-c", script, sanitized])
    assert "TracerPid:\t0" in finished.stdout and "status 0" in finished.stdout


def test_a_python_sees_only_its_own_preloads():
    script = "import os; print(repr(os.environ['LD_PRELOAD']))"
    env = {**os.environ, "LD_PRELOAD": "libm.so.6"}
    assert "'libm.so.6'" in follow(command=[sys.executable, "-c", script], env=env).stdout
