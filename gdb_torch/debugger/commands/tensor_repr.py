from __future__ import annotations

from ...errors import Error, Unavailable
from ...ipc.protocol import Highlight
from ...system import log
from ...tensors.summary import describe
from ...tensors.tensor import DENSE, Tensor, UnusableTensor
from ...tensors.text import tensor_repr
from ..data import operands, python_paths, special
from ..gdbapi import output
from ..gdbapi.command import JSON, Call, command
from ..inferior import memory, worker


@command("torch-tensor-repr", "EXP", JSON, operands.SHAPE, operands.DTYPE)
def torch_tensor_repr(call: Call) -> None:
    """Print a tensor as Python's repr does.

    EXP may give a tensor in any form, its address, an accessor, an array or a Python path such
    as model.fc.weight, with NumPy's slices. A pointer needs a length, as in ptr[:N]. In torch's
    own code, "this" works at the entry of a tensor's method. A sparse, quantized, nested or
    subclassed tensor needs a call into the process.

    Example: torch-tensor-repr inputs[0][3, :, ::2]
    """
    try:
        text = _text(operands.from_call(call))
    except UnusableTensor as error:
        text = f"<{error}>"
    else:
        if output.wants_colour(call.from_tty) and JSON.flag not in call.options:
            with log.expected(Error):  # With no worker, the text stays plain.
                text = worker.ask(Highlight(text))
    call.answer({"repr": text}, f"Python-level repr of {call.operand}:\n{text}")


def _text(tensor: Tensor) -> str:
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
