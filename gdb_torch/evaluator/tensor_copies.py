"""Makes torch's tensors from the program's, and gives a result back as bytes."""

from __future__ import annotations

import ctypes
from typing import Any

import torch

from ..errors import Error, Unavailable
from ..system import memory_limits
from ..tensors import dtypes
from ..tensors.array import Array, Reader, dense
from ..tensors.summary import in_units
from ..tensors.tensor import DENSE, Tensor

# The attributes that a tensor with the same sizes and no elements can give.
_OF_LAYOUT = {
    *("shape", "size", "ndim", "dim", "numel", "dtype", "stride", "is_contiguous"),
    *("element_size", "is_floating_point", "is_complex"),
}
_NO_GRAPH = "the program's autograd graph is not copied, so backward cannot go through it"
UNKNOWN = object()


class _Node:
    """The grad_fn of a tensor of the program's. A subclass has its name."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __getattr__(self, _name: str) -> Any:
        raise Error("the program's autograd graph is not copied; torch-graph shows it")


def fact_of_place(tensor: Tensor, name: str) -> Any:
    """An attribute that says where the program's tensor is, which its copy cannot. Else UNKNOWN."""
    if name == "device":
        return torch.device(tensor.device)
    if name in ("is_cpu", "is_cuda"):
        return tensor.device.partition(":")[0] == name[len("is_") :]
    if name == "get_device":
        return lambda: int(tensor.device.partition(":")[2] or -1)
    if name == "grad_fn" and tensor.grad_fn:
        return type(tensor.grad_fn, (_Node,), {})()
    if name == "data_ptr":
        return lambda: tensor.elements().address
    if name == "storage_offset" and tensor.storage_address:
        return lambda: (tensor.elements().address - tensor.storage_address) // tensor.dtype.size
    return UNKNOWN


def fact_of_layout(tensor: Tensor, name: str) -> Any:
    """An attribute that needs none of the elements, or else UNKNOWN."""
    if name == "requires_grad":
        return tensor.requires_grad
    if tensor.array and name in _OF_LAYOUT:
        array = tensor.array.forwards()[0]
        return getattr(_empty_like(array, "meta"), name)
    if name == "shape" and tensor.shape is not None:
        return torch.Size(tensor.shape)
    return getattr(torch, tensor.dtype.name) if name == "dtype" else UNKNOWN


def _empty_like(array: Array, device: str) -> Any:
    dtype = getattr(torch, array.dtype.name)
    return torch.empty_strided(array.shape, array.strides, dtype=dtype, device=device)


def copy_of(tensor: Tensor, name: str, read: Reader) -> Any:
    """It is on the CPU, with the same strides, and needs a gradient if the program's does."""
    if tensor.device == "meta" and tensor.kind == DENSE:
        dtype = getattr(torch, tensor.dtype.name)
        copy = torch.empty(tensor.sizes(), dtype=dtype, device="meta")
    else:
        try:
            copy = _elements(tensor.elements(), read)
        except Unavailable as error:
            raise Unavailable(f"{name} cannot be copied: {error}") from None
    if tensor.python_type == "Parameter":
        return torch.nn.Parameter(copy, requires_grad=tensor.requires_grad)
    copy.requires_grad_(tensor.requires_grad)
    return _as_result_of(tensor.grad_fn, copy) if tensor.grad_fn else copy


def numpy_copy_of(array: Array, read: Reader) -> Any:
    """Unlike a tensor, it may have negative strides."""
    array, reversed_axes = array.forwards()
    steps = [
        slice(None, None, -1 if axis in reversed_axes else 1) for axis in range(len(array.shape))
    ]
    return _elements(array, read).numpy()[(*steps, ...)]


def _elements(array: Array, read: Reader) -> Any:
    array, reversed_axes = array.forwards()
    room = memory_limits.available()
    if room is not None and array.span > room // 2:
        raise Unavailable(
            f"its {in_units(array.span)} are more than half of the {in_units(room)} that are free"
        )
    copy = _empty_like(array, "cpu")
    array.copy_span(read, copy.data_ptr())
    if reversed_axes:
        copy = copy.flip(reversed_axes)
    if array.conjugate:
        copy = copy.conj()
    return torch._neg_view(copy) if array.negative else copy


def _as_result_of(node_name: str, leaf: Any) -> Any:
    """A tensor with the same elements whose grad_fn has this name, and leads nowhere."""

    def refuse(_context: Any, _gradient: Any) -> None:
        raise Error(_NO_GRAPH)

    members = {
        "forward": staticmethod(lambda _, given: given.data),
        "backward": staticmethod(refuse),
    }
    function: Any = type(node_name, (torch.autograd.Function,), members)
    function._backward_cls.__name__ = node_name
    with torch.enable_grad():
        return function.apply(leaf)


def as_bytes(value: Any, source: str) -> tuple[Array, bytearray]:
    """A descriptor for the value's elements, in row-major order, and the bytes themselves."""
    is_numpys = type(value).__module__ == "numpy"
    if isinstance(value, float):
        value = torch.tensor(value, dtype=torch.float64)
    elif isinstance(value, (int, complex)) or is_numpys:
        value = torch.as_tensor(value.copy() if is_numpys else value)
    if not isinstance(value, torch.Tensor):
        raise Error(f"{source} is of type {type(value).__name__}, not a tensor")
    if value.is_meta or value.layout != torch.strided or value.is_quantized:
        raise Error(f"{source} gives a tensor with no plain elements; torch-eval can print it")
    plain = value.detach().resolve_conj().resolve_neg().contiguous()
    array = dense(0, "", dtypes.named(str(plain.dtype).partition(".")[2]), plain.shape)
    return array, bytearray((ctypes.c_char * array.span).from_address(plain.data_ptr()))
