"""A sparse tensor is taken apart, and is blamed exactly when it fails torch's own validation."""

import random
from dataclasses import replace

import pytest
import torch
from torch import ones, tensor

from gdb_torch.analysis import arrays
from gdb_torch.errors import Unavailable
from gdb_torch.tensors import sparse
from tests.support.operator_calls import (
    HEAP_DAMAGE,
    LAYOUT,
    OBJECTS,
    SEGFAULT,
    aten,
    attempt,
    call_of,
    decoded,
    findings_for,
    message_of,
    read,
)

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

PARTS = {
    "coo": ["indices", "values"],
    "csr": ["crow_indices", "col_indices", "values"],
    "csc": ["ccol_indices", "row_indices", "values"],
    "bsr": ["crow_indices", "col_indices", "values"],
    "bsc": ["ccol_indices", "row_indices", "values"],
}


def sample(chance, name):
    """A valid tensor in that layout, which may have a batch and a dense dimension."""
    dense = tensor([[float(chance.random() < 0.3) for _ in range(6)] for _ in range(4)])
    dense[0, 0] = dense[3, 5] = 1
    if chance.random() < 0.3:
        dense = torch.stack([dense, dense])
    dense_dim = chance.choice([0, 0, 1])
    if dense_dim:
        dense = torch.stack([dense, dense], -1)
    blocks = (2, 1) if name.startswith("b") else None
    layout = getattr(torch, f"sparse_{name}")
    return dense.to_sparse(layout=layout, blocksize=blocks, dense_dim=dense_dim)


@pytest.mark.parametrize("name", PARTS)
def test_the_parts_are_those_that_torch_gives(name):
    whole = sample(random.Random(0), name)
    parts = sparse.parts(OBJECTS, LAYOUT, decoded(whole))
    assert list(parts) == PARTS[name]
    for part, stored in parts.items():
        assert arrays.load(stored.elements(), read).tolist() == getattr(whole, part)().tolist()


def test_a_dense_tensor_has_no_parts_and_a_wrong_layout_is_noticed():
    dense = ones(3)
    assert sparse.parts(OBJECTS, LAYOUT, decoded(dense)) == {}
    shifted = replace(LAYOUT, offsets=replace(LAYOUT.offsets, key_set=LAYOUT.offsets.key_set - 8))
    for name in ("coo", "csr"):
        whole = sample(random.Random(0), name)
        with pytest.raises(Unavailable):
            sparse.parts(OBJECTS, shifted, decoded(whole))


@pytest.mark.parametrize("name", PARTS)
def test_the_tensors_that_torch_refuses_are_found(name):
    chance = random.Random(0)
    validate = getattr(aten, f"_validate_sparse_{name}_tensor_args").default
    for _ in range(40):
        whole = sample(chance, name)
        parts = {part: getattr(whole, part)() for part in PARTS[name]}
        field = chance.choice(PARTS[name][:-1])
        place = [chance.randrange(size) for size in parts[field].shape]
        parts[field][tuple(place)] += chance.choice([0, 1, -1, 100, -100])
        named = {"is_coalesced": True} if name == "coo" else {}
        at_construction = attempt(validate, *parts.values(), list(whole.shape), **named)
        in_use = findings_for(SEGFAULT, call_of(aten.to_dense.default, whole))
        if at_construction is None:
            assert in_use == []
            continue
        (built,), (used,) = at_construction, in_use
        assert (built.index, built.value) == (used.index, used.value)
        assert used.field == f"self.{built.field}" and built.severity == "error"
        assert parts[built.field][tuple(built.index)] == built.value
        assert (used.severity == "warning") == ("sorted and distinct" in used.message)
        if abs(parts[field][tuple(place)]) > 50:
            assert (built.field, built.index) == (field, place)


def test_an_argument_is_named_as_the_user_names_it_and_is_reported_once():
    matrix = torch.sparse_coo_tensor([[0, 1], [1, 5]], [1.0, 2], (3, 4), check_invariants=False)
    call = call_of(aten.mm.default, matrix, ones(4, 2))
    call.arguments[0].variable = "adjacency"
    inner = call_of(aten.index_select.default, ones(4, 2), 0, tensor([1, 5]))
    (finding,) = findings_for(HEAP_DAMAGE, call, inner)
    assert finding.message == (
        "adjacency.indices[1, 1] is 5, but adjacency has size 4 in dimension 1 "
        "(1 of 4 indices is out of range)"
    )
    assert attempt(aten.mm.default, matrix, ones(4, 2))
    assert attempt(aten.mm.default, matrix, ones(9, 2)) == []


def test_parts_of_the_wrong_size():
    validate = aten._validate_sparse_csr_tensor_args.default
    assert message_of(validate, tensor([0, 1]), tensor([0]), ones(1), [2, 3]) == (
        "crow_indices has 2 offsets, but the tensor has 2 rows, so it needs 3"
    )
    assert message_of(validate, tensor([0, 1]), tensor([0]), ones(2), [1, 3]) == (
        "col_indices locates 1 element, but values has 2"
    )


def test_a_negative_index_when_the_size_is_inferred():
    assert message_of(aten.sparse_coo_tensor.indices, tensor([[-2]]), ones(1)) == (
        "indices[0, 0] is -2, but a sparse index cannot be negative"
    )
