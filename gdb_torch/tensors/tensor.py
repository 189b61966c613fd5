"""A decoded tensor: what is known of it, and why the rest is not."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..errors import Unavailable
from . import dtypes
from .array import Array
from .dtypes import DType

DENSE = "dense"


class UnusableTensor(Unavailable):
    """The value holds no tensor: it is undefined, empty, uninitialised or optimised out."""


class UndefinedTensor(UnusableTensor):
    """The program itself would see no tensor here: it is undefined, or an empty optional."""


class NotATensorImpl(Unavailable):
    """The bytes at an address are not a TensorImpl at all."""


@dataclass(frozen=True)
class Tensor:
    """What a TensorImpl says of itself. Its elements are read through `array`."""

    address: int  # The address of its TensorImpl.
    kind: str  # DENSE, or a word for why its elements are not simply in its storage.
    dtype: DType
    shape: tuple[int, ...] | None  # None where the object does not hold it.
    device: str
    key_set: int
    array: Array | None  # None when the elements cannot be located; `problem` says why.
    problem: str = ""
    requires_grad: bool = False
    grad_fn: str | None = None
    python_type: str | None = None  # The class of its Python object, if it has one.
    named: bool = False  # Whether its dimensions have names.
    storage: int = 0  # The StorageImpl of a dense tensor that has one.
    node: int = 0  # The address of its grad_fn.
    storage_address: int = 0  # Where that storage's bytes are, or 0 if it has none.
    storage_bytes: int = 0  # How many it has.
    needed_bytes: int = 0  # How many it must have, to reach this tensor's last element.

    @property
    def is_from_log(self) -> bool:
        """Whether it is an argument as the agent logged it. Then nothing is known of autograd."""
        return bool(self.storage and not self.address)

    def sizes(self) -> tuple[int, ...]:
        """The shape. Raises Unavailable, with the reason, if it is not known."""
        return self.elements().shape if self.shape is None else self.shape

    def elements(self) -> Array:
        """The descriptor of the elements. Raises Unavailable, with the reason, if there is none."""
        if self.array is None:
            raise Unavailable(self.problem)
        return self.array

    def to_json(self) -> dict[str, Any]:
        array = self.array.to_json() if self.array else None
        return {**vars(self), "dtype": self.dtype.name, "array": array}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Tensor:
        rebuilt = {
            "dtype": dtypes.named(record["dtype"]),
            "shape": None if record["shape"] is None else tuple(record["shape"]),
            "array": Array.from_json(record["array"]) if record["array"] else None,
        }
        return cls(**{**record, **rebuilt})


def from_array(array: Array) -> Tensor:
    """Wrap a slice or raw memory, so that it can be shown as a tensor."""
    return Tensor(0, DENSE, array.dtype, array.shape, array.device, 0, array)
