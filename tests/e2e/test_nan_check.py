"""`--check nan` names the call that made a NaN which matters, and no other."""

import os
import subprocess
import sys

import pytest

from tests.support.first_nans import ANSWERS, ROOTS, check, check_root
from tests.support.paths import PROGRAMS
from tests.support.processes import debug, last_json, reports_of_cases, run, succeed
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


@pytest.fixture(scope="module")
def roots():
    program = [sys.executable, PROGRAMS / "nan_roots.py", "cpu"]
    return reports_of_cases(program, list(ROOTS), "--check", "nan")


@pytest.mark.parametrize("case", ROOTS)
def test_what_lies_behind_the_call(roots, case):
    check_root(roots[case], case)


def test_a_finding_has_the_calls_that_led_to_it_with_their_modules_and_steps(roots):
    report = roots["row_of_an_embedding"]
    calls = [
        (each["name"], each["context"]["module"], each["context"]["step"])
        for each in report["findings"][0]["origin"]
    ]
    assert (report["context"]["module"], report["context"]["step"]) == ("model[1]", 2)
    assert calls == [
        ("aten::add_", "", 1),
        ("aten::embedding", "model[0]", 2),
        ("aten::linalg_vector_norm", "model[1]", 2),
        ("aten::div", "model[1]", 2),
    ]


@pytest.mark.parametrize(
    ("case", "values"),
    [
        ("constant_row", ["{1, 2, 2.5, 2.5}", "{0.70711, 0}"]),
        ("sum_that_cancels", ["{1, 3}", "{3, 0}"]),  # Both have been freed.
        ("input_that_has_changed", ["its values may have changed since"]),
        ("input_that_is_overwritten", ["the call has overwritten it"]),
        ("epsilon_in_half", ["the call has overwritten it", "{0.099976, 0}", "{1, 0}"]),
    ],
)
def test_arguments_have_the_values_that_the_call_had_or_none(roots, case, values):
    arguments = roots[case]["operator"]["arguments"]
    assert [each["statistics"] for each in arguments if each["dtype"]] == values


def test_masks_empty_tensors_and_skipped_steps_are_no_alarm_to_either_check():
    options = {"stderr": subprocess.PIPE}
    finished = stand_by("--check", "nan,memory", script=[*PROGRAM, "healthy"], **options)
    assert finished.returncode == 0 and "the NaN check found none" in finished.stderr
    assert finished.stdout == run(*PROGRAM, "healthy", **options).stdout
    assert finished.stdout.endswith("True\n")
    assert "skipped overflows of gradients that the program tested for: " in finished.stderr
    assert "unknown origin" not in finished.stderr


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


def test_the_heap_does_not_grow_with_the_number_of_other_live_tensors():
    script = """
        import resource, torch
        layer, batch = torch.nn.Linear(64, 64), torch.randn(4000, 64)
        kept = [batch[0] + number for number in range(30_000)]
        peaks = []
        for step in range(16):
            hidden = batch
            for _ in range(10):
                hidden = hidden + layer(hidden).tanh()
            hidden.square().mean().backward()
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
        print("grown by", peaks[-1] - peaks[0])
    """
    finished = debug("--standby", "--check", "nan", script=script)
    megabytes = int(finished.stdout.partition("grown by")[2].split()[0])
    assert megabytes < 150  # A step needs about 30, and each result that is not reused adds 1.
