"""Copies of a region's inputs. Each is read from the program only when a node first needs it."""

from __future__ import annotations

import functools
from contextlib import contextmanager, nullcontext
from typing import Any, Iterator

import torch

from ...errors import Unavailable
from ...failures.stacks import PYTHON, Frame
from ...ipc.protocol import RerunInput
from ...tensors.array import Array, Reader
from .stand_ins import CannotRun, in_frame


@contextmanager
def unheard() -> Iterator[None]:
    """The agent does not hear the operators in this block, which are not the program's."""
    torch.autograd._enable_record_function(False)
    try:
        yield
    finally:
        torch.autograd._enable_record_function(True)


class _Computed(torch.autograd.Function):  # type: ignore[misc]
    """Gives a tensor that is no leaf, so that it may be changed in place. It reads no element."""

    @staticmethod
    def forward(_context: Any, leaf: Any) -> Any:
        return leaf.data

    @staticmethod
    def backward(_context: Any, gradient: Any) -> Any:
        return gradient


class Copies:
    def __init__(self, read: Reader, has_gpu: bool) -> None:
        self._read, self._has_gpu = read, has_gpu
        self._unfilled: dict[int, tuple[Any, RerunInput, int]] = {}  # By each tensor's id.
        self.leaves: list[Any] = []  # Those that get gradients.

    def add(self, given: RerunInput, is_parameter: bool = False, mark: str = "") -> Any:
        """With a `mark`, the history has the tensor as made in a file of that name."""
        if given["array"] is None:
            value = object() if given["problem"] else given["value"]
            self._unfilled[id(value)] = value, given, 0
            return value
        array = Array.from_json(given["array"])
        is_on_gpu = self._has_gpu and array.device != "cpu"
        options = {
            "dtype": getattr(torch, array.dtype.name),
            "device": array.device if is_on_gpu else "cpu",
        }
        make = functools.partial(torch.empty_strided, array.shape, array.strides, **options)
        with nullcontext() if mark else unheard():
            tensor = in_frame(Frame(PYTHON, "", mark, 1), {}, make)()
        with unheard():
            address = 0 if is_on_gpu else tensor.untyped_storage().data_ptr()
            if is_on_gpu:
                stored = torch.UntypedStorage(array.span)
                self._fill(stored.data_ptr(), array)
                tensor.untyped_storage().copy_(stored)
            if is_parameter:
                tensor = torch.nn.Parameter(tensor, requires_grad=False)
            if given["requires_grad"]:
                self.leaves.append(tensor.requires_grad_())
                tensor = tensor if is_parameter else _Computed.apply(tensor)
        self._unfilled[id(tensor)] = tensor, given, address
        return tensor

    def before_use(self, value: Any) -> None:
        """Raises CannotRun if the program no longer has this input as it was."""
        if id(value) not in self._unfilled:
            return
        _, given, address = self._unfilled.pop(id(value))
        if given["problem"]:
            raise CannotRun(f"it needs {given['label']}, but {given['problem']}")
        if address and given["array"]:
            self._fill(address, Array.from_json(given["array"]))

    def _fill(self, address: int, array: Array) -> None:
        try:
            array.copy_span(self._read, address)
        except Unavailable as error:
            raise CannotRun(f"an input cannot be read: {error}") from None
