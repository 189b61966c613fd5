"""A distribution's parameter is blamed exactly when torch refuses it."""

import random
from functools import lru_cache
from math import inf, nan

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
    raises,
)

SHAPE = (3, 4)
CASES = [
    (aten.multinomial.default, "self", lambda p: (p, 1)),
    (aten.multinomial.default, "self", lambda p: (p, 3, True)),
    (aten.bernoulli.default, "self", lambda p: (p,)),
    (aten.bernoulli_.Tensor, "p", lambda p: (ones(SHAPE) * 7, p)),
    (aten.binary_cross_entropy.default, "self", lambda p: (p, torch.ones_like(p))),
    (aten.binary_cross_entropy.default, "target", lambda p: (torch.ones_like(p), p)),
    (aten.poisson.default, "self", lambda p: (p,)),
    (aten.normal.Tensor_Tensor, "std", lambda p: (-torch.ones_like(p), p)),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case[0]))
def test_the_values_that_torch_refuses_are_found(case):
    operator, field, arguments = case
    chance = random.Random(0)
    rare = [-0.5, 1.5, nan, -inf] if operator is aten.poisson.default else [-0.5, 1.5, nan, inf]

    @lru_cache
    def is_refused(value):
        return raises(operator, *arguments(torch.full(SHAPE, value)))

    for _ in range(20):
        dtype = chance.choice([torch.float32, torch.float64, torch.bfloat16])
        values = mostly(chance, SHAPE, [0.25, 1.0], rare, dtype)
        assert_blames(attempt(operator, *arguments(values)), field, values, is_refused)


def test_a_row_of_zeros():
    assert message_of(aten.multinomial.default, tensor([[0.0, 1], [0, 0]]), 1) == (
        "self[1] is all zeros, so there is nothing to draw (1 of 2 rows is all zeros)"
    )


def test_a_value_just_above_one_is_not_rounded_to_one():
    message = message_of(aten.bernoulli.default, tensor(1.0).nextafter(tensor(2.0)))
    assert message == "self is 1.0000001, but a probability must be between 0 and 1"


def test_plain_numbers():
    assert message_of(aten.bernoulli_.float, ones(2), 1.5).startswith("p is 1.5, but")
    assert message_of(aten.normal_.default, ones(2), 0.0, -1.0).startswith("std is -1.0, but")


def test_an_assertion_is_blamed_only_if_nothing_explains_it():
    assertion = call_of(aten._assert_async.msg, tensor(False), "no good")
    draw = call_of(aten.multinomial.default, tensor([0.5, nan]), 1)
    (finding,) = findings_for(DEVICE_ASSERT, draw, assertion)
    assert finding.message.startswith("self[1] is NaN") and finding.to_json()["value"] is None
    assert message_of(aten._assert_async.msg, tensor(False), "no good") == (
        "self is False, but it is asserted to be true: no good"
    )
    assert attempt(aten._assert_async.default, tensor(True)) is None
    assert attempt(aten._assert_async.default, tensor([0, 0])) == []


def test_an_unrelated_failure_is_not_blamed_on_a_probability():
    assert findings_for(SEGFAULT, call_of(aten.bernoulli.default, tensor([2.0]))) == []
    assert attempt(aten.multinomial.default, tensor([nan]), 5) == []
    assert attempt(aten.binary_cross_entropy.default, tensor([2.0]), tensor([1])) == []
