"""`this` inside torch's own code, which has no debug info: it comes from an argument register."""

from __future__ import annotations

import re
from contextlib import suppress

from ...errors import Unavailable
from ...tensors import decode
from ..gdbapi import values
from ..inferior import frames, layouts, memory
from ..inferior.x86_64 import INTEGER, at_entry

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
    """The TensorImpl at `address`, or behind a Tensor there."""
    with suppress(Unavailable):
        if decode.impl_class(memory.objects, address):
            return address
    with suppress(Unavailable):
        target = memory.objects.pointer(address)
        decode.impl_class(memory.objects, target)
        return target
    with suppress(Unavailable):  # Where class names cannot be read.
        decode.impl_class(memory.objects, address)
        return address
    return None


def impl_address() -> int:
    frame = frames.selected()
    function = (frame.name() or "this function").partition("(")[0]
    reason = f"{function} has no debug info"
    registers = INTEGER.get(frame.architecture().name())
    if registers is None:
        raise Unavailable(f"{reason}, and this processor's argument registers are not known")
    if not at_entry(frame):
        raise Unavailable(
            f"{reason}, and past a function's entry its argument registers hold other things: "
            "break on the function, or select a caller that has debug info"
        )
    impls = {name: impl_at(values.address(frame.read_register(name))) for name in registers}
    owner, _, method = function.partition("<")[0].rpartition("::")
    candidates = {name: impls[name] for name in registers[: 2 if registers[0] == "rdi" else 1]}
    if owner in _HEADERS or owner.endswith("TensorImpl"):
        # On x86-64 a method that returns an object gets that object's address first, then `this`.
        in_memory = _returns_in_memory(owner, method) if len(candidates) == 2 else False
        found = {*candidates.values()} if in_memory is None else {impls[registers[in_memory]]}
        addresses = [address for address in found if address]
        if len(addresses) == 1:
            return addresses[0]
        problem = "its registers do not tell which tensor is `this`"
    else:
        problem = "it is not a method of a tensor"
    holding = ", ".join(f"${name}" for name, impl in impls.items() if impl)
    advice = f"; these registers point to tensors: {holding}" if holding else ""
    raise Unavailable(f"{reason}, and {problem}{advice}")


def _returns_in_memory(owner: str, method: str) -> bool | None:
    """A symbol does not name its return type, but torch's headers do. None if they cannot tell."""
    if method.lstrip("~") == owner.rpartition("::")[2]:
        return False
    folder = layouts.torch_folder()
    try:
        header = (folder / "include" / _HEADERS[owner]).read_text() if folder else ""
    except (OSError, KeyError):
        return None
    declaration = rf"^ {{0,2}}([\w:][\w:<>, &*]*?) *\b{re.escape(method)}\("
    verdicts: set[bool | None] = set()
    for returned in re.findall(declaration, header, re.MULTILINE):
        if _RETURNED_IN_REGISTERS.search(returned):
            verdicts.add(False)
        elif not returned.endswith("::"):
            verdicts.add(True if _RETURNED_IN_MEMORY.search(returned) else None)
    return verdicts.pop() if len(verdicts) == 1 else None
