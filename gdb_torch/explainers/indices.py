"""An index that lies outside the tensor that it indexes."""

from __future__ import annotations

import math
from typing import Iterator

from ..analysis import contracts, offenders, symptoms
from ..analysis.contracts import Check, integer, optional_integer, quantity, required, shape_of
from ..errors import Unavailable
from ..failures.calls import Argument, Call
from ..failures.evidence import Evidence
from ..failures.findings import Finding
from ..tensors.array import Reader
from . import labels, lengths, offsets, sparse

_COMPLAINTS = (
    r"(?<!Dimension )out of (range|bounds|DATA bounds)|not in the valid range|(idx|index) >= 0 &&"
    r"|indexing axis dim should be positive|(from|into) an empty tensor|invalid max index"
    r"|Class values must be|only supports 1-d non-negative|i < index_size"
)
# In these a negative index counts from the end. In the rest of their kind it is an error.
_COUNT_FROM_THE_END = ("index_fill", "select", "select_scatter", "select_backward")
_MASK_TYPES = ("bool", "uint8")


def explain(evidence: Evidence, read: Reader) -> Iterator[Finding]:
    if symptoms.could_be_out_of_bounds(evidence, _COMPLAINTS):
        others = [labels.explain, lengths.explain, offsets.explain, sparse.explain]
        yield from contracts.outermost(evidence, read, contracts.by_family(_CHECKS), unless=others)


def _check_range(
    read: Reader,
    argument: Argument,
    size: int | None,
    limit: str,
    *,
    wraps: bool = False,
    skipped: int | None = None,
) -> Iterator[Finding]:
    """`limit` says what has that size. `skipped` is a value that the operator passes over."""
    low = -size if wraps and size else 0

    def is_bad(values: offenders.Values) -> offenders.Values:
        bad = values < low
        if size is not None:
            bad = bad | (values >= size)
        return bad if skipped is None else bad & (values != skipped)

    found = offenders.search(read, is_bad, contracts.integers(argument))
    if found is None:
        return
    if size is not None and -size <= int(found.values[0]) < 0:
        limit += ", and here a negative index does not count from the end"
    reason = limit + contracts.tally(found, "indices", "out of range")
    yield contracts.blame("index-out-of-range", argument, found, reason)


def _dimension(indexed: Argument, dim: int) -> tuple[int, str]:
    """The size of one dimension, and a clause that gives it."""
    shape = shape_of(indexed) or (1,)
    if not -len(shape) <= dim < len(shape):
        raise Unavailable(f"{indexed.name} has no dimension {dim}")
    if len(shape) == 1 and indexed.tensor:
        return _all_elements(indexed)
    return shape[dim], f"{indexed.label} has size {shape[dim]} in dimension {dim % len(shape)}"


def _all_elements(indexed: Argument) -> tuple[int, str]:
    """The number of elements, and a clause that gives it."""
    size = math.prod(shape_of(indexed))
    return size, f"{indexed.label} has {quantity(size, 'element')}"


def _table_rows(call: Call, read: Reader) -> Iterator[Finding]:
    table = required(call, "weight", "self")
    rows, _ = _dimension(table, 0)
    limit = f"{table.label} has {quantity(rows, 'row')}"
    wraps = contracts.family(call).endswith("embedding_renorm")
    return _check_range(read, required(call, "indices", "input"), rows, limit, wraps=wraps)


def _gradient_rows(call: Call, read: Reader) -> Iterator[Finding]:
    rows, padding = integer(call, "num_weights"), optional_integer(call, "padding_idx")
    limit = f"num_weights is {rows}"
    return _check_range(read, required(call, "indices"), rows, limit, skipped=padding)


def _along_dimension(call: Call, read: Reader) -> Iterator[Finding]:
    indexed = required(call, "self", "self_sizes", "sizes", "input_sizes")
    size, limit = _dimension(indexed, integer(call, "dim"))
    is_sparse = indexed.tensor is not None and indexed.tensor.kind == "sparse"
    wraps = is_sparse or contracts.family(call) in _COUNT_FROM_THE_END
    return _check_range(read, required(call, "index", "indices"), size, limit, wraps=wraps)


def _take_along_dim(call: Call, read: Reader) -> Iterator[Finding]:
    if optional_integer(call, "dim") is not None:
        return _along_dimension(call, read)
    return _check_range(read, required(call, "indices"), *_all_elements(required(call, "self")))


def _flat(call: Call, read: Reader) -> Iterator[Finding]:
    size, limit = _all_elements(required(call, "self"))
    return _check_range(read, required(call, "index"), size, limit, wraps=True)


