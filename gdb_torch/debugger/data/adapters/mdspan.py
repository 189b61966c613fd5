"""`mdspan`, from the standard library, from CUDA's or from Kokkos."""

from __future__ import annotations

import gdb

from ....errors import Unavailable
from ....tensors.array import contiguous_strides
from ....tensors.tensor import Tensor, from_array
from ...gdbapi import values
from . import templates
from .adapter import Adapter, behind_pointer, integers

_DYNAMIC = (2**64 - 1, -1)
# Any other accessor may compute its elements, or find them elsewhere.
_PLAIN_ACCESSORS = ("default", "aligned", "__restrict", "__host", "__device", "__managed")


def _read(value: gdb.Value) -> Tensor:
    """Its type has the fixed sizes. It holds a pointer, the other sizes and then any strides."""
    whole = templates.of_type(value.type)
    terms = list(whole.walk())
    extents = next((term for term in terms if term.name == "extents"), None)
    layout = next((term.name for term in terms if term.name.startswith("layout_")), "")
    if layout not in ("layout_right", "layout_left", "layout_stride"):
        raise Unavailable("only layout_right, layout_left and layout_stride are read")
    accessor = whole.arguments[-1]
    if accessor.name not in (f"{name}_accessor" for name in _PLAIN_ACCESSORS):
        raise Unavailable(f"its elements come from its own accessor, {accessor.name}")
    fixed = [term.number for term in extents.arguments[1:]] if extents else [None]
    found = list(values.leaves(value))
    pointers = [leaf for leaf in found if values.plain_type(leaf.type).code == gdb.TYPE_CODE_PTR]
    held = integers(found)
    wanted = sum(size in _DYNAMIC for size in fixed)
    if layout == "layout_stride":
        wanted += len(fixed)
    if None in fixed or len(pointers) != 1 or len(held) != wanted:
        raise Unavailable("the debug info does not describe this mdspan")
    shape = [held.pop(0) if size in _DYNAMIC else int(size or 0) for size in fixed]
    strides = {
        "layout_right": contiguous_strides(shape),
        "layout_left": contiguous_strides(shape[::-1])[::-1],
        "layout_stride": tuple(held),
    }
    return from_array(behind_pointer(pointers[0], shape, strides[layout]))


def _is_mdspan(kind: gdb.Type) -> bool:
    return values.template_name(kind).rpartition("::")[2] == "mdspan" and values.is_template(kind)


ADAPTERS = [Adapter("mdspan", _is_mdspan, _read)]
