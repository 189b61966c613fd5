"""Python's `repr` of a tensor that the C++ helper has taken apart into dense tensors."""

from __future__ import annotations

import textwrap
from typing import Any, Callable

from . import text
from .array import Reader
from .tensor import Tensor


def composite_repr(
    tensor: Tensor, parts: dict[str, Any], decode: Callable[[int], Tensor], read: Reader
) -> str:
    """The text of a sparse, quantized, nested or mkldnn tensor.

    `parts` is the answer of the helper's `gdb_torch_impl_parts`, and `decode` turns the addresses
    in it into tensors.
    """
    form = parts["form"]
    addresses = {name: value for name, value in parts.items() if name not in ("form", "nnz")}
    if form == "nested":
        members = (text.tensor_repr(decode(address), read) for address in addresses.values())
        lines = ",\n".join(textwrap.indent(member, "  ", lambda _: True) for member in members)
        return text.finish(tensor, "nested_tensor(", f"[\n{lines}\n]", [])

    opening = text.opening_of(tensor, "tensor")
    dtype = []
    if tensor.dtype.name not in text.IMPLIED_DTYPES:
        dtype.append(f"dtype=torch.{tensor.dtype.name}")
    size, layout = f"size={tensor.shape}", f"layout=torch.{form}"
    if form.startswith("sparse"):
        blocks = []
        for name, address in addresses.items():
            array, label = decode(address).elements(), f"{name}=tensor("
            empty = "" if array.numel else f", size={array.shape}"
            blocks.append(f"{label}{text.body(array, read, len(opening + label))}{empty})")
        notes = [size, f"nnz={parts['nnz']}", *dtype, layout]
        joined = (",\n" + " " * len(opening)).join(blocks)
        return text.finish(tensor, opening, joined, notes, wrap=form == "sparse_coo")

    values = text.body(decode(parts["values"]).elements(), read, len(opening))
    if form != "quantized":
        return text.finish(tensor, opening, values, [*dtype, layout])
    notes = [size, *dtype, f"quantization_scheme=torch.{parts['scheme']}"]
    if "axis" in parts:
        scales = text.tensor_repr(decode(parts["scales"]), read)
        zeros = text.tensor_repr(decode(parts["zero_points"]), read)
        notes += [f"scale={scales}", f"zero_point={zeros}", f"axis={parts['axis']}"]
    else:
        notes += [f"scale={float(parts['scale'])}", f"zero_point={parts['zero_point']}"]
    return text.finish(tensor, opening, values, notes)
