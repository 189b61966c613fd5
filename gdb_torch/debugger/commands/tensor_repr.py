from __future__ import annotations

from ...errors import Error
from ...ipc.protocol import Highlight
from ...system import log
from ...tensors.tensor import Tensor, UnusableTensor
from ..data import evaluation, in_place, operands, python_paths, reprs
from ..gdbapi import output
from ..gdbapi.command import JSON, Call, command
from ..inferior import worker


@command("torch-tensor-repr", "EXP", JSON, operands.SHAPE, operands.DTYPE)
def torch_tensor_repr(call: Call) -> None:
    """Print a tensor as Python's repr does.

    EXP may give a tensor in any form, its address, an accessor, an array or a Python path such
    as model.fc.weight, with NumPy's slices. It may also be any expression that torch-eval takes.
    A pointer needs a length, as in ptr[:N]. In torch's own code, "this" works at the entry of a
    tensor's method. A sparse, quantized, nested or subclassed tensor needs a call into the process.

    Example: torch-tensor-repr inputs[0][3, :, ::2]
    """
    try:
        text = _text(call)
    except UnusableTensor as error:
        text = f"<{error}>"
    else:
        if output.wants_colour(call.from_tty) and JSON.flag not in call.options:
            with log.expected(Error):  # With no worker, the text stays plain.
                text = worker.ask(Highlight(text))
    call.answer({"repr": text}, f"Python-level repr of {call.operand}:\n{text}")


def _text(call: Call) -> str:
    """A Python value that is no tensor is printed too."""
    if call.options.keys() & {operands.SHAPE.flag, operands.DTYPE.flag}:
        return reprs.of_tensor(operands.from_call(call))

    def computed(source: str) -> str:
        return reprs.of_outcome(evaluation.value_of(source))

    def read() -> str | Tensor:
        try:
            return in_place.resolve(call.operand)
        except python_paths.PlainValue:
            return computed(in_place.unquoted(call.operand))

    found = operands.read_or_compute(call.operand, read, computed)
    return found if isinstance(found, str) else reprs.of_tensor(found)
