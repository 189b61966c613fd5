"""Under standby, the causes that the other tests get from a debugger are found without one."""

import os
import sys

import pytest

from tests.support import first_nans, memory_checks, memory_mistakes
from tests.support.compiling import built
from tests.support.linking import library
from tests.support.paths import PROGRAMS
from tests.support.processes import succeed
from tests.support.splat_stops import SET_UP
from tests.support.standing_by import held_reports, stand_by, why_with_no_debugger


@pytest.fixture(scope="module")
def nans():
    program = [sys.executable, PROGRAMS / "nans.py", "cpu"]
    return held_reports(program, list(first_nans.ANSWERS), "--check", "nan")


@pytest.mark.parametrize("case", first_nans.ANSWERS)
def test_each_way_to_a_nan(nans, case):
    first_nans.check(nans[case], case)
    assert nans[case]["findings"][0]["message"].splitlines()[0] in nans["text"]


@pytest.fixture(scope="module")
def mistakes():
    native = built("mistakes.so", "-shared", "-fPIC", "-O1", "-xc++", PROGRAMS / "mistakes.cu")
    program = [sys.executable, PROGRAMS / "mistakes.py", native, "cpu"]
    return held_reports(program, list(memory_mistakes.ANSWERS), "--check", "memory")


@pytest.mark.parametrize("case", memory_mistakes.ANSWERS)
def test_each_mistake_in_memory(mistakes, case):
    memory_mistakes.check(mistakes[case], case)


def test_each_way_to_run_out_of_memory():
    causes = memory_checks.CAUSES
    reports = held_reports([sys.executable, memory_checks.PROGRAM, "cpu"], list(causes))
    for case, (beginning, words) in causes.items():
        message = reports[case]["findings"][0]["message"]
        assert message.startswith(beginning) and words in message


def test_a_rasterizers_crash(rasterizer):
    script = f"{SET_UP}\nset_guarded(False); rasterize(scenes.indefinite(count=300))"
    report = why_with_no_debugger(script=script, cwd=rasterizer)
    assert report["splats"]["findings"][0]["rule"] == "unwritten-keys"
    assert "cause: cov3D_precomp is not positive definite" in report["text"]


def test_a_missing_library(tmp_path):
    runtime = library(tmp_path / "libcudart.so.7.5", "")
    library(tmp_path / "ops.so", "", flags=[runtime])
    runtime.unlink()
    report = why_with_no_debugger(script="import ctypes; ctypes.CDLL('./ops.so')", cwd=tmp_path)
    assert "cause: ops.so needs libcudart.so.7.5" in report["text"]


def test_with_no_debugger_installed_a_checks_finding_gives_status_1(nans, tmp_path):
    """The fixture has built the agent, which needs the programs that are hidden here."""
    variables = {**os.environ, "PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    script = [sys.executable, PROGRAMS / "nans.py", "cpu", "log_of_a_negative"]
    finished = stand_by("--check", "nan", script=script, env=variables)
    assert finished.returncode == 1 and "error: aten::log made NaN at [3, 7]" in finished.stdout


def test_a_program_can_diagnose_itself():
    script = """
import torch
from gdb_torch.diagnosis.investigation import Investigation
from gdb_torch.failures.failure import Failure
from gdb_torch.target.agent import loading
from gdb_torch.target.own_memory import OwnMemory

def look(_tokens):
    failure = Failure("stop", "")
    Investigation(OwnMemory(agent, torch)).complete(failure)
    print(failure.operator.name, failure.operator.arguments[0].statistics)

agent, library = loading.start(torch), torch.library.Library("own", "DEF")
library.define("look(Tensor tokens) -> ()")
library.impl("look", look, "CPU")
torch.ops.own.look(torch.tensor([4, 9]))
"""
    assert succeed(sys.executable, "-c", script).endswith("own::look {4, 9}\n")
