"""Follows Python's paths, such as `model.fc.weight`, to the tensors of a stopped program."""

from __future__ import annotations

from functools import partial
from typing import Callable

from ..cpython import pypaths
from ..cpython.pypaths import Follower
from ..program.program import Program
from ..tensors import autograd, decode
from ..tensors.tensor import Tensor, UndefinedTensor


def follower(program: Program, key: Callable[[str], object]) -> Follower:
    """`key` evaluates the subscripts that are not literals."""
    tensors = pypaths.Program(partial(tensor_at, program), partial(grad_of, program), key)
    return Follower(program.python.objects, tensors)


def tensor_at(program: Program, impl: int) -> Tensor:
    return decode.decode(program.objects, program.layout(), impl)


def grad_of(program: Program, tensor: Tensor) -> Tensor | None:
    impl = autograd.grad_of(program.objects, program.layout().offsets, tensor.address)
    try:
        return tensor_at(program, impl) if impl else None
    except UndefinedTensor:
        return None