def _subscripts(call: Call, read: Reader) -> Iterator[Finding]:
    """Check `x[i, :, j]`. An absent index takes one dimension, and a mask as many as it has."""
    indexed = required(call, "self")
    dim = 0
    for item in call.items("indices"):
        if not item.is_known:  # It may be a mask, so the later ones' dimensions are unknown.
            return
        if item.tensor and item.tensor.dtype.name in _MASK_TYPES:
            dim += len(item.tensor.sizes())
            continue
        if item.tensor:
            yield from _check_range(read, item, *_dimension(indexed, dim), wraps=True)
        dim += 1


def _one_hot(call: Call, read: Reader) -> Iterator[Finding]:
    classes = integer(call, "num_classes")
    if classes == -1:
        return _check_range(read, required(call, "self"), None, "a class cannot be negative")
    return _check_range(read, required(call, "self"), classes, f"num_classes is {classes}")


def _bincount(call: Call, read: Reader) -> Iterator[Finding]:
    counted = required(call, "self")
    if len(shape_of(counted)) == 1:  # torch has the same message for any other shape.
        yield from _check_range(read, counted, None, "a bin's number cannot be negative")


def _unpool(call: Call, read: Reader) -> Iterator[Finding]:
    plane = shape_of(required(call, "output_size"))
    limit = f"output_size is {list(plane)}, which has {quantity(math.prod(plane), 'element')}"
    return _check_range(read, required(call, "indices"), math.prod(plane), limit)


def _pool_backward(call: Call, read: Reader) -> Iterator[Finding]:
    pooled, indices = required(call, "self"), required(call, "indices")
    gradient = required(call, "grad_output")
    if math.prod(shape_of(indices)) < math.prod(shape_of(gradient)):
        message = (
            f"{indices.label} has the shape {list(shape_of(indices))}, but needs an index for each "
            f"element of {gradient.label}, whose shape is {list(shape_of(gradient))}"
        )
        yield Finding("too-few-indices", "error", indices.name, message)
        return
    dims = 3 if "3d" in call.name else 2
    size = math.prod(shape_of(pooled)[-dims:])
    limit = f"each channel of {pooled.label} has {quantity(size, 'element')}"
    empty_window = -1 if "with_indices" in call.name else None
    yield from _check_range(read, indices, size, limit, skipped=empty_window)


def _sorter(call: Call, read: Reader) -> Iterator[Finding]:
    size, limit = _dimension(required(call, "sorted_sequence"), -1)
    return _check_range(read, required(call, "sorter"), size, limit)


def _rows_to_compress(call: Call, read: Reader) -> Iterator[Finding]:
    size = integer(call, "size")
    return _check_range(read, required(call, "self"), size, f"size is {size}")


_CHECKS: dict[str, Check] = {
    "embedding": _table_rows,
    "embedding_bag": _table_rows,
    "embedding_bag_forward_only": _table_rows,
    "embedding_bag_per_sample_weights_backward": _table_rows,
    "embedding_renorm": _table_rows,
    "no_grad_embedding_renorm": _table_rows,
    "embedding_backward": _gradient_rows,
    "embedding_dense_backward": _gradient_rows,
    "embedding_sparse_backward": _gradient_rows,
    "embedding_bag_backward": _gradient_rows,
    "embedding_bag_dense_backward": _gradient_rows,
    "embedding_bag_sparse_backward": _gradient_rows,
    "gather": _along_dimension,
    "gather_backward": _along_dimension,
    "gather_sparse_backward": _along_dimension,
    "scatter": _along_dimension,
    "scatter_add": _along_dimension,
    "scatter_reduce": _along_dimension,
    "index_select": _along_dimension,
    "index_select_backward": _along_dimension,
    "index_add": _along_dimension,
    "index_copy": _along_dimension,
    "index_fill": _along_dimension,
    "index_reduce": _along_dimension,
    "select": _along_dimension,
    "select_backward": _along_dimension,
    "select_scatter": _along_dimension,
    "value_selecting_reduction_backward": _along_dimension,
    "take_along_dim": _take_along_dim,
    "take": _flat,
    "put": _flat,
    "index": _subscripts,
    "index_put": _subscripts,
    "index_put_impl": _subscripts,
    "unsafe_index": _subscripts,
    "unsafe_index_put": _subscripts,
    "one_hot": _one_hot,
    "bincount": _bincount,
    "max_unpool2d": _unpool,
    "max_unpool3d": _unpool,
    "max_pool2d_with_indices_backward": _pool_backward,
    "max_pool3d_with_indices_backward": _pool_backward,
    "adaptive_max_pool2d_backward": _pool_backward,
    "adaptive_max_pool3d_backward": _pool_backward,
    "fractional_max_pool2d_backward": _pool_backward,
    "fractional_max_pool3d_backward": _pool_backward,
    "searchsorted": _sorter,
    "convert_indices_from_coo_to_csr": _rows_to_compress,
}
