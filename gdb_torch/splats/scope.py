"""The named values that a rasterizer call is found in. Standard library only."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Union

from ..tensors import dtypes
from ..tensors.array import HOST, Array

GRADIENT = re.compile(r"dL_d|v_(means|quats|scales|render|conics)")
UNPLACED = "argument_"  # With its index from 0, the name of an argument whose role is not known.


@dataclass(frozen=True)
class Pointer:
    """An array that lacks its shape. Address 0 stands for an absent input."""

    address: int
    space: str
    dtype: dtypes.DType


@dataclass(frozen=True)
class Problem:
    """A variable that exists but cannot be read."""

    cause: str


Variable = Union[Array, Pointer, Problem, int, float]
ABSENT = Pointer(0, HOST, dtypes.named("float32"))


@dataclass(frozen=True)
class Scope:
    """One frame's variables."""

    function: str
    in_kernel: bool
    has_debug_info: bool
    variables: dict[str, Variable]
    passed: str = ""  # The function's source, up to the statement that is running.
    profile: str = ""  # Set where the variables are a call's arguments, named by their order.
    is_python: bool = False
    is_saved: bool = False  # From a file.
    parameters: list[str] = field(default_factory=list)  # All of its function's, by name.
    release: str = ""  # The version of the package that its source belongs to, if that is known.

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "variables": {k: _encode(v) for k, v in self.variables.items()}}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Scope:
        variables = {name: _decode(value) for name, value in record["variables"].items()}
        return cls(**{**record, "variables": variables})


@dataclass(frozen=True)
class Stack:
    scopes: list[Scope]  # Innermost first: a kernel's frames, then the host's.
    overrides: dict[str, tuple[str, Variable]]  # By role: the user's expression, and its value.
    thread: list[list[int]] | None  # blockIdx, threadIdx and blockDim of the focused GPU thread.
    device_is_idle: bool  # Whether the kernels launched before this point have finished.

    def to_json(self) -> dict[str, Any]:
        overrides = {role: [text, _encode(v)] for role, (text, v) in self.overrides.items()}
        return {**vars(self), "scopes": [s.to_json() for s in self.scopes], "overrides": overrides}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Stack:
        scopes = [Scope.from_json(scope) for scope in record["scopes"]]
        overrides = {role: (text, _decode(v)) for role, (text, v) in record["overrides"].items()}
        return cls(**{**record, "scopes": scopes, "overrides": overrides})


def _encode(variable: Variable) -> Any:
    if isinstance(variable, Array):
        return {"array": variable.to_json()}
    if isinstance(variable, Pointer):
        return {"pointer": [variable.address, variable.space, variable.dtype.name]}
    return {"problem": variable.cause} if isinstance(variable, Problem) else variable


def _decode(record: Any) -> Variable:
    if isinstance(record, (int, float)):
        return record
    if "array" in record:
        return Array.from_json(record["array"])
    if "pointer" in record:
        address, space, dtype = record["pointer"]
        return Pointer(address, space, dtypes.named(dtype))
    return Problem(record["problem"])
