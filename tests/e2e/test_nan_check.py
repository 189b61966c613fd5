"""`--check nan` names the call that made a NaN which matters, and no other."""

import os
import subprocess
import sys

import pytest

from tests.support.first_nans import ANSWERS, check
from tests.support.paths import PROGRAMS
from tests.support.processes import last_json, reports_of_cases, run, succeed
from tests.support.standing_by import stand_by, why

PROGRAM = [sys.executable, PROGRAMS / "nans.py", "cpu"]


@pytest.fixture(scope="module")
def reports():
    """Each case leaves a sleeping thread that slows the later reports, so they run in groups."""
    cases, found = list(ANSWERS), {}
    for first in range(4):
        found.update(reports_of_cases(PROGRAM, cases[first::4], "--check", "nan"))
    return found


@pytest.mark.parametrize("case", ANSWERS)
def test_each_way_to_a_nan(reports, case):
    check(reports[case], case)


def test_masks_empty_tensors_and_skipped_steps_are_no_alarm_to_either_check():
    options = {"stderr": subprocess.PIPE}
    finished = stand_by("--check", "nan,memory", script=[*PROGRAM, "healthy"], **options)
    assert finished.returncode == 0 and "the NaN check found none" in finished.stderr
    assert finished.stdout == run(*PROGRAM, "healthy", **options).stdout
    assert finished.stdout.endswith("True\n")
    assert "skipped overflows of gradients that the program tested for: " in finished.stderr


def test_generated_programs_get_no_wrong_verdict():
    seeds = os.environ.get("GDB_TORCH_TEST_SEEDS", "150")
    outcomes = last_json(succeed(sys.executable, PROGRAMS / "generated_nans.py", "cpu", 0, seeds))
    assert outcomes.keys() <= {"all-clear", "cause", "guess"}
    assert len(outcomes["cause"]) >= max(int(seeds) // 3, 9 * len(outcomes.get("guess", [])))


def test_a_kernel_that_has_a_launcher_of_its_own_as_in_triton_2_1(tmp_path):
    (tmp_path / "triton/runtime").mkdir(parents=True)
    (tmp_path / "triton/runtime/jit.py").write_text(
        "class JITFunction:\n"
        "    def __init__(self, function):\n"
        "        self.__name__, self.arg_names, self.fn = function.__name__, ['target'], function\n"
        "        self.run = self._make_launcher()\n"
        "    def _make_launcher(self):\n"
        "        return lambda target, grid: self.fn(target)\n"
    )
    script = """
        import ctypes, torch
        from triton.runtime.jit import JITFunction
        @JITFunction
        def spoil(target):
            ctypes.c_float.from_address(target.data_ptr() + 4).value = float("nan")
        values = torch.ones(3)
        spoil.run(values, grid=(1,))
        values.sum().item()
    """
    report = why("--check", "nan", script=script, cwd=tmp_path)
    assert (report["operator"]["name"], report["findings"][0]["index"]) == ("spoil", [1])
