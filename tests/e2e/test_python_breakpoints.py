"""Breakpoints in the user's terms."""

import sys

import pytest

from tests.support.any_device.breakpoints import BreakpointTests, run_parts
from tests.support.environment import GDB, GDB_TORCH
from tests.support.processes import debug, run

WITH_A_CHILD = """
import multiprocessing

def work(number):
    for turn in range(3):
        total = number + turn

child = multiprocessing.get_context("spawn").Process(target=work, args=[7])
if __name__ == "__main__":
    child.start()
    child.join()
"""


LEFT_ALONE = """
import sys, torch

x = torch.ones(3)
for turn in range(100):
    x = x + 1
with open("tracer", "w") as file:
    print(sys.gettrace(), file=file)
"""


@pytest.fixture(scope="module")
def parts(rasterizer):
    return run_parts(GDB, "cpu", rasterizer)


class TestBreakpoints(BreakpointTests):
    pass


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["-b", "aten::mmm"], "torch has no operator aten::mmm; near matches: aten::mm,"),
        (["-b", "aten::mm if a && b"], 'is not Python: invalid syntax; write "and"'),
        (["-b", "aten::mm", "--no-log"], "it needs the agent"),
    ],
)
def test_the_program_does_not_start_with_a_breakpoint_that_cannot_be_set(options, reason):
    finished = run(*GDB_TORCH, "run", *options, "--", sys.executable, "-c", "print('has run')")
    assert finished.returncode == 2 and reason in finished.stdout
    assert finished.stdout.count("\n") == 1


def test_a_child_stops_and_runs_the_breakpoints_commands(tmp_path):
    (tmp_path / "main.py").write_text(WITH_A_CHILD)
    commands = ["commands", "silent", "torch-tensor-repr turn", "continue", "end"]
    (tmp_path / "script").write_text(
        "\n".join(["delete", "break main.py:6", *commands, "continue"])
    )
    options = ["-b", "main.py:work if number == 7", "-ex", "source script"]
    finished = debug(*options, script=tmp_path / "main.py", cwd=tmp_path)
    assert finished.returncode == 0 and finished.stdout.count("stopped: breakpoint") == 1
    assert [each for each in finished.stdout.split("\n") if each.isdecimal()] == ["0", "1", "2"]
    assert "never hit" not in finished.stdout


def test_a_program_that_the_debugger_has_left_is_traced_no_more(tmp_path):
    (tmp_path / "main.py").write_text(LEFT_ALONE)
    wait = "shell until test -s tracer; do sleep 0.1; done"
    debug(
        "-b", "main.py:6", "-ex", "detach", "-ex", wait, script=tmp_path / "main.py", cwd=tmp_path
    )
    assert (tmp_path / "tracer").read_text() == "None\n"
