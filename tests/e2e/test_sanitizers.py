"""The agent under the sanitizers. Neither torch nor Python is instrumented, so they see only it."""

import os
import subprocess
import sys

import pytest

from tests.support import careless
from tests.support.environment import GDB_TORCH
from tests.support.paths import CACHE, PROGRAMS, ROOT
from tests.support.processes import last_json, run, succeed

# For each: the compiler's options, its runtime, and the options of that.
SANITIZERS = {
    "address": (
        "-fsanitize=address,undefined",
        "libasan.so",
        # Python frees little as it ends. The memory check and standby handle faults themselves.
        "detect_leaks=0 handle_segv=0",
    ),
    "thread": (
        "-fsanitize=thread",
        "libtsan.so",
        # It cannot see torch's atomics, so torch's calls of memcpy and free would seem to race.
        "ignore_noninstrumented_modules=1 die_after_fork=0 handle_segv=0",
    ),
}
BUILD = """
import torch
from gdb_torch.agent import building
for check in ("memory", "nan", "watch"):
    building.library_of_check(torch, check)
"""


class Sanitized:
    """Runs commands with an agent that is built for one sanitizer, in a cache of its own."""

    def __init__(self, name, folder):
        flags, runtime, self.options = SANITIZERS[name]
        self.folder = folder
        # The options come last, to override the agent's -O2, which makes this build much slower.
        compiler = folder / "c++"
        compiler.write_text(f'#!/bin/sh\nunset LD_PRELOAD\nexec c++ "$@" -O0 -g1 {flags}\n')
        compiler.chmod(0o755)
        # Some kernels scatter mappings more widely than the runtimes allow. A container may refuse.
        self.prefix = ["setarch", "-R"] if run("setarch", "-R", "true").returncode == 0 else []
        cache = CACHE / "sanitized" / name
        self.variables = {**os.environ, "CXX": str(compiler), "GDB_TORCH_CACHE": str(cache)}
        del self.variables["GDB_TORCH_TEST_QUICK_IMPORT"]  # All must be freed as Python ends.
        succeed(sys.executable, "-c", BUILD, env=self.variables, timeout=550)
        # The runtime looks for the C++ library's functions as it starts, which is before torch.
        files = (succeed("c++", f"-print-file-name={file}") for file in (runtime, "libstdc++.so"))
        self.variables["LD_PRELOAD"] = ":".join(file.strip() for file in files)

    def __call__(self, *command):
        """The standard output and error of a command, none of whose processes may have a report."""
        options = f"{self.options} log_path={self.folder}/report"
        variables = {
            **self.variables,
            "ASAN_OPTIONS": options,
            "TSAN_OPTIONS": options,
            "UBSAN_OPTIONS": "print_stacktrace=1",
        }
        finished = run(*self.prefix, *command, env=variables, cwd=ROOT, stderr=subprocess.PIPE)
        reports = ""
        for file in self.folder.glob("report.*"):
            reports += file.read_text()
            file.unlink()
        assert not reports, reports
        assert "runtime error:" not in finished.stderr, finished.stderr
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout, finished.stderr


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    return Sanitized("address", tmp_path_factory.mktemp("address"))


@pytest.fixture(scope="module")
def thread(tmp_path_factory):
    return Sanitized("thread", tmp_path_factory.mktemp("thread"))


@pytest.fixture(params=SANITIZERS)
def sanitized(request):
    return request.getfixturevalue(request.param)


def threads_and_forks(*arguments):
    return [sys.executable, PROGRAMS / "threads_and_forks.py", careless.library(), *arguments]


def test_every_check_at_once_among_threads_and_forks(sanitized):
    options = ["--batch", "--standby", "--check", "memory,nan", "--watch=aten::log1p"]
    output, errors = sanitized(*GDB_TORCH, "run", *options, "--", *threads_and_forks())
    done = last_json(output)
    assert done["steps"] and set(done["forks"]) == {0}
    assert "the NaN check found none" in errors
    assert "the memory check found no mistake" in errors


def test_watches_that_come_and_go_among_threads_and_forks(sanitized):
    done = last_json(sanitized(*threads_and_forks("catch"))[0])
    assert done["steps"] and set(done["forks"]) == {0}
    assert done["caught"] == len(done["forks"])


def test_the_nan_checks_findings(address):
    outcomes = last_json(address(sys.executable, PROGRAMS / "generated_nans.py", "cpu", 0, 30)[0])
    assert outcomes["cause"] and outcomes["all-clear"]


def test_the_memory_checks_findings(address):
    program = ["-m", "tests.support.programs.generated_memory", careless.library(), 0, 30]
    assert last_json(address(sys.executable, *program)[0])["verdicts"]["cause"]
