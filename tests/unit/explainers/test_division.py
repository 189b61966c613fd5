"""Integer division is checked in the type and the shape in which torch carries it out."""

import random

import pytest
import torch
from torch import ones, tensor

from tests.support.operator_calls import (
    ARITHMETIC_FAULT,
    DEVICE_ASSERT,
    aten,
    attempt,
    call_of,
    findings_for,
    message_of,
    mostly,
)

LOWEST = -(2**31)
TYPES = [torch.uint8, torch.int8, torch.int32, torch.int64, torch.float32]


def after_fault(dividend, divisor, operator=aten.div.Tensor_mode):
    call = call_of(operator, dividend, divisor, rounding_mode="trunc")
    return findings_for(ARITHMETIC_FAULT, call)


@pytest.mark.parametrize(
    "operator, named",
    [
        (aten.div.Tensor_mode, {"rounding_mode": "floor"}),
        (aten.div.Tensor_mode, {"rounding_mode": None}),
        (aten.floor_divide.default, {}),
        (aten.remainder.Tensor, {}),
        (aten.fmod.Tensor, {}),
    ],
)
def test_the_divisors_that_torch_refuses_are_found(operator, named):
    chance = random.Random(0)
    for _ in range(40):
        dividend = ones(chance.choice([(), (3,), (2, 1)]), dtype=chance.choice(TYPES))
        shape = chance.choice([(), (3,), (2, 3)])
        divisor = mostly(chance, shape, [1, 7], [0, 256]).to(chance.choice(TYPES))
        findings = attempt(operator, dividend, divisor, **named)
        if findings is not None:
            zeros = (divisor.to(torch.result_type(dividend, divisor)) == 0).nonzero()
            (finding,) = findings
            assert (finding.index, finding.count) == (zeros[0].tolist(), len(zeros))


def test_a_divisor_that_becomes_zero_in_the_common_type():
    assert message_of(aten.remainder.Scalar, ones(2, dtype=torch.uint8), 256) == (
        "other is 256 (0 as uint8), and an integer cannot be divided by zero"
    )
    assert "other[1] is 0" in message_of(aten.remainder.Scalar_Tensor, 5, tensor([1, 0]))


def test_an_overflow_gives_the_index_in_each_operand():
    (finding,) = after_fault(tensor([[1], [LOWEST]]).int(), tensor([1, 2, -1]).int())
    assert (finding.rule, finding.field) == ("integer-division-overflow", "self")
    assert (finding.index, finding.value) == ([1, 0], LOWEST)
    assert finding.message == (
        "self[1, 0] is -2147483648 and other[2] is -1, and -2147483648 / -1 overflows int32 "
        "(1 of 6 quotients is too large)"
    )


def test_an_overflow_depends_on_the_common_type():
    lowest = tensor([LOWEST]).int()
    assert after_fault(lowest, tensor(-1)) and after_fault(lowest[0], tensor(-1))
    assert after_fault(lowest, -1, aten.div_.Scalar_mode)
    assert "4294967295 (-1 as int32)" in after_fault(lowest, tensor(2**32 - 1))[0].message
    assert not after_fault(lowest, tensor([-1]))
    assert not after_fault(lowest, tensor(-1.0))
    assert not after_fault(tensor([-128], dtype=torch.int8), tensor(-1))


def test_a_divisor_that_holds_results_is_not_blamed():
    divisor = tensor([2, 0])
    assert attempt(aten.remainder.Tensor_out, tensor([4, 4]), divisor, out=divisor) == []


def test_an_unrelated_failure_is_not_blamed_on_a_divisor():
    assert attempt(aten.floor_divide.default, ones(3).long(), tensor([0, 0])) == []
    call = call_of(aten.floor_divide.default, tensor([1]), tensor([0]))
    assert findings_for(DEVICE_ASSERT, call) == []


def test_a_zero_among_other_arguments_is_only_a_guess():
    call = call_of(aten.native_channel_shuffle.default, ones(1, 2, 2), 0)
    (finding,) = findings_for(ARITHMETIC_FAULT, call)
    assert (finding.severity, finding.field) == ("warning", "groups")
    call = call_of(aten.conv1d.default, ones(1, 1, 4), ones(1, 1, 2), None, [2**32])
    assert "stride is [4294967296], which is 0" in findings_for(ARITHMETIC_FAULT, call)[0].message
