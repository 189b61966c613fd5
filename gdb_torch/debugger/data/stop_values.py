"""A value of the stop that the evaluator knows by a handle, and may ask more about."""

from __future__ import annotations

from typing import Any, Hashable

from ...diagnosis import python_values
from ...errors import Error
from ...ipc import descriptions
from ...ipc.descriptions import Description
from ...tensors.tensor import Tensor
from ..inferior import debugged


class Handles:
    def __init__(self) -> None:
        self._values: list[StopValue] = []
        self._by_identity: dict[Hashable, int] = {}

    def add(self, value: StopValue) -> int:
        """The handle of the value, or of an earlier one that is the same object. It is never 0."""
        if value.identity not in self._by_identity:
            self._values.append(value)
            self._by_identity[value.identity] = len(self._values)
        return self._by_identity[value.identity]

    def __getitem__(self, handle: int) -> StopValue:
        return self._values[handle - 1]


class StopValue:
    """`name` is an expression that reaches it."""

    def __init__(self, name: str, handles: Handles) -> None:
        self.name, self.handles = name, handles

    @property
    def identity(self) -> Hashable:
        return self.name

    def lazy(self, kind: str, value: Any = None, **details: Any) -> Description:
        return Description(kind, value, self.handles.add(self), self.name, **details)

    def attribute(self, name: str) -> Description:
        return Description(descriptions.MISSING, f"{self.name} has no attribute {name}")

    def item(self, key: str | StopValue) -> Description:
        raise Error(f"{self.name} has no items")

    def items(self) -> list[Description]:
        raise Error(f"{self.name} has no items")


class TensorValue(StopValue):
    """A tensor that was not reached through a Python object."""

    def __init__(self, name: str, handles: Handles, tensor: Tensor) -> None:
        super().__init__(name, handles)
        self._tensor = tensor

    @property
    def identity(self) -> Hashable:
        return self._tensor

    def describe(self) -> Description:
        return self.lazy(descriptions.TENSOR, self._tensor.to_json())

    def attribute(self, name: str) -> Description:
        if name != "grad":
            return super().attribute(name)
        has_autograd = self._tensor.address and self._tensor.requires_grad
        gradient = python_values.grad_of(debugged.current(), self._tensor) if has_autograd else None
        if gradient is None:
            return Description(descriptions.PLAIN)
        return TensorValue(f"{self.name}.grad", self.handles, gradient).describe()
