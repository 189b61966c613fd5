from __future__ import annotations

import gdb

from ...errors import Error, Unavailable
from ...tensors import dtypes
from ...tensors.array import HOST, Array
from .. import memory, tensors, values
from ..command import Call, command

_LONGEST = 1 << 16


@command("torch-int-array-ref-repr", "EXP")
def torch_int_array_ref_repr(call: Call) -> None:
    """Print a c10::IntArrayRef as a list.

    Example: torch-int-array-ref-repr sizes
    """
    array = tensors.evaluate(call.operand, _array)
    print(array.gather(memory.read, range(array.numel)))


def _array(value: gdb.Value) -> Array:
    view = values.pointee(value)
    is_view = values.template_name(view.type) in ("c10::ArrayRef", "c10::HeaderOnlyArrayRef")
    data = values.member(view, "Data") if is_view else None
    length = values.member(view, "Length") if is_view else None
    if data is None or length is None:
        raise values.WrongType(value, "an IntArrayRef")
    element = values.plain_type(values.plain_type(data.type).target())
    if element.code != gdb.TYPE_CODE_INT:
        raise Error(f"that is an ArrayRef of {element}, not of integers")
    count = int(values.present(length))
    if count > _LONGEST:
        raise Unavailable(f"its length is {count:,}: it is uninitialised or corrupt")
    dtype = dtypes.named(f"{'' if element.is_signed else 'u'}int{8 * element.sizeof}")
    return Array(values.address(values.present(data)), HOST, dtype, (count,), (1,))
