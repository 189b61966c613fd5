"""Compiled code gets the answer of eager mode. The same program in eager mode gives that answer."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.environment import GDB_TORCH
from tests.support.paths import PROGRAMS, ROOT
from tests.support.processes import ex_options, run, succeed
from tests.support.standing_by import stand_by, why

PROGRAM = [sys.executable, PROGRAMS / "compiled.py"]
AS_IN_EAGER_MODE = [
    "padding_token",
    "label_after_dropout",
    "narrow_layer",
    "counter_after_a_graph_break",
    "root_in_a_checkpoint",
    "given_to_compiled_code",
    "beside_an_unused_nan",
    "input_with_no_name",
    "own_function",
]
OTHERS = [
    "chance_of_a_zero",
    "wrong_compiler",
    "changed_by_numpy",
    "reversed_by_numpy",
    "after_an_own_operator",
    "nan_after_an_own_operator",
    "as_on_a_gpu",
    "skipped_in_a_healthy_job",
    "crash_of_the_rerun",
    "unknown_internals",
]


def diagnosed(backend, cases, folder):
    env = {**os.environ, "PYTHONPATH": str(ROOT)}  # Another torch's Python lacks the package.
    command = [*PROGRAM, backend, "--diagnose", *cases]
    output = succeed(*command, cwd=folder, env=env, stderr=subprocess.PIPE)
    reports = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert len(reports) == len(cases), output
    return dict(zip(cases, reports))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("compiled")


@pytest.fixture(scope="module")
def eager(folder):
    return diagnosed("none", [*AS_IN_EAGER_MODE, "in_many_threads"], folder)


@pytest.fixture(scope="module")
def compiled(folder):
    """This back end has all of Dynamo and of autograd's compiler, and takes no C++ compiler."""
    return diagnosed("aot_eager", [*AS_IN_EAGER_MODE, *OTHERS], folder)


@pytest.fixture(scope="module")
def by_inductor(folder):
    return diagnosed("inductor", ["overflow_of_inductors", "skipped_in_a_healthy_job"], folder)


def answer_in(report):
    finding, operator = report["findings"][0], report["operator"]
    arguments = [(each["name"], each["variable"], each["shape"]) for each in operator["arguments"]]
    place = operator["name"], operator["called_at"], arguments
    where = {key: report["context"][key] for key in ("line", "module", "module_class", "samples")}
    return finding["severity"], finding["message"].splitlines()[0], place, where


@pytest.mark.parametrize("case", AS_IN_EAGER_MODE)
def test_the_answer_is_that_of_eager_mode(compiled, eager, case):
    assert answer_in(compiled[case]) == answer_in(eager[case])
    assert compiled[case]["context"] == eager[case]["context"]
    assert compiled[case]["findings"][0]["severity"] == "error"


@pytest.mark.parametrize(
    ("case", "words"), [("padding_token", "its padding_idx"), ("narrow_layer", "nn.Linear(3, 4)")]
)
def test_the_cause_is_followed_back_as_far(compiled, eager, case, words):
    (found,), (wanted,) = compiled[case]["findings"], eager[case]["findings"]
    assert found["message"] == wanted["message"] and words in found["message"]


def test_no_name_is_of_torchs_making(compiled):
    report = compiled["input_with_no_name"]
    variables = [each["variable"] for each in report["operator"]["arguments"][:2]]
    assert variables == ["model[0].weight", ""] and report["context"]["module"] == "model[0]"
    assert compiled["own_function"]["operator"]["name"] == "RootBackward"
    for words in ("_orig_mod", "OptimizedModule", "ApplyTemplate", "args[0]", "___stack"):
        assert words not in json.dumps([each.get("findings") for each in compiled.values()])


def test_a_rerun_on_the_cpu_shows_the_devices_of_the_program(compiled):
    table, _, rows = compiled["as_on_a_gpu"]["operator"]["arguments"]
    assert (table["summary"], rows["summary"]) == ("float32[3, 2] cuda:1", "int64[2] cuda:2")
    assert table["variable"] == ""


def test_a_rerun_that_crashes_explains_its_crash(compiled):
    report = compiled["crash_of_the_rerun"]
    (finding,) = report["findings"]
    assert (finding["rule"], finding["index"]) == ("integer-division-overflow", [1])
    assert report["operator"]["arguments"][0]["variable"] == "hashes"


def test_the_line_and_the_module_that_run_a_graph_are_not_given_to_its_operators(compiled):
    (finding,) = compiled["nan_after_an_own_operator"]["findings"]
    assert finding["message"].splitlines()[1].startswith("the divisor is 0, from aten::sum")
    places = {
        (each["context"]["line"], each["context"]["module_class"]) for each in finding["origin"]
    }
    assert places == {("", "")}


