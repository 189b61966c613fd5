"""`--check nan` names the call that made a NaN which matters, and no other."""

import subprocess
import sys

import pytest

from tests.support.first_nans import ANSWERS, check
from tests.support.paths import PROGRAMS
from tests.support.processes import last_json, reports_of_cases, run, succeed
from tests.support.standing_by import stand_by

PROGRAM = [sys.executable, PROGRAMS / "nans.py", "cpu"]


@pytest.fixture(scope="module")
def reports():
    return reports_of_cases(PROGRAM, list(ANSWERS), "--check", "nan")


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
    outcomes = last_json(succeed(sys.executable, PROGRAMS / "generated_nans.py", "cpu", 0, 150))
    assert outcomes.keys() <= {"all-clear", "cause", "guess"}
    assert len(outcomes["cause"]) >= max(50, 9 * len(outcomes.get("guess", [])))
