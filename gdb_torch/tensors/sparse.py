"""The dense tensors that a sparse tensor is made of, read from memory.

torch's wheels have no debug info for these classes. Their members follow those of the base class,
TensorImpl, whose last member is the key set. Each one is checked against the tensor itself.
"""

from __future__ import annotations

import struct

from ..errors import Unavailable
from . import decode
from .layout import Layout
from .objects import Objects
from .tensor import DENSE, Tensor

_COO = "at::SparseTensorImpl"
_COMPRESSED = "at::SparseCsrTensorImpl"
_COO_MEMBERS = struct.Struct("<qqQQB")  # sparse_dim_, dense_dim_, indices_, values_, coalesced_
_COMPRESSED_MEMBERS = struct.Struct("<QQQb")  # crow_indices_, col_indices_, values_, layout_
_BY_ROWS = ("crow_indices", "col_indices", "values")
_BY_COLUMNS = ("ccol_indices", "row_indices", "values")
# The names of the parts, by the number of the c10::Layout: CSR, CSC, BSR and BSC.
_COMPRESSED_NAMES = {2: _BY_ROWS, 4: _BY_COLUMNS, 5: _BY_ROWS, 6: _BY_COLUMNS}


def parts(objects: Objects, layout: Layout, tensor: Tensor) -> dict[str, Tensor]:
    """The indices and values of a sparse tensor, by their names in Python. Others have none.

    The parts need not agree with each other, because that may be the very fault to explain.
    Raises Unavailable if the bytes are not those of a sparse tensor.
    """
    class_name = decode.impl_class(objects, tensor.address) if tensor.kind == "sparse" else None
    if class_name == _COO:
        _, _, indices, values, _ = _coo_members(objects, layout, tensor)
        addresses = {"indices": indices, "values": values}
    elif class_name == _COMPRESSED:
        *pointers, number = _members(objects, layout, tensor, _COMPRESSED_MEMBERS)
        if number not in _COMPRESSED_NAMES:
            raise Unavailable(f"the sparse tensor at {tensor.address:#x} has the layout {number}")
        addresses = dict(zip(_COMPRESSED_NAMES[number], pointers))
    else:
        return {}
    found = {name: decode.decode(objects, layout, address) for name, address in addresses.items()}
    for name, part in found.items():
        has_its_type = part.dtype == tensor.dtype if name == "values" else part.dtype.kind == "int"
        if part.kind != DENSE or not has_its_type:
            raise Unavailable(f"the {name} of the tensor at {tensor.address:#x} fail their checks")
    return found


def is_coalesced(objects: Objects, layout: Layout, tensor: Tensor) -> bool | None:
    """Whether a COO tensor claims to have sorted, distinct indices. It is None for any other."""
    if tensor.kind != "sparse" or decode.impl_class(objects, tensor.address) != _COO:
        return None
    return bool(_coo_members(objects, layout, tensor)[-1])


def _coo_members(objects: Objects, layout: Layout, tensor: Tensor) -> tuple[int, ...]:
    members = _members(objects, layout, tensor, _COO_MEMBERS)
    sparse_dim, dense_dim, _, _, coalesced = members
    fits_shape = min(sparse_dim, dense_dim) >= 0 and sparse_dim + dense_dim == len(tensor.sizes())
    if not fits_shape or coalesced > 1:
        raise Unavailable(f"the sparse tensor at {tensor.address:#x} fails its checks")
    return members


def _members(
    objects: Objects, layout: Layout, tensor: Tensor, form: struct.Struct
) -> tuple[int, ...]:
    after_base = tensor.address + layout.offsets.key_set + 8
    return form.unpack(objects.read(after_base, form.size))