def test_what_the_compiler_itself_does_is_neither_skipped_nor_found(compiled, by_inductor):
    assert compiled["skipped_in_a_healthy_job"] == {}
    (reason,) = by_inductor["skipped_in_a_healthy_job"]
    assert reason.startswith("runs of compiled code")


def test_unknown_internals_are_mentioned_once_and_break_no_compilation(compiled):
    first, between, second = compiled["unknown_internals"]["said"]
    assert first == second and between == "compiling"
    assert "the internals of torch.compile" in first and "only as far as its kernel" in first
    assert compiled["unknown_internals"]["results"] == [-1, 1]


def test_a_region_is_not_blamed_for_what_it_was_given(compiled):
    assert compiled["given_to_compiled_code"]["compiled"] is None


def test_no_sample_is_named_in_a_batch_that_numpy_may_have_reordered(compiled):
    report = compiled["reversed_by_numpy"]
    assert report["findings"][0]["index"] == [2, 3] and report["context"]["samples"] == []


def test_what_depends_on_random_numbers_is_a_guess(compiled):
    (finding,) = compiled["chance_of_a_zero"]["findings"]
    assert finding["message"].startswith("guess: aten::div divided 0 by 0")
    assert "not fail in the same way" in compiled["chance_of_a_zero"]["compiled"]["remarks"][-1]


def test_a_graph_that_cannot_be_run_again_still_has_its_line(compiled):
    report = compiled["after_an_own_operator"]
    assert report["python_source"][0] == "return picked[rows].sum()"
    assert "compiled_cases.pick.default cannot be called" in report["compiled"]["remarks"][-1]
    assert report["findings"][0]["rule"] == "index-out-of-range"


def test_the_compiler_is_blamed_only_if_it_fails_on_the_copies_too(compiled):
    (finding,) = compiled["wrong_compiler"]["findings"]
    assert finding["message"].startswith("guess: the compiled shift() made NaN at [1]; eager code")
    (finding,) = compiled["changed_by_numpy"]["findings"]
    assert finding["message"].startswith("aten::log made NaN at [1]")


def test_inductors_own_overflow_is_saved_and_replayed(by_inductor):
    report = by_inductor["overflow_of_inductors"]
    (finding,), file = report["findings"], report["compiled"]["file"]
    assert (finding["rule"], finding["severity"]) == ("compiler-fault", "error")
    assert finding["message"].startswith("the compiled lift() made Inf at [1]; eager code does not")
    assert report["compiled"]["kernels"] == ["cpp_fused_sinh_0"]
    output = succeed(*GDB_TORCH, "replay", "--batch", "--python", sys.executable, file)
    assert "eager: 0 of its values" in output and "compiled: 1 of its values" in output


def test_a_crash_in_inductors_threads_under_the_debugger(eager):
    paths = "model[0].weight", "model._orig_mod[0].bias"
    asked = [f"torch-tensor-stats {path}" for path in paths]
    commands = ex_options("torch-why --json", "torch-bt", "torch-tensors", *asked)
    command = [*GDB_TORCH, "run", "--batch", *commands, "--", *PROGRAM]
    output = run(*command, "inductor", "in_many_threads", stderr=subprocess.PIPE).stdout
    report = next(json.loads(line) for line in output.splitlines() if line.startswith("{"))
    assert answer_in(report) == answer_in(eager["in_many_threads"])
    (kernel,) = report["compiled"]["kernels"]
    line = report["operator"]["called_at"]["line"]
    assert any("look_up [compiled]" in each and f":{line}" in each for each in output.splitlines())
    assert f"{kernel}, in the compiled look_up():" in output
    assert "Parameter float32[5, 7] cpu" in output and "Parameter float32[5] cpu" in output


def test_a_nan_in_inductors_kernel_under_standby(eager):
    report = why("--check", "nan", script=[*PROGRAM, "inductor", "padding_token"])
    assert answer_in(report) == answer_in(eager["padding_token"])
    assert report["context"]["step"] == 2 and report["compiled"]["kernels"]


def test_a_healthy_job_has_the_same_results_compilations_and_cache_hits():
    command = [*PROGRAM, "inductor", "healthy"]
    *watched, _ = stand_by(script=command, stderr=subprocess.PIPE).stdout.splitlines()
    *plain, hits = succeed(*command, stderr=subprocess.PIPE).splitlines()
    assert watched == plain
    assert hits == "cached 2"  # Both passes are found as they were compiled under gdb-torch.
