"""`--against`."""

import json
import shlex
import sys

import pytest

from tests.support.environment import GDB_TORCH
from tests.support.paths import PROGRAMS
from tests.support.processes import run
from tests.support.standing_by import stand_by

WRONG = {
    "columns": ["18 of 66 elements", "all in the last 3 columns", "they are all 0"],
    "row": ["all in row 2", "they are 1 more than the reference's"],
    "rows": ["each row is off by a factor of its own, from 2 to 7"],
    "factor": ["call 1 of planted::scaled disagrees with compared_calls.py:tripled", "2 times the"],
    "order": ["the right values, but in other places"],
    "shape": ["has the shape [5, 11], and not [6, 11]"],
    "returned": ["call 2 of planted::scale_into", "in out, 66 of 66"],
    "written": ["call 2 of planted::scale_into", "in out, 66 of 66"],
    "forgets": ["in out, 66 of 66", "the call left it as it was, but the reference changed it"],
    "overflows": ["is nan, and not"],
    "cancels": ["disagrees with itself in float64"],
    "forward": [": call 1 of the compiled lambda() disagrees with eager mode", "1.01 times"],
    "backward": ["the backward pass of call 1", "in the gradient of model[0].weight", "-1 times"],
    "signal": ["KeyboardInterrupt"],
}
COVERAGE = {
    "none": {"examined": 1},
    "softmaxes": {"examined": 30},
    "compiled": {"examined": 4},
    "random": {"examined": 0, "calls that draw random numbers": 1},
    "eps": {"examined": 0, "calls whose eps is that of their dtype": 1},
    "cpu": {"examined": 0, "calls that are on the CPU already": 1},
    "error": {"examined": 0, "calls for which the reference raised ValueError: no such case": 1},
}
PROGRAM = """
import torch

def without_eps(x, shape, weight, bias, eps, cudnn):
    return (x - x.mean(-1, keepdim=True)) / x.std(-1, False, keepdim=True)

if __name__ == "__main__":
    for scale in (100, 10, 0.01):
        torch.nn.functional.layer_norm(torch.randn(4, 8) * scale, [8])
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    finished = run(sys.executable, PROGRAMS / "compared_calls.py", tmp_path_factory.mktemp("calls"))
    assert finished.returncode == 0, finished.stdout
    return json.loads(finished.stdout.splitlines()[-1])


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_call_and_its_pattern(seen, case):
    assert [words for words in WRONG[case] if words not in seen[case]] == [], seen[case]


@pytest.mark.parametrize("case", COVERAGE)
def test_what_is_examined_and_skipped(seen, case):
    assert seen[case] == COVERAGE[case]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_right_model_agrees_with_float64(seen, dtype):
    assert seen[f"torch.{dtype}"]["examined"] > 40


def test_the_reference_changes_neither_tensors_nor_the_generator(seen):
    assert seen["unharmed"]


def test_a_job_stops_at_the_first_wrong_call_which_replays(tmp_path):
    (tmp_path / "norm.py").write_text(PROGRAM)
    options = ["--standby", "--batch", "--watch=layer_norm", "--against", "norm.py:without_eps"]
    finished = run(*GDB_TORCH, "run", *options, "--", sys.executable, "norm.py", cwd=tmp_path)
    assert finished.returncode == 1
    assert "error: BadCall: call 3 of aten::layer_norm disagrees with" in finished.stdout
    _, *again = shlex.split(finished.stdout.rpartition("again: ")[2].splitlines()[0])
    replayed = run(*GDB_TORCH, *again)
    assert replayed.returncode == 1 and "each row is off by a factor" in replayed.stdout
    agreed = run(*GDB_TORCH, "replay", "--against", "float64", again[-1])
    assert agreed.returncode == 0 and "agrees with itself in float64" in agreed.stdout


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("gpu", "a reference is FILE.py:FUNCTION, cpu, float64 or eager"),
        ("missing.py:f", "cannot read"),
        (f"{PROGRAMS}/compared_calls.py:misspelt", "has no function misspelt"),
        ("cpu", "--against needs the calls to compare"),
    ],
)
def test_a_bad_reference_is_refused(reference, words):
    finished = stand_by("--against", reference, script="")
    assert finished.returncode == 2 and words in finished.stdout
