from __future__ import annotations

import os

from ...errors import Error
from ...ipc.protocol import SaveTensor
from ...system import paths
from ...tensors.summary import describe, in_units
from ..data import operands
from ..gdbapi import filenames
from ..gdbapi.command import FORCE, JSON, Call, command
from ..inferior import worker


@command("torch-tensor-save", "EXP FILE", JSON, FORCE, operands.SHAPE, operands.DTYPE)
def torch_tensor_save(call: Call) -> None:
    """Save a tensor, bit for bit, as .npy, .pt or .safetensors.

    It is saved contiguous and for the CPU. In a .safetensors file its name is "tensor".

    Example: torch-tensor-save means3D[:1000] /tmp/means.npy
    """
    from ...formats import exports  # It would slow the debugger's start.

    expression, name = filenames.split_last(call.text, ())
    if not name:
        raise Error("give a tensor and a file, as in: torch-tensor-save t /tmp/t.npy")
    tensor = operands.from_call(call, expression)
    array = tensor.elements()
    exports.check(array, name)
    with paths.saving(name, FORCE.flag in call.options) as draft:
        worker.analyse(SaveTensor(array.to_json(), str(draft), os.path.splitext(name)[1]))
        size = draft.stat().st_size
    file = os.path.abspath(os.path.expanduser(name))
    record = {"file": file, "shape": array.shape, "dtype": array.dtype.name, "bytes": size}
    call.answer(record, f"wrote {file} ({in_units(size)}): {describe(tensor)}")
