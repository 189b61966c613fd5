"""A label is blamed exactly when the loss refuses it."""

import random
from dataclasses import replace
from functools import lru_cache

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
    mostly,
    raises,
)

# Each has a loss over four classes, the shape of its target, and its arguments.
CASES = [
    (aten.cross_entropy_loss.default, (5,), lambda t: (ones(5, 4), t)),
    (aten.cross_entropy_loss.default, (), lambda t: (ones(4), t)),
    (aten.cross_entropy_loss.default, (2, 3, 2), lambda t: (ones(2, 4, 3, 2), t, None, 0, 255)),
    (aten.nll_loss_nd.default, (2, 6), lambda t: (ones(2, 4, 6), t, ones(4), 1, -1)),
    (aten.nll_loss_forward.default, (5,), lambda t: (ones(5, 4), t, None, 2, -100)),
    (aten.multi_margin_loss.default, (5,), lambda t: (ones(5, 4), t)),
    (aten.multilabel_margin_loss.default, (3, 4), lambda t: (ones(3, 4), t)),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case[0]))
def test_the_labels_that_torch_refuses_are_found(case):
    operator, shape, arguments = case
    chance = random.Random(0)

    @lru_cache
    def is_refused(value):
        return raises(operator, *arguments(torch.full(shape, value)))

    for _ in range(20):
        target = mostly(chance, shape, range(4), [-100, -2, -1, 4, 255])
        assert_blames(attempt(operator, *arguments(target)), "target", target, is_refused)


def test_a_bad_label_is_not_reported_again_as_an_index():
    target = tensor([0, -100, -1])
    loss = call_of(aten.cross_entropy_loss.default, ones(3, 10), target)
    inner = call_of(aten.gather.default, ones(10), 0, target)
    (finding,) = findings_for(DEVICE_ASSERT, loss, inner)
    assert finding.message == (
        "target[2] is -1, but self has 10 classes and ignore_index is -100 "
        "(1 of 3 labels is out of range)"
    )
    assert finding.rule == "label-out-of-range" and "ignore_index=-1" in finding.fix


def test_another_mistake_in_the_call_is_not_blamed_on_a_label():
    assert attempt(aten.cross_entropy_loss.default, ones(3, 4), tensor([9, 9])) == []
    assert attempt(aten.cross_entropy_loss.default, ones(1, 4), tensor([9]).int()) == []
    assert attempt(aten.cross_entropy_loss.default, ones(1, 4), ones(1, 4) * 9) is None


def test_cuda_ignores_what_follows_the_end_of_a_list_of_labels():
    target = tensor([[0, -1, 9], [1, 9, -1]])
    call = call_of(aten.multilabel_margin_loss.default, ones(2, 3), target)
    assert findings_for(DEVICE_ASSERT, call)[0].index == [0, 2]
    argument = call.argument("target")
    argument.tensor = replace(argument.tensor, array=replace(argument.array, device="cuda:0"))
    assert findings_for(DEVICE_ASSERT, call)[0].index == [1, 1]


def test_the_padding_of_ctc_targets_is_not_blamed():
    def indexes(targets, lengths):
        call = call_of(aten.ctc_loss.IntList, ones(9, 2, 4), tensor(targets), [9, 9], lengths)
        return [finding.index for finding in findings_for(SEGFAULT, call)]

    assert indexes([[1, -1, -1], [1, 2, 99]], [1, 2]) == []
    assert indexes([[1, -1, -1], [1, 2, 99]], [1, 3]) == [[1, 2]]
    assert indexes([1, 4, 2], [1, 2]) == [[1]]
