"""`--check kernels`."""

import json
import sys

import pytest

from tests.support.checked_cases import check_finding, fickle, giving, outcomes
from tests.support.paths import PROGRAMS
from tests.support.processes import succeed
from tests.support.standing_by import stand_by

ERRORS = {
    "strides": ("depends-on-strides", "fickle::twice depends on the strides of x", "[1, 9]"),
    "adds_to_fresh_memory": ("depends-on-fresh-memory", "they are 3 more than"),
    "unwritten_and_used": ("depends-on-fresh-memory", "leaves 2 of 54 elements", "this call gives"),
    "channels_last_for_a_plain_kernel": ("depends-on-strides", "[60, 1, 15, 3]"),
    "pools_as_if_contiguous": ("depends-on-strides", "fickle::pool depends on the strides of x"),
    "table_made_once": ("depends-on-strides", "fickle::with_table depends on the strides of x"),
    "race": ("not-repeatable", "gives other results for the same input"),
    "operator_in_python": ("depends-on-strides", "own::first_half"),
}
HEALTHY = {"right": 2, "only_contiguous_inputs": 1, "unwritten_and_unused": 1, "atomic_sums": 1}
HEALTHY |= {"written_for_channels_last": 1, "written_for_columns": 1, "pools_channels_last": 1}
WARNED = {"written_for_columns_of_a_square": 1, "pools_as_many_channels_as_columns": 1}
HEALTHY |= {**WARNED, "built_for_debugging": 2, "null_pointer_and_neighbour": 1}


@pytest.fixture(scope="module")
def found():
    cases = [*ERRORS, *HEALTHY, "side_effects", "kept_argument", "far_state"]
    cases += ["crashes_when_repeated", "given_addresses", "own_random_numbers"]
    cases.append("state_in_a_large_buffer")
    return outcomes("kernels", "kernel_cases.py", cases, fickle(), giving().parent)


def test_a_crash_in_a_repeated_call_says_so(found):
    failure = found["crashes_when_repeated"]
    assert failure["operator"]["name"] == "fickle::needs_zeros"
    assert any("making this call again" in each for each in failure["notes"])


def test_a_state_anywhere_in_a_large_buffer_is_left_alone(found):
    assert found["state_in_a_large_buffer"]["said"] == [1, 2, 3]


def test_memory_that_is_given_by_its_address_is_left_alone(found):
    assert found["given_addresses"]["said"] == 4


def test_repeated_calls_that_may_have_moved_a_state_on_are_told_of(found):
    (warning,) = found["own_random_numbers"]["kernels"]["warnings"]
    assert warning.startswith("fickle::noise gave wholly other results")


def test_a_function_that_keeps_its_argument_never_gets_a_copy(found):
    assert found["kept_argument"]["said"] == 3


def test_a_state_behind_a_pointer_or_in_another_library_is_left_alone(found):
    assert found["far_state"]["said"] == [[1, 2, 3]] * 6
    assert sum(found["far_state"]["kernels"]["skipped"].values()) == 12


def test_a_state_in_the_heap_of_another_malloc_is_left_alone():
    malloc = succeed("c++", "-print-file-name=liblsan.so").strip()
    variables = [f"LD_PRELOAD={malloc}", "LSAN_OPTIONS=detect_leaks=0"]
    program = [sys.executable, PROGRAMS / "kernel_cases.py", fickle(), "far_state"]
    output = stand_by("--check", "kernels", script=["env", *variables, *program]).stdout
    assert f'"said": {[[1.0, 2.0, 3.0]] * 6}' in output and "not glibc's" in output


@pytest.mark.parametrize("case", ERRORS)
def test_each_mistake(found, case):
    check_finding(found[case], *ERRORS[case])


@pytest.mark.parametrize("case", HEALTHY)
def test_what_does_not_affect_the_program_is_no_alarm(found, case):
    coverage = found[case]["kernels"]
    assert coverage["examined"] == HEALTHY[case] and not coverage["skipped"]
    assert bool(coverage["notes"]) == (case == "unwritten_and_unused")
    assert bool(coverage["warnings"]) == (case in WARNED)


def test_a_function_with_side_effects_is_skipped_and_gives_what_it_would(found):
    plain = succeed(sys.executable, PROGRAMS / "kernel_cases.py", fickle(), "side_effects")
    ending = found["side_effects"]
    assert ending["said"] == json.loads(plain.partition("ENDED ")[2])["said"]
    assert ending["kernels"]["examined"] == 0 and sum(ending["kernels"]["skipped"].values()) == 14
