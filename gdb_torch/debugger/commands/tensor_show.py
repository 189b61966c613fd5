from __future__ import annotations

import math

from ...errors import Error
from ...ipc.protocol import DrawTensor, Json
from ..data import operands
from ..gdbapi import filenames
from ..gdbapi.command import FORCE, JSON, Call, Option, command
from ..inferior import worker
from . import pictures

_LAYOUT = Option("--layout", "the order of the axes, such as CHW, HWC, NHW or NCHW", "AXES")
_RANGE = Option("--range", "the values of black and of white", "LOW,HIGH")


@command(
    "torch-tensor-show",
    "EXP [FILE.png]",
    *(JSON, FORCE, pictures.TERMINAL, _LAYOUT, _RANGE, operands.SHAPE, operands.DTYPE),
)
def torch_tensor_show(call: Call) -> None:
    """Draw a tensor as an image, with NaN in magenta and Inf in cyan.

    The layout is guessed from the shape. Values from 0 to 1 are shown as they are, and others are
    stretched. With neither a file nor a terminal it writes tensor.png, or the next free name.

    Example: torch-tensor-show --shape 3,H,W out_color /tmp/frame.png
    """
    expression, file = filenames.split_last(call.text, (".png", ".jpg", ".jpeg", ".bmp", ".tif"))
    array = operands.from_call(call, expression if file else call.operand).elements()
    layout, extent = call.options.get(_LAYOUT.flag, ""), _extent(call)

    def draw(**destination: object) -> Json:
        return worker.analyse(DrawTensor(array.to_json(), layout, extent, destination))

    pictures.show(call, draw, file, "tensor.png")


def _extent(call: Call) -> list[float] | None:
    """The two numbers of --range, if it was given."""
    given = call.options.get(_RANGE.flag)
    if given is None:
        return None
    refusal = f"--range takes two rising numbers, as in -1,1, not {given}"
    try:
        low, high = map(float, given.split(","))
    except ValueError:
        raise Error(refusal) from None
    if not -math.inf < low < high < math.inf:
        raise Error(refusal)
    return [low, high]
