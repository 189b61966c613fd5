"""Collects the variables that may describe Gaussians from the selected frame and its callers."""

from __future__ import annotations

import gdb

from ..errors import Error
from ..splats import profiles
from ..splats.scope import Pointer, Problem, Scope, Variable
from ..tensors import dtypes
from ..tensors.array import HOST
from ..tensors.tensor import Absent
from . import cuda, frames, memory, tensors, values

_NAMED_SCALARS = {
    "__half": "float16",
    "c10::Half": "float16",
    "__nv_bfloat16": "bfloat16",
    "c10::BFloat16": "bfloat16",
}


def collect() -> list[Scope]:
    """Innermost first: a kernel's frames, then the host's."""
    names = profiles.variable_names()
    in_kernel = cuda.focus() is not None
    found = _stack(frames.selected(), names, in_kernel)
    if in_kernel:
        with frames.selection_kept():
            stacks = [_stack(top, names, False) for top in frames.launching_stacks()]
        launching = [stack for stack in stacks if any(scope.variables for scope in stack)]
        if len(launching) == 1:  # With several, any of them could be the launcher.
            found += launching[0]
    return found


def _stack(top: gdb.Frame, names: set[str], in_kernel: bool) -> list[Scope]:
    found = []
    for frame in frames.outwards(top):
        function = (frame.name() or "??").partition("(")[0]
        if function.startswith(("_PyEval_", "PyEval_")):  # The rasterizer's call began here.
            break
        variables: dict[str, Variable] = {}
        for symbol in frames.symbols(frame):
            if symbol.name in names and symbol.name not in variables:
                variable = _variable(symbol, frame)
                if variable is not None:
                    variables[symbol.name] = variable
        found.append(Scope(function, in_kernel, frame.function() is not None, variables))
    return found


def _variable(symbol: gdb.Symbol, frame: gdb.Frame) -> Variable | None:
    if frames.not_reached(symbol, frame):
        return None
    try:
        return describe(symbol.value(frame))
    except (Error, gdb.error) as error:
        return Problem(str(error))


def describe(value: gdb.Value) -> Variable | None:
    """A tensor, a pointer to numbers or a number; None for anything else."""
    if tensors.is_tensor_type(value.type):
        try:
            return tensors.from_value(value).elements()
        except Absent:
            return Pointer(0, HOST, dtypes.named("float32"))
    kind = values.plain_type(value.type)
    if kind.code in (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_BOOL):
        return int(values.present(value))
    if kind.code == gdb.TYPE_CODE_FLT:
        return float(values.present(value))
    if kind.code == gdb.TYPE_CODE_PTR and (dtype := _scalar(kind.target())):
        address = cuda.untagged(values.address(values.present(value)))
        return Pointer(address, memory.space_of(address) if address else HOST, dtype)
    return None


def _scalar(kind: gdb.Type) -> dtypes.DType | None:
    """The type of a number, or of the components of a vector such as float3 or glm::vec4."""
    kind = values.plain_type(kind)
    if kind.tag in _NAMED_SCALARS:
        return dtypes.named(_NAMED_SCALARS[kind.tag])
    if kind.code == gdb.TYPE_CODE_FLT:
        return dtypes.named(f"float{8 * kind.sizeof}")
    if kind.code == gdb.TYPE_CODE_BOOL:
        return dtypes.named("bool")
    if kind.code == gdb.TYPE_CODE_INT:
        return dtypes.named(f"{'' if kind.is_signed else 'u'}int{8 * kind.sizeof}")
    if kind.code == gdb.TYPE_CODE_ARRAY:
        return _scalar(kind.target())
    if kind.code in values.RECORDS:
        stored = (f.type for f in kind.fields() if f.type and hasattr(f, "bitpos"))
        components = {_scalar(member) for member in stored}
        return components.pop() if len(components) == 1 else None
    return None
