"""An index is blamed exactly when torch refuses it, and only for a failure that it can cause."""

import random
from functools import lru_cache

import pytest
import torch
from torch import ones, tensor

from gdb_torch.analysis import arrays
from gdb_torch.failures.calls import AUTOGRAD, Call
from tests.support.operator_calls import (
    DEVICE_ASSERT,
    HEAP_DAMAGE,
    ILLEGAL_ADDRESS,
    SEGFAULT,
    assert_blames,
    aten,
    attempt,
    call_of,
    findings_for,
    message_of,
    mostly,
    raises,
    read,
)

# Each has an operator, its argument with the indices, their shape, and the arguments around them.
# Indices from 0 to 3 suit them all.
CASES = [
    (aten.embedding.default, "indices", (2, 3), lambda i: (ones(4, 2), i)),
    (aten.embedding_renorm_.default, "indices", (2, 3), lambda i: (ones(4, 2), i, 1.0, 2.0)),
    (aten.embedding_bag.default, "indices", (5,), lambda i: (ones(4, 2), i, tensor([0, 2]))),
    (aten.embedding_bag.default, "indices", (5,), lambda i: (ones(4, 2).double(), i, tensor([0]))),
    (aten.gather.default, "index", (2, 3), lambda i: (ones(2, 4), -1, i)),
    (aten.scatter_.value, "index", (2, 3), lambda i: (ones(4, 3), 0, i, 1)),
    (aten.scatter_add.default, "index", (2, 3), lambda i: (ones(2, 4), 1, i, ones(2, 3))),
    (aten.scatter_reduce.two, "index", (3,), lambda i: (ones(4), 0, i, ones(3), "amax")),
    (aten.index_select.default, "index", (5,), lambda i: (ones(2, 4), 1, i)),
    (aten.index_select.default, "index", (5,), lambda i: (ones(4, 2).to_sparse(), 0, i)),
    (aten.index_add_.default, "index", (3,), lambda i: (ones(4, 2), 0, i, ones(3, 2))),
    (aten.index_copy.default, "index", (3,), lambda i: (ones(2, 4), 1, i, ones(2, 3))),
    (aten.index_fill.int_Scalar, "index", (3,), lambda i: (ones(2, 4), 1, i, 0)),
    (aten.index_reduce.default, "index", (3,), lambda i: (ones(4), 0, i, ones(3), "prod")),
    (aten.index_select_backward.default, "index", (3,), lambda i: (ones(3), [4], 0, i)),
    (aten.take.default, "index", (2, 1, 3), lambda i: (ones(2, 2), i)),
    (aten.take_along_dim.default, "indices", (5,), lambda i: (ones(2, 2), i)),
    (aten.put_.default, "index", (2, 3), lambda i: (ones(2, 2), i, ones(6))),
    (aten.index.Tensor, "indices[1]", (2, 3), lambda i: (ones(9, 4), [None, i])),
    (aten.index.Tensor, "indices[1]", (6,), lambda i: (ones(2, 3, 4), [ones(2, 3).bool(), i])),
    (aten.index_put_.default, "indices[0]", (), lambda i: (ones(4, 9), [i], ones(()), True)),
    (aten.one_hot.default, "self", (2, 3), lambda i: (i, 4)),
    (aten.one_hot.default, "self", (2, 3), lambda i: (i,)),
    (aten.bincount.default, "self", (5,), lambda i: (i,)),
    (aten.max_unpool2d.default, "indices", (2, 1, 2), lambda i: (ones(2, 1, 2), i, [2, 2])),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case[0]))
def test_the_indices_that_torch_refuses_are_found(case):
    operator, field, shape, arguments = case
    chance = random.Random(0)

    @lru_cache
    def is_refused(value):
        return raises(operator, *arguments(torch.full(shape, value)))

    for _ in range(16):
        indices = mostly(chance, shape, range(4), [-5, -4, -1, 4, 5])
        assert_blames(attempt(operator, *arguments(indices)), field, indices, is_refused)


def bad_embedding():
    tokens = torch.zeros(8, 64, dtype=torch.int32)
    tokens[3, 17] = 1000
    return call_of(aten.embedding.default, ones(1000, 2), tokens)


@pytest.mark.parametrize(
    "failure",
    [
        ("exception", "c10::IndexError", "index out of range in self"),
        ("exception", "c10::AcceleratorError", "CUDA error: device-side assert triggered"),
        *(DEVICE_ASSERT, ILLEGAL_ADDRESS, SEGFAULT, HEAP_DAMAGE),
    ],
)
def test_the_answer_is_the_same_however_it_fails(failure):
    inner = call_of(aten.index_select.default, ones(1000, 2), 0, tensor([1000]))
    (finding,) = findings_for(failure, Call("MyFunction", AUTOGRAD), bad_embedding(), inner)
    assert (finding.rule, finding.operator) == ("index-out-of-range", "aten::embedding")
    assert finding.message == (
        "indices[3, 17] is 1000, but weight has 1000 rows (1 of 512 indices is out of range)"
    )


