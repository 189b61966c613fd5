"""`this` inside torch's own code, which has no debug info: it comes from an argument register."""

from __future__ import annotations

import re

import gdb

from ...errors import Unavailable
from ...system import log
from ...tensors import decode
from ..inferior import frames, layouts, memory, x86_64

_HEADERS = {
    "at::Tensor": "ATen/core/TensorBody.h",
    "at::TensorBase": "ATen/core/TensorBase.h",
    "c10::TensorImpl": "c10/core/TensorImpl.h",
}
_RETURNED_IN_REGISTERS = re.compile(
    r"[&*]$|\b(void|bool|double|u?int\d+_t|size_t|IntArrayRef|ScalarType|Device|TensorOptions)$"
)
_RETURNED_IN_MEMORY = re.compile(r"\b(Tensor|TensorBase|string|Scalar|SymInt|SymBool)$|Tensor\w*>$")


def impl_at(address: int) -> int | None:
    """The TensorImpl at `address`, or behind a Tensor there. None if there is neither."""
    may_be_impl = False
    with log.expected(Unavailable):
        if decode.impl_class(memory.objects, address):
            return address
        may_be_impl = True  # There is an object, but the name of its class cannot be read.
    with log.expected(Unavailable):
        target = memory.objects.pointer(address)
        decode.impl_class(memory.objects, target)
        return target
    return address if may_be_impl else None


def impl_address() -> int:
    """The TensorImpl of `this` in the selected frame, which must be at the entry of a method.

    Raises Unavailable if the registers do not tell, and names those that point to tensors.
    """
    frame = frames.selected()
    function = (frame.name() or "this function").partition("(")[0]
    reason = f"{function} has no debug info"
    try:
        registers = x86_64.argument_registers(frame)
    except Unavailable as error:
        raise Unavailable(f"{reason}, and {error}") from None
    if not x86_64.at_entry(frame):
        raise Unavailable(
            f"{reason}, and past a function's entry its argument registers hold other things: "
            "break on the function, or select a caller that has debug info"
        )
    impls = [impl_at(x86_64.integer_argument(frame, index)) for index in range(len(registers))]
    owner, _, method = function.partition("<")[0].rpartition("::")
    if owner in _HEADERS or owner.endswith("TensorImpl"):
        candidates = {impls[index] for index in _positions_of_this(frame, owner, method)}
        addresses = [address for address in candidates if address]
        if len(addresses) == 1:
            return addresses[0]
        problem = "its registers do not tell which tensor is `this`"
    else:
        problem = "it is not a method of a tensor"
    holding = ", ".join(f"${name}" for name, impl in zip(registers, impls) if impl)
    advice = f"; these registers point to tensors: {holding}" if holding else ""
    raise Unavailable(f"{reason}, and {problem}{advice}")


def _positions_of_this(frame: gdb.Frame, owner: str, method: str) -> list[int]:
    """Which arguments may be `this`. The address of a returned object may come before it."""
    if not x86_64.passes_result_address_first(frame):
        return [0]
    in_memory = _returns_in_memory(owner, method)
    if in_memory is None:
        return [0, 1]
    return [1] if in_memory else [0]


def _returns_in_memory(owner: str, method: str) -> bool | None:
    """Whether a method returns its result in memory, or None if that is not known.

    A symbol does not name its return type, so the declaration is looked up in torch's headers.
    """
    if method.lstrip("~") == owner.rpartition("::")[2]:
        return False
    folder = layouts.torch_folder()
    if folder is None or owner not in _HEADERS:
        return None
    header = ""
    with log.expected(OSError):
        header = (folder / "include" / _HEADERS[owner]).read_text()
    declaration = rf"^ {{0,2}}([\w:][\w:<>, &*]*?) *\b{re.escape(method)}\("
    verdicts: set[bool | None] = set()
    for returned in re.findall(declaration, header, re.MULTILINE):
        if _RETURNED_IN_REGISTERS.search(returned):
            verdicts.add(False)
        elif not returned.endswith("::"):
            verdicts.add(True if _RETURNED_IN_MEMORY.search(returned) else None)
    return verdicts.pop() if len(verdicts) == 1 else None
