"""Offsets, lengths and counts are checked against what they measure."""

import random

import pytest
import torch
from torch import ones, tensor

from tests.support.operator_calls import (
    DEVICE_ASSERT,
    SEGFAULT,
    assert_blames,
    aten,
    attempt,
    call_of,
    findings_for,
    message_of,
    mostly,
)


def bags(offsets, *more):
    return ones(4, 2), tensor([0, 1, 2]), tensor(offsets, dtype=torch.int64), *more


@pytest.mark.parametrize(
    "offsets, start",
    [
        ([1, 2], "offsets[0] is 1, but the first offset must be 0"),
        ([0, 4], "offsets[1] is 4, but indices has 3 elements"),
        ([0, 90, 2], "offsets[1] is 90, but indices has 3 elements"),
    ],
)
def test_offsets_that_torch_refuses(offsets, start):
    assert message_of(aten.embedding_bag.default, *bags(offsets)).startswith(start)


def test_empty_bags_are_allowed():
    assert attempt(aten.embedding_bag.default, *bags([0, 0, 3, 3])) is None


def test_offsets_that_torch_does_not_check():
    def said(failure, *arguments):
        (finding,) = findings_for(failure, call_of(aten._embedding_bag.default, *arguments))
        return finding.message

    assert said(DEVICE_ASSERT, *bags([0, 2, 1])).startswith("offsets[2] is 1, but the offset befo")
    assert "defines no bag" in said(SEGFAULT, *bags([]))
    assert "defines no bag" in said(SEGFAULT, *bags([0], False, 0, False, None, True))
    segments = call_of(aten.segment_reduce.default, ones(4), "sum", offsets=tensor([0, 5]))
    assert findings_for(SEGFAULT, segments)[0].index == [1]


def test_bad_offsets_are_not_reported_again_as_an_index():
    outer = call_of(aten.embedding_bag.default, *bags([0, 90, 2]))
    inner = call_of(aten.index_add_.default, ones(4), 0, tensor([0, 90, 2]), ones(3))
    assert [each.rule for each in findings_for(SEGFAULT, outer, inner)] == ["invalid-offsets"]


def test_the_repeats_that_torch_refuses_are_found():
    chance = random.Random(0)
    for _ in range(20):
        repeats = mostly(chance, [5], range(3), [-1, -20])
        findings = attempt(aten.repeat_interleave.self_Tensor, ones(5), repeats)
        assert_blames(findings, "repeats", repeats, lambda count: count < 0)


def test_totals_that_do_not_match():
    assert message_of(aten.repeat_interleave.Tensor, tensor([1, 2]), output_size=4) == (
        "repeats adds up to 3, but output_size is 4"
    )
    repeat = aten.repeat_interleave.self_Tensor
    assert attempt(repeat, ones(3), tensor([2]), output_size=6) is None
    assert message_of(aten.segment_reduce.default, ones(4), "sum", lengths=tensor([1, 5])) == (
        "lengths adds up to 6, but data has size 4 in dimension 0"
    )
    scatter, mask = aten.masked_scatter.default, tensor([True, False, True])
    assert attempt(scatter, ones(2, 3), mask, ones(4)) is None
    assert message_of(scatter, ones(2, 3), mask, ones(3)) == (
        "mask selects 4 elements, but source has only 3"
    )


@pytest.mark.parametrize(
    "input_lengths, target_lengths, start",
    [
        ([5, 6], [2, 2], "input_lengths[1] is 6, but log_probs has 5 time steps"),
        ([5, 5], [3, 2], "target_lengths[0] is 3, but each row of targets has 2 labels"),
        ([5, -1], [2, 2], "input_lengths[1] is -1, but a length cannot be negative"),
    ],
)
def test_the_lengths_of_a_ctc_loss(input_lengths, target_lengths, start):
    data = (ones(5, 2, 4), ones(2, 2).long())
    as_lists = message_of(aten.ctc_loss.IntList, *data, input_lengths, target_lengths)
    tensors = (tensor(input_lengths), tensor(target_lengths))
    assert as_lists.startswith(start) and as_lists == message_of(
        aten.ctc_loss.Tensor, *data, *tensors
    )
