"""Failures in the replay of a CUDA graph, and the common mistakes with one."""

import subprocess
import sys

import pytest

from tests.support.kernel_faults import report_of
from tests.support.paths import PROGRAMS
from tests.support.processes import run
from tests.support.standing_by import stand_by, why

SOURCE = PROGRAMS / "cuda_graphs.py"
PROGRAM = [sys.executable, SOURCE]


def line_of(case, text):
    """The place of the first line with this text, from the start of a function or a class on."""
    lines = SOURCE.read_text().splitlines()
    start = next(at for at, line in enumerate(lines) if f" {case}" in line and line[0] != " ")
    number = next(at for at in range(start, len(lines)) if text in lines[at]) + 1
    return f"cuda_graphs.py:{number}"


def report_under(mode, case, *options):
    if mode == "run":
        return report_of(*PROGRAM, case, options=options)
    return why(*options, script=[*PROGRAM, case])


@pytest.mark.parametrize(
    "case, mode",
    [
        ("nan_in_a_whole_step", "run"),
        ("nan_in_a_whole_step", "standby"),
        ("nan_in_a_graphed_callable", "standby"),
        ("nan_with_reduce_overhead", "standby"),
    ],
)
def test_a_nan_gets_its_call_and_the_step_of_the_replay(case, mode):
    report = report_under(mode, case, "--check", "nan")
    finding, context = report["findings"][0], report["context"]
    assert finding["message"].startswith("aten::div divided 0 by 0 at [2, 3, 0]")
    assert (finding["severity"], context["module"], context["step"]) == ("error", "model[1]", 5)
    assert context["line"].endswith(line_of("Normalise", "return"))


@pytest.mark.parametrize(
    "case, start",
    [
        ("nan_before_the_graph", "aten::log made NaN at [1], because self[1] is -1"),
        ("nan_across_two_graphs", "aten::sqrt made NaN at [2], because given[2] is -1"),
        ("nan_in_a_graphed_backward", "sqrt's backward divided 1 by 0 at [2]"),
    ],
)
def test_a_nan_is_followed_to_its_origin(case, start):
    finding = report_under("standby", case, "--check", "nan")["findings"][0]
    assert finding["severity"] == "error" and finding["message"].startswith(start)


@pytest.mark.parametrize("mode", ["run", "standby"])
@pytest.mark.parametrize("case", ["index_in_a_whole_step", "index_with_reduce_overhead"])
def test_a_bad_index_gets_the_step_of_the_replay(case, mode):
    report = report_under(mode, case)
    finding, context = report["findings"][0], report["context"]
    assert (finding["index"], finding["value"]) == ([2, 3], 57)
    assert (context["module"], context["step"]) == ("model[0]", 5)


@pytest.mark.parametrize("mode", ["run", "standby"])
def test_graphs_that_share_their_addresses_are_told_apart(mode):
    report = report_under(mode, "index_in_one_of_a_pool")
    assert (report["findings"][0]["index"], report["findings"][0]["value"]) == ([2, 1], 77)
    assert report["operator"]["arguments"][1]["shape"] == [4, 3]


def test_a_check_that_a_fault_cuts_short_says_nothing():
    report = report_under("standby", "index_in_a_whole_step", "--check", "nan")
    assert report["findings"][0]["value"] == 57 and "the NaN check" not in report["text"]


@pytest.mark.parametrize(
    "case, words, culprit",
    [
        ("input_freed", "static, float32[4], has been freed", "static = torch.full"),
        ("weight_replaced", "float32[2, 2], has been freed", "layer.weight.data ="),
        ("input_rebound", "row has been given another tensor", "graph.replay()"),
        ("outputs_collected", "results has the same result of a CUDA graph", "results.append"),
        ("outputs_in_a_comprehension", "keeps one more reference to", "for value in"),
        ("output_kept", "first, from", "second ="),
        ("output_of_the_last_turn", "previous is a result of a CUDA graph", "current ="),
        ("compiled_output_kept_later", "first, from", "second ="),
    ],
)
def test_a_silent_mistake_gets_one_warning(case, words, culprit):
    finished = stand_by(script=[*PROGRAM, case])
    assert finished.returncode == 0 and finished.stdout.count("gdb-torch: warning:") == 1
    assert words in finished.stdout and line_of(case, culprit) in finished.stdout


def test_a_fault_on_a_freed_input_is_laid_on_the_freeing():
    finding = report_under("standby", "index_freed")["findings"][0]
    assert finding["rule"] == "lost-graph-input"
    assert f"{line_of('index_freed', 'del picks')} freed it" in finding["message"]


@pytest.mark.parametrize("mode", ["run", "standby"])
def test_a_result_that_torch_has_taken_back(mode):
    finding = report_under(mode, "compiled_output_kept")["findings"][0]
    assert (finding["rule"], finding["field"]) == ("overwritten-graph-result", "first")
    made, taken = finding["message"].splitlines()
    assert line_of("compiled_output_kept", "first =") in made
    assert line_of("compiled_output_kept", "second =") in taken


@pytest.mark.parametrize(
    "case, mode, text, words",
    [
        ("item_in_capture", "run", "item()", "aten::item waits for the GPU to give Python"),
        ("item_in_capture", "standby", "item()", "aten::item waits for the GPU to give Python"),
        ("mask_in_capture", "standby", "> 0", "aten::index waits for the GPU to learn the size"),
        ("synchronize_in_capture", "standby", "synchronize()", "this line makes a call of CUDA's"),
        ("upload_in_capture", "standby", "mul_", "aten::to copies between the GPU and the host"),
        ("first_product_in_capture", "standby", "@", "is the first to need cublasCreate"),
    ],
)
def test_the_call_that_spoils_a_capture(case, mode, text, words):
    report = report_under(mode, case)
    finding = report["findings"][0]
    assert finding["rule"] == "failed-capture" and words in finding["message"]
    assert finding["message"].endswith(line_of(case, "with torch"))
    assert report["context"]["line"].endswith(line_of(case, text))


@pytest.mark.parametrize("mode", ["run", "standby"])
def test_a_tensor_that_a_capture_has_made_shows_no_values(mode):
    (argument,) = report_under(mode, "item_in_capture")["operator"]["arguments"]
    assert "only when the CUDA graph is replayed" in argument["statistics"]


@pytest.mark.parametrize("options", [[], ["--check", "nan"]])
def test_a_healthy_program_is_unchanged_and_gets_no_warning(options):
    finished = stand_by(*options, script=[*PROGRAM, "healthy"], stderr=subprocess.PIPE)
    assert finished.returncode == 0 and "gdb-torch: warning" not in finished.stderr
    assert "replays of CUDA graphs" not in finished.stderr
    assert finished.stdout == run(*PROGRAM, "healthy", stderr=subprocess.PIPE).stdout
