"""A second process reads the same bytes of a GPU as the debugger, at every kind of stop."""

import os
import shutil
import sys

import numpy as np
import pytest

from tests.support.compiling import nvcc
from tests.support.environment import GDB_TORCH
from tests.support.paths import PROGRAMS
from tests.support.processes import ex_options, run, succeed
from tests.support.programs import shared_tensors
from tests.support.shared_reads import (
    assert_same_statistics,
    counts_in,
    records_in,
    start_counting,
)

BYTES = 4 * shared_tensors.COUNT
SAMPLES = 18
MEMORIES = {
    "plain": ([], ""),
    "expandable": ([], "expandable_segments:True"),
    "checked": (["--check", "memory"], ""),
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("marking") / "marking.so"
    flags = ["-shared", "-Xcompiler", "-fPIC", "-g", "-G", "-arch=native"]
    succeed(nvcc(), *flags, "-o", path, PROGRAMS / "marking.cu")
    return path


def saving(folder, stop, by_debugger=True):
    """The statistics come first, so that the worker has its context."""
    commands = [
        "python counted('before')",
        "torch-tensor-stats big",
        f"torch-tensor-save big {folder}/{stop}-shared.npy",
        f"python counted('{stop}-shared')",
    ]
    own = [
        f"with torch share-gpu off -- torch-tensor-save big {folder}/{stop}-own.npy",
        f"python counted('{stop}-own')",
    ]
    return commands + own if by_debugger else commands


def session(library, folder, memory, options, commands, case="each_stop"):
    checks, allocator = MEMORIES[memory]
    commands = ex_options(start_counting(folder), *commands)
    program = [sys.executable, PROGRAMS / "shared_tensors.py", case, library, folder]
    environment = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": allocator}
    command = ["run", "--batch", *checks, *options, *commands, "--", *program]
    output = run(*GDB_TORCH, *command, env=environment).stdout
    print(output)
    assert "internal error" not in output and "Python Exception" not in output
    return output


def assert_saved(folder, output, stops, ways):
    counts = counts_in(output)
    for stop in stops:
        for way in ways:
            saved, read = np.load(folder / f"{stop}-{way}.npy"), counts[f"{stop}-{way}"]
            assert np.array_equal(saved, np.load(folder / f"{stop}.npy"))
            assert read == (BYTES if way == "own" else 0)


@pytest.mark.parametrize("memory", MEMORIES)
def test_under_cuda_gdb(library, tmp_path, memory):
    commands = [*saving(tmp_path, "host"), "continue", *saving(tmp_path, "again")]
    commands += ["tbreak when_marked", "continue", *saving(tmp_path, "kernel")]
    commands += ["continue", *saving(tmp_path, "fault")]
    output = session(library, tmp_path, memory, [], commands)
    assert "when_marked" in output and "CUDA_EXCEPTION" in output
    assert "the same address: True" in output or memory == "checked"
    assert_saved(tmp_path, output, ["host", "again", "kernel", "fault"], ["shared", "own"])


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs plain gdb")
@pytest.mark.parametrize("memory", MEMORIES)
def test_under_plain_gdb_with_no_call(library, tmp_path, memory):
    commands = ["set torch may-call off"]
    for stop in ("host", "again", "fault"):
        commands += [*saving(tmp_path, stop, by_debugger=False), "continue"]
    output = session(library, tmp_path, memory, ["--debugger", "gdb"], commands[:-1])
    assert_saved(tmp_path, output, ["host", "again", "fault"], ["shared"])


@pytest.mark.parametrize("memory", MEMORIES)
def test_under_standby(library, tmp_path, memory):
    output = session(library, tmp_path, memory, ["--standby"], saving(tmp_path, "fault"))
    assert_saved(tmp_path, output, ["fault"], ["shared", "own"])


def test_the_gpus_statistics_are_numpys(library, tmp_path):
    shared = [f"torch-tensor-stats --json tensors[{n}]" for n in range(SAMPLES)]
    own = [f"with torch share-gpu off -- {command}" for command in shared]
    commands = [*shared, "python counted('shared')", *own]
    output = session(library, tmp_path, "plain", [], commands, "each_sample")
    records = records_in(output)
    assert len(records) == 2 * SAMPLES and counts_in(output)["shared"] == 0
    for ours, numpys in zip(records, records[SAMPLES:]):
        assert_same_statistics(ours, numpys)


def test_the_program_gets_its_gpu_back_and_a_full_one_is_read_by_the_debugger(library, tmp_path):
    """It needs the GPU to itself."""
    commands = ["torch-tensor-stats big", "python counted('roomy')", "continue"]
    commands += [f"torch-tensor-save big {tmp_path}/full-own.npy", "python counted('full-own')"]
    output = session(library, tmp_path, "plain", [], commands, "full_gpu")
    assert "the bytes that the stop has cost: 0\n" in output and counts_in(output)["roomy"] == 0
    assert_saved(tmp_path, output, ["full"], ["own"])
