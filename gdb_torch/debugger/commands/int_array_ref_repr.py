from __future__ import annotations

import gdb

from ...errors import Error, Unavailable
from ...tensors.array import HOST, Array, dense
from ..data import numbers, sequences, tensors
from ..gdbapi import values
from ..gdbapi.command import JSON, Call, command
from ..inferior import memory

_LONGEST = 1 << 16


@command("torch-int-array-ref-repr", "EXP", JSON)
def torch_int_array_ref_repr(call: Call) -> None:
    """Print a c10::IntArrayRef as a list.

    Example: torch-int-array-ref-repr sizes
    """
    array = tensors.evaluate(call.operand, _array)
    listed = array.gather(memory.read, range(array.numel))
    call.answer({"values": listed}, str(listed))


def _array(value: gdb.Value) -> Array:
    items = sequences.items_of(values.pointee(value))
    if items is None:
        raise values.WrongType(value, "an IntArrayRef")
    dtype = numbers.scalar(items.element)
    if dtype is None or values.plain_type(items.element).code != gdb.TYPE_CODE_INT:
        raise Error(f"that is an ArrayRef of {values.plain_type(items.element)}, not of integers")
    if items.length > _LONGEST:
        raise Unavailable(f"its length is {items.length:,}: it is uninitialised or corrupt")
    return dense(sequences.start_of(items), HOST, dtype, [items.length])
