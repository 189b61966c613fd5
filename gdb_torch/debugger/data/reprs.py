"""The text that Python's `repr` gives for a tensor, or for the value of an expression."""

from __future__ import annotations

from ...errors import Unavailable
from ...ipc.protocol import Evaluated
from ...tensors.summary import describe
from ...tensors.tensor import DENSE, Tensor
from ...tensors.text import tensor_repr
from ..gdbapi import output
from ..inferior import memory
from . import python_paths, special


def of_tensor(tensor: Tensor) -> str:
    if tensor.named:
        output.note("this tensor's dimensions have names, which are not shown")
    try:
        if tensor.kind != DENSE:
            return special.text_of(tensor)
        with memory.reader() as read:
            if python_paths.is_number(tensor):
                return repr(tensor.elements().gather(read, [0])[0])
            return tensor_repr(tensor, read)
    except Unavailable as error:
        raise Unavailable(f"{describe(tensor)}: values unavailable: {error}") from None


def of_outcome(outcome: Evaluated) -> str:
    if "tensor" in outcome:
        return of_tensor(Tensor.from_json(outcome["tensor"]))
    return outcome["text"]
