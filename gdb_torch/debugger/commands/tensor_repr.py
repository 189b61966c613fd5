from __future__ import annotations

from contextlib import suppress

from ...errors import Error, Unavailable
from ...tensors.summary import describe
from ...tensors.tensor import DENSE, NoTensor, Tensor
from ...tensors.text import tensor_repr
from .. import memory, output, special, tensors, worker
from ..command import Call, command


@command("torch-tensor-repr", "EXP")
def torch_tensor_repr(call: Call) -> None:
    """Print a tensor as Python's repr does.

    EXP may give a Tensor, TensorBase or optional tensor, a pointer or reference to one, a
    TensorImpl, or the address of either in a register or a number. In torch's own code,
    "this" works at the entry of a tensor's method. A sparse, quantized, nested or subclassed
    tensor needs a call into the process.

    Example: torch-tensor-repr inputs[0]
    """
    try:
        text = _text(tensors.from_expression(call.operand))
    except NoTensor as error:
        text = f"<{error}>"
    else:
        if output.wants_colour(call.from_tty):
            with suppress(Error):
                text = worker.call("highlight", text=text)
    print(f"Python-level repr of {call.operand}:\n{text}")


def _text(tensor: Tensor) -> str:
    if tensor.named:
        output.note("this tensor's dimensions have names, which are not shown")
    try:
        if tensor.kind != DENSE:
            return special.text_of(tensor)
        with memory.reader() as read:
            return tensor_repr(tensor, read)
    except Unavailable as error:
        raise Unavailable(f"{describe(tensor)}: values unavailable: {error}") from None
