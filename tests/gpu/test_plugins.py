"""A kernel's fault is laid on the test or the cell that launched it, though that never waits."""

import sys

import pytest

from tests.support.processes import run
from tests.support.suites import Suite, environment

SUITE = """
    import pytest, torch

    def test_before():
        assert torch.ones(3, device="cuda").sum() == 3

    def test_never_waits():
        table, tokens = torch.ones(10, 4, device="cuda"), torch.tensor([1, 2, 10], device="cuda")
        torch.nn.functional.embedding(tokens, table)

    @pytest.mark.parametrize("number", range(50))
    def test_between(number):
        assert torch.full([1], number, device="cuda").item() == number

    def test_waits():
        scores, labels = torch.ones(3, 5, device="cuda"), torch.tensor([1, 7, 2], device="cuda")
        torch.nn.functional.cross_entropy(scores, labels).item()

    def test_after():
        assert torch.ones(3, device="cuda").sum() == 3
"""

SHELL = """
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
for cell in [
    "%load_ext gdb_torch",
    "import torch; table = torch.ones(10, 4, device='cuda')",
    "tokens = torch.tensor([1, 2, 10], device='cuda')\\nrows = torch.embedding(table, tokens)",
    "print('it goes on', torch.ones(2).sum().item(), flush=True)",
    "table.sum().item()",
]:
    shell.run_cell(cell, store_history=True)
"""


def test_a_fault_fails_one_test_and_the_suite_goes_on(tmp_path):
    pytest.importorskip("xdist")
    suite = Suite(tmp_path, "--gdb-torch", test_ops=SUITE)
    assert suite.status == 1 and suite.names("failure") == ["test_never_waits", "test_waits"]
    assert len(suite.names("passed")) == 52
    assert "called at test_ops.py:8" in suite.texts["test_never_waits"]
    assert "[2] is 10" in suite.texts["test_never_waits"]
    assert "called at test_ops.py:16" in suite.texts["test_waits"]
    assert "[1] is 7" in suite.texts["test_waits"]


def test_with_no_workers_a_fault_ends_the_run(tmp_path):
    pytest.importorskip("xdist")
    suite = Suite(tmp_path, "--gdb-torch", "-n", "0", test_ops=SUITE)
    assert suite.outcomes == {"test_before": "passed", "test_never_waits": "failure"}
    assert "[2] is 10" in suite.texts["test_never_waits"]
    assert suite.status == 1 and "stopping after a kernel's fault" in suite.output


def test_a_fault_is_shown_once_under_its_cell(tmp_path):
    pytest.importorskip("IPython")
    output = run(sys.executable, "-c", SHELL, cwd=tmp_path, env=environment()).stdout
    print(output)
    under_cell, rest = output.split("it goes on 2.0")
    assert "called at In[3]:2" in under_cell and "[2] is 10" in under_cell
    assert "rows = torch.embedding(table, tokens)" in under_cell and "restart" in under_cell
    assert "- gdb-torch -" not in rest
