"""`--check nan` on a GPU, where each verdict comes late."""

import subprocess
import sys

import pytest

from tests.support.first_nans import ANSWERS, check
from tests.support.paths import PROGRAMS
from tests.support.processes import run
from tests.support.standing_by import stand_by, why

CHECK = ["--check", "nan"]
PROGRAM = [sys.executable, PROGRAMS / "nans.py", "cuda"]


@pytest.mark.parametrize("case", ANSWERS)
def test_each_way_to_a_nan(case):
    check(why(*CHECK, script=[*PROGRAM, case]), case)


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
