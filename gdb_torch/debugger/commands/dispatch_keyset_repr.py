from __future__ import annotations

import gdb

from ..data import tensors
from ..gdbapi import values
from ..gdbapi.command import JSON, Call, command
from ..inferior import layouts


@command("torch-dispatch-keyset-repr", "EXP", JSON)
def torch_dispatch_keyset_repr(call: Call) -> None:
    """Print a c10::DispatchKeySet with the names of its keys.

    EXP may also give the set's bits as a number or a register, or a tensor.

    Example: torch-dispatch-keyset-repr ks
    """
    names = layouts.current().key_names(tensors.evaluate(call.operand, _bits))
    call.answer({"keys": names}, f"DispatchKeySet({', '.join(names)})")


def _bits(value: gdb.Value) -> int:
    """The bits of a key set, from a DispatchKeySet, a tensor or an integer."""
    target = values.pointee(value)
    if tensors.is_torchs_tensor_type(target.type):
        return tensors.from_value(target).key_set
    is_key_set = values.template_name(target.type) == "c10::DispatchKeySet"
    bits = values.member(target, "repr_") if is_key_set else target
    if bits is None or values.plain_type(bits.type).code != gdb.TYPE_CODE_INT:
        raise values.WrongType(value, "a DispatchKeySet")
    return values.address(values.present(bits))
