"""`--check nan` on a GPU, where each verdict comes late."""

import os
import subprocess
import sys

import pytest

from tests.support.first_nans import ANSWERS, ROOTS, check, check_root
from tests.support.paths import PROGRAMS
from tests.support.processes import last_json, run, succeed
from tests.support.standing_by import stand_by, why

CHECK = ["--check", "nan"]
PROGRAM = [sys.executable, PROGRAMS / "nans.py", "cuda"]
WITH_ROOTS = [sys.executable, PROGRAMS / "nan_roots.py", "cuda"]


@pytest.mark.parametrize("case", ANSWERS)
def test_each_way_to_a_nan(case):
    check(why(*CHECK, script=[*PROGRAM, case]), case)


@pytest.mark.parametrize("case", ROOTS)
def test_what_lies_behind_the_call(case):
    check_root(why(*CHECK, script=[*WITH_ROOTS, case]), case)


def test_a_bad_gradient_stops_the_program_before_the_optimiser_writes():
    finished = stand_by(*CHECK, script=[*WITH_ROOTS, "bad_gradient_before_an_update"])
    assert finished.returncode == 1 and finished.stdout.splitlines().count("updated") == 2
    assert "because weight[1] is 0" in finished.stdout


def test_a_healthy_program_has_the_same_results():
    options = {"stderr": subprocess.PIPE}
    finished = stand_by(*CHECK, script=[*PROGRAM, "healthy"], **options)
    assert finished.returncode == 0 and "the NaN check found none" in finished.stderr
    assert finished.stdout == run(*PROGRAM, "healthy", **options).stdout


def test_triton(tmp_path):
    script = tmp_path / "roots.py"
    script.write_text(
        "import torch, triton, triton.language as tl\n"
        "@triton.jit\n"
        "def root_kernel(source, target):\n"
        "    at = tl.arange(0, 64)\n"
        "    tl.store(target + at, tl.sqrt(tl.load(source + at)))\n"
        "x = 40 - torch.arange(64.0, device='cuda')\n"
        "out = torch.empty_like(x)\n"
        "root_kernel[(1,)](x, out)\n"
        "print(out.sum().item())\n"
    )
    report = why(*CHECK, script=script)
    assert (report["operator"]["name"], report["findings"][0]["index"]) == ("root_kernel", [41])


def job(case):
    return [sys.executable, PROGRAMS / "nan_jobs.py", "cuda", case]


def headline(case):
    return why(*CHECK, script=job(case))["findings"][0]["message"].splitlines()[0]


@pytest.mark.parametrize(
    ("case", "start"),
    [
        ("in_a_worker", "NaN came from DataLoader worker 1: aten::div"),
        ("in_a_sharded_weight", "sqrt's backward divided 1 by 0 at [0, 0]"),
        ("in_compiled_code", "aten::log made NaN at [2]"),
        ("before_compiled_code", "aten::sqrt made NaN at [2]"),
        ("after_a_failed_capture", "aten::log made NaN at [1]"),
        ("in_a_cuda_graph", "aten::sqrt made NaN at [1], because given[1] is -1"),
    ],
)
def test_a_nan_that_crosses_a_boundary(case, start):
    assert headline(case).startswith(start)


def test_generated_programs_get_no_wrong_verdict():
    outcomes = last_json(succeed(sys.executable, PROGRAMS / "generated_nans.py", "cuda", 0, 150))
    assert outcomes.keys() <= {"all-clear", "cause", "guess"}
    assert len(outcomes["cause"]) >= max(50, 9 * len(outcomes.get("guess", [])))


@pytest.mark.parametrize("kind", ["nan", "memory"])
def test_kernels_that_do_not_load_give_no_all_clear(kind):
    variables = {**os.environ, "CUDA_DISABLE_PTX_JIT": "1", "CUDA_CACHE_DISABLE": "1"}
    script = "import torch; print(torch.ones(3, device='cuda').sqrt().sum().item())"
    finished = stand_by("--check", kind, script=script, env=variables)
    assert finished.returncode == 2 and "3.0\n" in finished.stdout
    assert "check could not run: " in finished.stdout and "found no" not in finished.stdout
