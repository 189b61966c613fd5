"""A report says where it happened in the user's terms: the module, the step and the sample."""

import json
import sys

import pytest

from tests.support.paths import PROGRAMS
from tests.support.processes import GDB, GDB_TORCH, reports_of_cases, run
from tests.support.standing_by import OPTIMISERS, held_reports

PROGRAM = [sys.executable, PROGRAMS / "contexts.py"]
BAD_ROW = 21
MODULES = {
    "in_a_later_step": "tower.stages[1].mix",
    "in_a_buffer": "tower.stages[2]",
    "in_a_plain_list": "tower.stages[1].mix",
    "in_a_checkpoint": "tower.stages[1].mix",
    "held_by_a_trainer": "trainer.model.stages[1].mix",
    "held_far_away": 'held.inner["parts"][0][0].stages[1].mix',
    "in_ddp": "wrapped.module.stages[1].mix",
    "in_fsdp2": "tower.stages[1].mix",
    "in_a_module_with_no_name": "",
    "raised_by_python": "tower.stages[2]",
    "with_no_optimiser": "tower.stages[1].mix",
    "with_a_new_optimiser": "tower.stages[1].mix",
    "with_a_reloaded_optimiser": "tower.stages[1].mix",
    "asking_for_too_much": "tower.stages[2]",
}
FOLLOWED = [
    "bad_label",
    "bad_label_from_workers",
    "bad_label_flattened",
    "bad_label_transposed",
    "bad_label_in_a_subset",
    "short_sample",
    "short_sample_from_workers",
    "short_sample_first",
    "unreadable_sample",
]
MOVED = ["bad_label_moved_by_numpy", "bad_label_moved_by_dlpack", "bad_label_moved_by_address"]
LOST = [
    "bad_label_shuffled_again",
    "bad_label_overwritten",
    *MOVED,
    "bad_label_sorted_by_collation",
    "bad_label_from_a_stream",
]


@pytest.fixture(scope="module")
def reports():
    return held_reports(PROGRAM, [*MODULES, *FOLLOWED, *LOST], imports=OPTIMISERS)


@pytest.mark.parametrize("case", MODULES)
def test_a_module_is_named_from_the_whole_model(reports, case):
    assert reports[case]["context"]["module"] == MODULES[case]


def test_no_size_is_traced_to_fsdps_own_calls(reports):
    [finding] = reports["in_fsdp2"]["findings"]
    assert "tower.stages[1].mix.weight has 5" in finding["message"]
    assert "as_strided" not in finding["message"]


def test_a_module_that_no_variable_holds_has_its_class(reports):
    assert reports["in_a_module_with_no_name"]["context"]["module_class"] == "Linear"


def test_the_step_comes_with_the_loops_counters(reports):
    context = reports["in_a_later_step"]["context"]
    assert context["step"] == 6
    assert context["counters"] == {"epoch": 1, "turn": 2, "global_step": 106}
    words = "in tower.stages[1].mix (Linear), step 6, with epoch=1, turn=2, global_step=106"
    assert words in reports["text"]


def test_with_no_optimiser_there_is_a_step_only_in_the_first_turn(reports):
    first, later = reports["raised_by_python"]["context"], reports["with_no_optimiser"]["context"]
    assert (first["step"], first["counters"]) == (0, {"step": 0})
    assert (later["step"], later["counters"]) == (None, {"step": 2})


def test_steps_count_from_the_making_of_an_optimiser(reports):
    assert reports["with_a_new_optimiser"]["context"]["step"] == 0
    assert reports["with_a_reloaded_optimiser"]["context"]["step"] == 5


def test_a_bad_alloc_has_its_operator(reports):
    report = reports["asking_for_too_much"]
    assert (report["type"], report["message"]) == ("std::bad_alloc", "")
    assert report["operator"]["name"] == "aten::unbind"


def test_parameters_and_buffers_are_named_from_the_whole_model(reports):
    assert "weight (tower.stages[1].mix.weight)" in reports["text"]
    assert "other (tower.stages[2].shift)" in reports["text"]


@pytest.mark.parametrize("case", FOLLOWED)
def test_the_sample_has_its_index_in_the_data_set(reports, case):
    assert reports[case]["context"]["samples"] == [BAD_ROW]


def test_a_subsets_own_index_is_given_too(reports):
    assert "for sample 21 of the data set (13 in its Subset)" in reports["text"]


@pytest.mark.parametrize("case", LOST)
def test_no_sample_is_named_where_the_order_may_have_changed(reports, case):
    assert reports[case]["findings"] and reports[case]["context"]["samples"] == []


@pytest.mark.parametrize("case", ["bad_label_sorted_by_collation", *MOVED])
def test_what_may_reorder_the_samples_leaves_the_batch_known(reports, case):
    batch = reports[case]["context"]["batch"]
    assert len(batch) == 4 and BAD_ROW in batch


def test_the_odd_sample_is_blamed_even_if_it_is_the_first(reports):
    messages = [each["message"] for each in reports["short_sample_first"]["findings"]]
    assert "sample 21 has the shape [5], but the batch's other 2 samples have [6]" in messages


def test_uneven_samples_are_found_in_a_worker_too(reports):
    report = reports["short_sample_from_workers"]
    assert report["operator"]["name"] == "aten::resize_"
    assert report["findings"][0]["message"].startswith("sample 21 has the shape [5], but")


def test_a_debugger_gives_the_same_context(reports):
    cases = ["in_a_later_step", "short_sample", "bad_label_flattened"]
    seen = reports_of_cases(PROGRAM, cases, "--catch=--message multiplied|bounds|equal")
    for case in cases:
        found, held = seen[case]["context"], reports[case]["context"]
        assert (found["module"], found["samples"]) == (held["module"], held["samples"])
    assert seen[cases[0]]["context"] == reports[cases[0]]["context"]


def test_a_nan_in_the_data_has_its_sample_and_no_word_of_the_abort():
    options = ["--debugger", GDB, "--batch", "--check", "nan"]
    finished = run(*GDB_TORCH, "run", *options, "--", *PROGRAM, "nan_in_a_sample")
    assert "for sample 21 of the data set" in finished.stdout
    assert "SIGABRT" not in finished.stdout and "pthread_kill" not in finished.stdout


@pytest.fixture(scope="module")
def watched():
    return run(*PROGRAM, "watched", "nans_in_data")


def test_a_nan_from_before_the_loop_has_its_sample_and_the_step_that_it_has_reached(watched):
    in_a_row, in_a_column = json.loads(watched.stdout.splitlines()[-1])
    assert (in_a_row["step"], in_a_row["samples"]) == (0, [BAD_ROW])
    assert "it has reached the loss by step 5, with turn=5, at " in in_a_row["text"]
    assert in_a_column["samples"] == [] and "the loss by" not in in_a_column["text"]


def test_a_bad_call_has_its_context(watched):
    context = json.loads(watched.stdout.splitlines()[-2])
    assert (context["module"], context["step"]) == ("tower.stages[2]", 1)
    assert context["counters"] == {"turn": 1}
    assert "in tower.stages[2] (Stage), step 1, with turn=1" in watched.stdout
