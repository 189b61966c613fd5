"""The cause is that of the failure which ended the program, under `run` and under standby."""

import sys

import pytest

from tests.support.paths import PROGRAMS
from tests.support.processes import debug, ex_options, last_json
from tests.support.standing_by import held_reports, stand_by

PROGRAM = PROGRAMS / "misleading.py"
THROWS = [
    "later_throw_in_a_thread",
    "first_of_several_futures",
    "raised_again_in_other_words",
    "raised_from_it",
]
OTHERS = [
    "kept_through_a_hundred",
    "first_of_many_futures",
    "raised_again_as_text",
    "write_towards_the_log",
]
WORKERS = ["in_a_data_loader", "in_a_pool", "in_an_executor"]
HEAP_DAMAGE = ["overwritten_heap", "overwritten_indices"]


@pytest.fixture(scope="module")
def held():
    return held_reports([sys.executable, PROGRAM], [*THROWS, *OTHERS, *WORKERS, *HEAP_DAMAGE])


def debugged(case):
    script = f"import runpy, sys; sys.argv[1:] = [{case!r}]; runpy.run_path({str(PROGRAM)!r})"
    return last_json(debug(*ex_options("torch-why --json"), script=script).stdout)


def verdicts(report):
    """Whether there is a note on the faulting address depends on what was overwritten."""
    causes = [each for each in report["findings"] if each["severity"] != "note"]
    return [(each["severity"], each["value"]) for each in causes]


@pytest.mark.parametrize("case", THROWS)
def test_standby_blames_the_throw_that_ended_the_program(held, case):
    assert verdicts(held[case]) == [("error", 7)]


@pytest.mark.parametrize("case", WORKERS)
def test_a_workers_exception_has_its_cause_where_it_is_raised_again(held, case):
    assert verdicts(held[case]) == [("error", 7)]
    assert held[case]["operator"]["called_at"]["function"] == "look_up"
    assert held[case]["how"].startswith("thrown in process ")


def test_one_that_the_parent_handles_is_no_failure():
    script = [sys.executable, PROGRAM, "handled_in_the_parent"]
    finished = stand_by(script=script)
    assert finished.returncode == 0 and finished.stdout.endswith("went on\n")
    assert "error" not in finished.stdout


def test_the_debugger_blames_the_throw_that_ended_the_program():
    assert verdicts(debugged("kept_through_a_hundred")) == [("error", 7)]


def test_no_other_throw_stands_in_for_one_that_is_no_longer_kept(held):
    report = held["first_of_many_futures"]
    assert report["findings"] == [] and "has given way to later ones" in report["notes"][0]


def test_an_old_error_does_not_get_the_counters_of_the_present(held):
    report = held["kept_through_a_hundred"]
    assert report["findings"] == [] and not report["context"]["counters"]


def test_where_only_the_text_is_left_the_latest_throw_is_a_guess(held):
    for report in (held["raised_again_as_text"], debugged("raised_again_as_text")):
        assert verdicts(report) == [("warning", 70)]
        assert any("only the latest of them" in note for note in report["notes"])


def test_a_write_cannot_run_on_into_the_log(held):
    report = held["write_towards_the_log"]
    assert (report["type"], report["operator"]["name"]) == ("SIGSEGV", "misleading::overwrite")


@pytest.mark.parametrize("case", HEAP_DAMAGE)
def test_the_bad_index_outlasts_what_it_overwrites(held, case):
    assert verdicts(held[case]) == [("error", 1 << 24)]


def test_so_it_does_under_the_debugger():
    assert verdicts(debugged("overwritten_heap")) == [("error", 1 << 24)]
