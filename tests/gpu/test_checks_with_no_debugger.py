"""On a GPU too, a check's finding is explained from the held process's memory alone."""

import sys

import pytest

from tests.support import first_nans, memory_mistakes
from tests.support.compiling import built, nvcc
from tests.support.paths import PROGRAMS
from tests.support.standing_by import why_with_no_debugger


@pytest.mark.parametrize("case", first_nans.ANSWERS)
def test_each_way_to_a_nan(case):
    script = [sys.executable, PROGRAMS / "nans.py", "cuda", case]
    first_nans.check(why_with_no_debugger("--check", "nan", script=script), case)


@pytest.mark.parametrize("case", memory_mistakes.FOUND_BY_THE_AGENT)
def test_each_mistake_in_memory(case):
    flags = ["-shared", "-Xcompiler", "-fPIC", "-arch=native", "--cudart=shared"]
    library = built("mistakes.so", *flags, PROGRAMS / "mistakes.cu", compiler=nvcc())
    script = [sys.executable, PROGRAMS / "mistakes.py", library, "cuda", case]
    report = why_with_no_debugger("--check", "memory", script=script)
    memory_mistakes.check(report, case)
    assert "did not give them" not in report["text"]
