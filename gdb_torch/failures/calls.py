"""A call of an operator, with its named arguments.

It is the same whether the call came from the dispatcher, pybind11, Triton or autograd.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from ..tensors.array import Array
from ..tensors.tensor import Tensor
from .context import Parameter, PastCall, Rows, TensorHistory, past_call_in
from .findings import strict_json
from .stacks import Frame

# The kinds of call.
OPERATOR = "operator"  # One of torch's own or of `torch.ops`, which the dispatcher runs.
FUNCTION = "function"  # A function of an extension module, as from pybind11.
TRITON = "triton"
AUTOGRAD = "autograd"  # A node of the backward pass.
SCOPE = "scope"  # Anything else that torch names, such as the forward of an autograd.Function.
GRAPH = "graph"  # The replay of a CUDA graph.
REGION = "region"  # All that torch.compile has made one function of.

# An error that Dynamo meets as it traces gets this attribute: the number of a run of that graph.
RUN_OF_AN_ERROR = "_gdb_torch_run"

_UNINFORMATIVE_NAME = re.compile(r"(self|other|input|arg\d+)(\[\d+\])?(\.\w+)?")


@dataclass
class Argument:
    """An argument of a call, or a Python variable. It has either a `tensor` or a `value`.

    Each item of a list of tensors is an argument of its own, with a name such as "indices[1]". So
    is each part of a sparse tensor, with a name such as "self.values".
    """

    name: str
    tensor: Tensor | None = None
    value: Any = None  # None, a number, a string, or a list of numbers.
    is_known: bool = True  # If it is not, `value` is a word for its type, or says what is wrong.
    variable: str = ""  # The user's Python expression for the same tensor, if there is one.
    is_copy: bool = False  # Whether that is only an equal tensor on another device.
    history: TensorHistory | None = None
    parameter: Parameter | None = None  # If a module holds it.
    rows: Rows | None = None  # If it is known to have a batch's samples.

    @property
    def array(self) -> Array | None:
        """The tensor's elements, if it is a tensor and they can be located."""
        return self.tensor.array if self.tensor else None

    @property
    def label(self) -> str:
        """What a message calls it. A name such as "self" gives way to the user's own."""
        if self.variable and _UNINFORMATIVE_NAME.fullmatch(self.name):
            return self.variable
        return self.name

    def to_json(self) -> dict[str, Any]:
        tensor = self.tensor.to_json() if self.tensor else None
        history = self.history.to_json() if self.history else None
        parameter = dict(vars(self.parameter)) if self.parameter else None
        rows = dict(vars(self.rows)) if self.rows else None
        parts = {"tensor": tensor, "history": history, "parameter": parameter, "rows": rows}
        return {**vars(self), **parts}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Argument:
        tensor = Tensor.from_json(record["tensor"]) if record["tensor"] else None
        history = TensorHistory.from_json(record["history"]) if record.get("history") else None
        parameter = Parameter(**record["parameter"]) if record.get("parameter") else None
        rows = Rows(**record["rows"]) if record.get("rows") else None
        parts = {"tensor": tensor, "history": history, "parameter": parameter, "rows": rows}
        return cls(**{**record, **parts})


@dataclass
class Call:
    name: str  # Such as "aten::embedding", with no overload.
    kind: str = OPERATOR
    arguments: list[Argument] = field(default_factory=list)
    overload: str = ""
    python: list[Frame] = field(default_factory=list)  # Its innermost Python frames.
    is_captured: bool = False  # Whether it was made while a CUDA graph was being captured.
    past: PastCall | None = None  # It has the call's context.
    node: int = 0  # For a node of autograd: the number of its history, or 0.
    run: int = 0  # The number of the compiled region's run that it is or is inside, or 0.

    @property
    def called_at(self) -> Frame | None:
        """The innermost of its Python frames that is the user's own."""
        return next((frame for frame in self.python if frame.is_users), None)

    def argument(self, *names: str) -> Argument | None:
        """The first argument that has one of these names."""
        return next((each for each in self.arguments if each.name in names), None)

    def items(self, name: str) -> list[Argument]:
        """The items of the list of tensors that has this name."""
        item = re.compile(rf"{re.escape(name)}\[\d+\]")
        return [each for each in self.arguments if item.fullmatch(each.name)]

    def to_json(self) -> dict[str, Any]:
        return {
            **vars(self),
            "arguments": [argument.to_json() for argument in self.arguments],
            "python": [frame.to_json() for frame in self.python],
            "past": self.past.to_json() if self.past else None,
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Call:
        arguments = [Argument.from_json(argument) for argument in record["arguments"]]
        python = [Frame(**frame) for frame in record["python"]]
        past = past_call_in(record.get("past"))
        return cls(**{**record, "arguments": arguments, "python": python, "past": past})


@dataclass
class Shown:
    """An argument or a variable as a report shows it. It needs none of the program's memory."""

    name: str
    summary: str  # Such as "int64[8, 64] cuda:0", or a number as text.
    statistics: str = ""  # Such as "min 0, max 1000", or why its values are unavailable.
    variable: str = ""
    dtype: str | None = None  # This and the next two are None unless it is a tensor.
    shape: list[int] | None = None
    device: str | None = None
    value: Any = None
    is_copy: bool = False
    view_of: str = ""  # The parameter or buffer that it is a view of.

    @property
    def label(self) -> str:
        """Its name, with the user's own for it."""
        if self.is_copy:
            return f"{self.name} (a copy of {self.variable})"
        if self.view_of and not self.variable:
            return f"{self.name} (a view of {self.view_of})"
        return self.name if self.variable in ("", self.name) else f"{self.name} ({self.variable})"

    @classmethod
    def from_argument(cls, argument: Argument, statistics: str = "") -> Shown:
        tensor = argument.tensor
        if tensor is None and not argument.is_known:
            return cls(argument.name, f"<{argument.value}>")
        if tensor is None:
            return cls(argument.name, repr(argument.value), value=strict_json(argument.value))
        shape = None if tensor.shape is None else list(tensor.shape)
        summary = f"{tensor.dtype.name}{'' if shape is None else shape} {tensor.device}".rstrip()
        if tensor.kind != "dense":
            summary += f" {tensor.kind}"
        held = argument.parameter
        return cls(
            argument.name,
            summary,
            statistics,
            argument.variable,
            tensor.dtype.name,
            shape,
            tensor.device or None,
            is_copy=argument.is_copy,
            view_of=held.name if held and held.is_view else "",
        )


@dataclass
class Operator:
    """The call that a failure happened in, as a report shows it."""

    name: str
    kind: str = OPERATOR
    overload: str = ""
    called_at: Frame | None = None  # The user's Python line.
    arguments: list[Shown] = field(default_factory=list)
    callers: list[str] = field(default_factory=list)  # The calls around it, outermost first.
    callees: list[str] = field(default_factory=list)  # Those inside it that were running.
    note: str = ""  # How it was identified, if it was not simply running.

    def to_json(self) -> dict[str, Any]:
        return {
            **vars(self),
            "called_at": self.called_at.to_json() if self.called_at else None,
            "arguments": [dict(vars(argument)) for argument in self.arguments],
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Operator:
        called_at = Frame(**record["called_at"]) if record["called_at"] else None
        arguments = [Shown(**argument) for argument in record["arguments"]]
        return cls(**{**record, "called_at": called_at, "arguments": arguments})
