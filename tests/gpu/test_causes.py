"""A bad value gets the same answer from a kernel's fault as from the CPU's exception or crash."""

import pytest

from gdb_torch.system import debuggers
from tests.support.value_causes import CRASHES, EXCEPTIONS, ON_A_GPU, answer, reports


@pytest.mark.parametrize("name", ON_A_GPU)
def test_the_cause_of_a_fault_in_a_kernel(name):
    report = reports("cuda", [name], debugger=debuggers.choose(None))[name]
    assert report["kind"] == "cuda"
    assert answer(report) == {**EXCEPTIONS, **CRASHES}[name]
