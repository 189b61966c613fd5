"""A release kernel's fault, or its hang, is traced to its call and to the bad value."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.compiling import built
from tests.support.environment import GDB_TORCH
from tests.support.kernel_faults import ANSWERS, build_strays, check, report_of
from tests.support.paths import PROGRAMS
from tests.support.processes import ex_options, last_json, run, succeed


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build_strays(tmp_path_factory.mktemp("strays"))


@pytest.mark.parametrize("case", ANSWERS)
def test_the_cause_of_a_kernels_fault(program, case):
    check(report_of(*program, case), case)


def test_an_asynchronous_launch_is_found_by_the_kernels_parameters(program):
    check(report_of(*program, "wild_element", options=["--async"]), "wild_element")


def test_core_files_give_the_same_cause(program, tmp_path):
    run(*GDB_TORCH, "run", "--gpu-core", "full", "--", *program, "wild_element", cwd=tmp_path)
    cores = [*tmp_path.glob("core*"), *tmp_path.glob("gpu-core*")]
    output = succeed(*GDB_TORCH, "core", "--batch", *ex_options("torch-why --json"), *cores)
    check(last_json(output), "wild_element")


def test_a_device_pointer_on_the_host(program):
    library = built("strays.so", "-shared", "-fPIC", "-O1", "-xc", PROGRAMS / "strays.c")
    (finding, *_) = report_of(*program[:2], library, "cuda", "device_pointer")["findings"]
    assert finding["rule"] == "device-pointer-on-the-host"
    assert finding["message"] == "host code wrote out, float32[640], which is on cuda:0"


def test_a_stuck_kernel(program):
    report = report_of(*program, "stuck", options=["--hang-after", "5"])
    message = report["findings"][0]["message"]
    assert message.startswith("spin_kernel is still running\non the device: 2 warps (64 threads)")
    assert "the first is block (1,0,0)" in message and "64 threads at strays.cu:" in message
    assert "the kernel's parameters: flag" in message
    assert report["operator"]["called_at"]["function"] == "stuck"
    assert report["operator"]["arguments"][0]["statistics"] == "{0}"


def test_a_stuck_kernel_where_pythons_frames_cannot_be_compared(program):
    report = report_of(*program, "stuck_with_unreadable_frames", options=["--hang-after", "5"])
    assert report["findings"][0]["rule"] == "stuck-kernel"
    assert report["operator"]["called_at"]["function"] == "stuck"


def interrupted(*program):
    """The output and the status of a batch run whose program gets Ctrl-C while a kernel runs."""
    command = [*GDB_TORCH, "run", "--batch", "--", *program]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), text=True, **pipes) as process:
        try:
            assert any(line.startswith("launching") for line in process.stdout)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(1.5)
            os.kill(process.pid, signal.SIGINT)
            output = process.communicate(timeout=60)[0]
        finally:
            process.kill()
    print(output)
    return output, process.returncode


def test_ctrl_c_names_a_stuck_kernel(program):
    output, status = interrupted(*program, "stuck")
    assert "spin_kernel is still running" in output and "in strays::spin, called at" in output
    assert status == 1


def test_ctrl_c_between_busy_kernels_is_still_the_programs():
    script = (
        "import signal, sys, torch\n"
        "signal.signal(signal.SIGINT, lambda *_: sys.exit(42))\n"
        "torch.cuda._sleep(1); print('launching', flush=True)\n"
        "while True: torch.cuda._sleep(10**9)"
    )
    output, status = interrupted(sys.executable, "-c", script)
    assert status == 42 and "still running" not in output