@pytest.mark.parametrize(
    "failure",
    [
        ("stop", "nothing has failed", ""),
        ("hang", "", "no progress"),
        ("signal", "SIGILL", "Illegal instruction"),
        ("abort", "SIGABRT", "the program aborted"),
        ("launch", "a kernel launch failed", "invalid configuration argument"),
        ("exception", "c10::OutOfMemoryError", "CUDA out of memory. Tried to allocate 2.00 GiB"),
        ("exception", "c10::Error", "Expected all tensors to be on the same device"),
    ],
)
def test_an_unrelated_failure_is_not_blamed_on_an_index(failure):
    assert findings_for(failure, bad_embedding()) == []


def test_another_mistake_in_the_call_is_not_blamed_on_an_index():
    assert attempt(aten.embedding.default, ones(3, 2), tensor([7.0])) == []
    assert attempt(aten.embedding.default, ones(3, 2), tensor([7]).short()) == []
    assert attempt(aten.gather.default, ones(3), 1, tensor([7])) == []
    assert attempt(aten.gather.default, ones(3, 2), 0, tensor([7])) == []
    assert attempt(aten.index.Tensor, ones(3), [tensor([7]), tensor([7])]) == []
    assert attempt(aten.bincount.default, tensor([[-1]])) == []


def test_an_operator_of_the_same_name_in_another_library_is_not_checked():
    call = bad_embedding()
    call.name = "mine::embedding"
    assert findings_for(SEGFAULT, call) == []


def test_an_unreadable_call_gives_way_to_the_one_inside_it():
    outer = bad_embedding()
    outer.arguments[1].tensor, outer.arguments[1].is_known = None, False
    inner = call_of(aten.index_select.out, ones(3, 2), 0, tensor([1, 3]), out=ones(2, 2))
    (finding,) = findings_for(DEVICE_ASSERT, outer, inner)
    assert (finding.operator, finding.index) == ("aten::index_select", [1])


def test_a_negative_index_is_explained_and_the_users_name_is_used():
    call = call_of(aten.gather.default, ones(2, 4), 1, tensor([[0], [-1]]))
    call.arguments[0].variable = "logits"
    assert findings_for(DEVICE_ASSERT, call)[0].message == (
        "index[1, 0] is -1, but logits has size 4 in dimension 1, and here a negative index does "
        "not count from the end (1 of 2 indices is out of range)"
    )


def test_single_numbers_and_empty_tensors():
    assert message_of(aten.select.int, ones(3), 0, -4) == "index is -4, but self has 3 elements"
    assert message_of(aten.take.default, ones(0), tensor(0)) == (
        "index is 0, but self has 0 elements"
    )
    assert "weight has 0 rows" in message_of(aten.embedding.default, ones(0, 2), tensor([0]))


def test_backward_operators_that_check_nothing():
    pool = (ones(1, 1, 2), ones(1, 2, 4), [2, 2], [2, 2], [0, 0], [1, 1], False)
    call = call_of(aten.max_pool2d_with_indices_backward.default, *pool, tensor([[[-1, 8]]]))
    assert [each.index for each in findings_for(SEGFAULT, call)] == [[0, 0, 1]]
    call = call_of(aten.max_pool2d_with_indices_backward.default, *pool, tensor([[[0]]]))
    assert [each.rule for each in findings_for(SEGFAULT, call)] == ["too-few-indices"]
    call = call_of(aten.embedding_dense_backward.default, ones(2, 2), tensor([-1, 3]), 3, -1, False)
    assert [each.index for each in findings_for(ILLEGAL_ADDRESS, call)] == [[1]]


def test_reads_are_bounded_and_the_first_is_first_by_rows(monkeypatch):
    monkeypatch.setattr(arrays, "_TILE", 64)
    indices = torch.zeros(40, 30, dtype=torch.int64).t()
    indices[20, 1] = indices[2, 39] = 9
    sizes = []

    def counting(space, address, size):
        sizes.append(size)
        return read(space, address, size)

    call = call_of(aten.take.default, ones(3), indices)
    (finding,) = findings_for(DEVICE_ASSERT, call, reader=counting)
    assert (finding.index, finding.count) == ([2, 39], 2) and max(sizes) <= 64 * 8


def test_an_expanded_index_is_read_once():
    indices = tensor([[0], [7]]).expand(2, 10**12)
    (finding,) = findings_for(SEGFAULT, call_of(aten.gather.default, ones(3, 1), 0, indices))
    assert (finding.index, finding.count) == ([1, 0], 10**12)
