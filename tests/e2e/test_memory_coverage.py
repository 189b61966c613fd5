"""What the memory check finds, lets pass and owns up to, in many short programs."""

import os

import pytest

from tests.support import careless

SEEDS = int(os.environ.get("GDB_TORCH_TEST_SEEDS", 100))


@pytest.fixture(scope="module")
def outcomes():
    return careless.answer_of("memory_cases")


def summary(outcome):
    assert outcome["kind"] is None, outcome
    return "\n".join(outcome["summary"])


@pytest.mark.parametrize(
    ("case", "kind", "offset", "size", "sink"),
    [
        ("argmax", "unwritten", 64, 80, "PYTHON"),
        ("comparison", "unwritten", 64, 80, "PYTHON"),
        ("index", "unwritten", 128, 160, "INDEX"),
        ("saved", "unwritten", 64, 80, "FILE"),
        ("grown", "unwritten", 64, 80, "PYTHON"),
        ("classified", "unwritten", 64, 80, "PYTHON"),
        ("large", "unwritten", 399_984, 400_000, "PYTHON"),
        ("second_of_two_gaps", "unwritten", 144, 160, "PYTHON"),
        ("batch_of_a_loader", "write past shared memory", 40, 40, "NONE"),
        ("shared_by_name", "write past shared memory", 48, 40, "NONE"),
        ("far_write_by_other_code", "write outside", -2000, 32, "NONE"),
        ("back_from_numpy", "unwritten", 64, 80, "PYTHON"),
        ("sums_of_garbage", "unwritten", 0, 16, "PYTHON"),
        ("damage_before_another_type", "write outside", -4, 32, "NONE"),
        ("two_separate_writes", "write outside", -40, 32, "NONE"),
    ],
)
def test_a_mistake_is_found_in_its_place(outcomes, case, kind, offset, size, sink):
    wanted = {"kind": kind, "offset": offset, "size": size, "amount": 4, "sink": sink}
    assert outcomes[case] == wanted


@pytest.mark.parametrize(
    ("dtype", "width"), [("float32", 4), ("float64", 8), ("float16", 2), ("bfloat16", 2)]
)
@pytest.mark.parametrize(
    ("index", "how"), [(3, "add"), (-1, "multiply"), (-201, "add"), (3, "add zero"), (-2, "fmax")]
)
def test_arithmetic_on_an_element_outside_is_a_write(outcomes, dtype, width, index, how):
    wanted = {"kind": "write outside", "offset": index * width, "size": 3 * width, "amount": width}
    assert outcomes[f"{dtype} {index} {how}"] == {**wanted, "sink": "NONE"}


@pytest.mark.parametrize(
    "case",
    [
        "another_nan_beside_the_gap",
        "masked_comparison",
        "masked_backward",
        "saving_the_written_part",
        "written_part_to_numpy",
        "one_memory_for_many_types",
        "raw_memory",
        "threads_and_forks",
    ],
)
def test_a_right_program_is_cleared_with_nothing_skipped(outcomes, case):
    text = summary(outcomes[case])
    assert "found no mistake" in text and "skipped" not in text and "guess" not in text


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("another_nan_in_large_tensors", "could not be followed through aten::sqrt_"),
        ("two_origins_of_nan", "careless::rows left unwritten could not be followed"),
        ("some_rows_of_argmax", "unwritten elements were not followed: 1\n"),
        ("every_label_ignored", "followed through aten::cross_entropy_loss"),
        ("sparse", "followed through aten::to_sparse"),
        ("size_of_a_selection", "followed through aten::index"),
        ("bits", "followed through aten::__or__"),
        ("sliced_in_numpy", "went to NumPy, which may have read them: 1\n"),
        ("sliced_in_numpy", "careless::rows left unwritten could not be followed through numpy()"),
        ("lent", "went to code that is not checked: 1\n"),
        ("outsiders", "0 of 201 tensors had a guard, and it examined 400 calls of extensions"),
        ("narrow_output", "for their type or their size: 1\n"),
        ("doubts_of_a_child", "or from from_blob: 1\n"),
        ("doubts_of_a_child", "guess: an extension in a child process made NaN"),
    ],
)
def test_what_cannot_be_told_is_in_the_summary(outcomes, case, words):
    assert words in summary(outcomes[case])


def test_generated_programs():
    answer = careless.answer_of("generated_memory", "0", str(SEEDS), timeout=300 + SEEDS)
    print(answer["verdicts"])
    assert answer["bad"] == {}
    assert answer["verdicts"]["cause"] >= 0.9 * (SEEDS // 2)
