"""Decoding a c10::TensorImpl from its bytes. Memory is assumed corrupt until it passes checks."""

from __future__ import annotations

import math
import struct
from dataclasses import replace

from ..errors import Unavailable
from ..system import log
from . import autograd, dtypes
from .array import DEVICE, HOST, ZEROS, Array
from .layout import Layout
from .objects import Objects, name_parts
from .tensor import DENSE, NotATensorImpl, Tensor, UndefinedTensor, UnusableTensor

_MOST_DIMS = 4096
_MOST_REFERENCES = 1 << 28
_UNDEFINED = "undefined tensor (default-constructed or moved from)"
# c10::DeviceType is part of torch's serialised formats, so these numbers are fixed.
_DEVICE_TYPES = {"cpu": 0, "cuda": 1, "meta": 14}
# The kinds of tensor whose elements are not simply in their storage, by how a dispatch key begins.
_KINDS = {
    "Python": "subclass",
    "Fake": "fake",
    "Functionalize": "functional",
    "FuncTorchBatched": "batched",
    "Batched": "batched",
    "FuncTorchGradWrapper": "grad-tracking",
    "Sparse": "sparse",
    "Quantized": "quantized",
    "NestedTensor": "nested",
    "Mkldnn": "mkldnn",
}
_KINDS_WITH_SHAPE = (DENSE, "sparse", "quantized", "mkldnn")


def impl_class(objects: Objects, address: int) -> str | None:
    """The class of the TensorImpl at `address`, or None where class names cannot be read.

    Names lie in torch's libraries, which a core file from another machine does not bring along.
    Raises NotATensorImpl if something else is at the address.
    """
    try:
        type_info = objects.type_info(address)
    except Unavailable:
        raise NotATensorImpl(f"there is no TensorImpl at {address:#x}") from None
    try:
        name = "::".join(name_parts(objects.type_name(type_info)))
    except Unavailable:
        return None
    if not _derives_from_tensor_impl(objects, type_info):
        raise NotATensorImpl(f"the object at {address:#x} is not a TensorImpl")
    return name


def _derives_from_tensor_impl(objects: Objects, type_info: int) -> bool:
    try:
        for _ in range(8):  # A class with one base keeps that base's type_info after its name.
            if objects.type_name(type_info) == "N3c1010TensorImplE":
                return True
            type_info = objects.pointer(type_info + 16)
    except Unavailable:  # The walk has gone past the class that has no base.
        return False
    return False


def decode(objects: Objects, layout: Layout, address: int) -> Tensor:
    """The tensor whose TensorImpl is at `address`.

    Raises UnusableTensor if it is undefined or destroyed, and Unavailable if it fails a check.
    """
    class_name = impl_class(objects, address)
    if class_name == "c10::UndefinedTensorImpl":
        raise UndefinedTensor(_UNDEFINED)
    try:
        tensor = _decode(objects, layout, address, class_name)
        return autograd.annotate(objects, layout.offsets, tensor)
    except UnusableTensor:
        raise
    except Unavailable as error:
        raise Unavailable(
            f"the tensor at {address:#x} fails its checks: {error}. Either it is corrupt, or the "
            f"layout of torch {layout.torch} from {layout.source} does not fit this program "
            '(see "help set torch layout")'
        ) from None


def _decode(objects: Objects, layout: Layout, address: int, class_name: str | None) -> Tensor:
    at = layout.offsets
    key_set = objects.pointer(address + at.key_set)
    if class_name is None and not key_set and not objects.pointer(address + at.storage):
        raise UndefinedTensor(_UNDEFINED)
    references = objects.number("I", address + at.refcount)
    if not 0 < references < _MOST_REFERENCES - 1:
        raise UnusableTensor("destroyed tensor (nothing holds a reference to it)")
    keys = layout.key_names(key_set)
    kind = _kind(keys, class_name)
    dtype_number = objects.number("H", address + at.dtype)
    if dtype_number not in layout.dtypes:
        raise Unavailable(f"its dtype number is {dtype_number}")
    tensor = Tensor(
        address=address,
        kind=kind,
        dtype=dtypes.named(layout.dtypes[dtype_number]),
        shape=None,
        device=_device(objects, layout, address, key_set, kind),
        key_set=key_set,
        array=None,
        problem=f"the elements of a {kind} tensor cannot be read from memory",
        python_type=_python_type(objects, layout, address),
        named="Named" in keys,
    )
    # Other kinds may be handed to torch's own code, so a stray key must not make one.
    if class_name == "c10::TensorImpl" and kind != DENSE:
        is_subclass = tensor.python_type not in (None, "Tensor", "Parameter")
        if not (is_subclass and kind in ("subclass", "fake")):
            raise Unavailable(f"it has the keys of a {kind} tensor, but not the class")
    if kind == "nested":
        return tensor
    shape, strides = _sizes_and_strides(objects, layout, address)
    if kind not in _KINDS_WITH_SHAPE:  # These may keep their real sizes elsewhere.
        return tensor
    tensor = replace(tensor, shape=shape)
    return _locate(objects, layout, tensor, shape, strides, keys) if kind == DENSE else tensor


def _kind(keys: list[str], class_name: str | None) -> str:
    for start, kind in _KINDS.items():
        if any(key.startswith(start) and key != "PythonTLSSnapshot" for key in keys):
            return kind
    return DENSE if class_name in (None, "c10::TensorImpl") else str(class_name)


def _device(objects: Objects, layout: Layout, address: int, key_set: int, kind: str) -> str:
    number, index = struct.unpack("<bb", objects.read(address + layout.offsets.device, 2))
    backend = (layout.backend(key_set) or "").lower()
    name = next((name for name, known in _DEVICE_TYPES.items() if known == number), backend)
    if not name or index < -1 or (kind == DENSE and name != backend):
        raise Unavailable(f"its device (type {number}) disagrees with its dispatch keys")
    if name in _DEVICE_TYPES and number != _DEVICE_TYPES[name]:
        raise Unavailable(f"its device type is {number}")
    return name if index < 0 else f"{name}:{index}"


def _python_type(objects: Objects, layout: Layout, address: int) -> str | None:
    at = layout.offsets
    wrapper = objects.pointer(address + at.pyobj) & ~1  # Older releases keep a flag in bit 0.
    if wrapper:
        with log.expected(Unavailable):
            return objects.python_type_name(wrapper, at.py_type, at.py_type_name)
    return None


def _sizes_and_strides(
    objects: Objects, layout: Layout, address: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    at = layout.offsets
    ndim = objects.pointer(address + at.ndim)
    if ndim > _MOST_DIMS:
        raise Unavailable(f"it has {ndim} dimensions")
    if ndim <= at.inline_dims:
        places = (address + at.sizes, address + at.strides)
    else:
        outside = objects.pointer(address + at.sizes)
        places = (outside, outside + 8 * ndim)
    shape, strides = (struct.unpack(f"<{ndim}q", objects.read(p, 8 * ndim)) for p in places)
    numel = objects.number("q", address + at.numel)
    if min(shape, default=0) < 0 or math.prod(shape) != numel:
        raise Unavailable(f"its sizes {list(shape[:8])} do not multiply to its numel, {numel}")
    return shape, strides


def _locate(
    objects: Objects,
    layout: Layout,
    tensor: Tensor,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    keys: list[str],
) -> Tensor:
    """Add where the elements of a dense tensor are."""
    at = layout.offsets
    device_type = tensor.device.partition(":")[0]
    if device_type == "meta":
        return replace(tensor, problem="a meta tensor has no elements")
    if device_type not in ("cpu", "cuda"):
        return replace(tensor, problem=f"memory on {tensor.device} cannot be read")
    _check_keys(keys, tensor)
    array = Array(
        address=0,
        space=ZEROS,
        dtype=tensor.dtype,
        shape=shape,
        strides=strides,
        device=tensor.device,
        conjugate="Conjugate" in keys,
        negative="Negative" in keys,
    )
    tensor = replace(tensor, storage=objects.pointer(tensor.address + at.storage))
    if "ZeroTensor" in keys or not array.numel:
        return replace(tensor, array=array, problem="")
    if not tensor.storage:
        return replace(tensor, problem="torch has taken its storage away")

    offset = objects.number("q", tensor.address + at.storage_offset)
    if offset < 0 or any(stride < 0 and size > 1 for size, stride in zip(shape, strides)):
        raise Unavailable(f"its strides are {list(strides[:8])} and its offset is {offset}")
    storage = tensor.storage
    objects.type_info(storage)  # This raises Unavailable unless there is an object there.
    data, nbytes = objects.pointer(storage + at.data), objects.number("q", storage + at.nbytes)
    array = replace(array, space=HOST if device_type == "cpu" else DEVICE)
    return in_storage(tensor, array, data, nbytes, offset * tensor.dtype.size)


def in_storage(tensor: Tensor, array: Array, data: int, nbytes: int, start: int) -> Tensor:
    """The tensor with these elements, if they fit from byte `start` of `nbytes` at `data`."""
    tensor = replace(
        tensor, storage_address=data, storage_bytes=nbytes, needed_bytes=start + array.span
    )
    if not data:
        return replace(tensor, problem="its storage was freed, or never allocated")
    if start + array.span > nbytes:
        problem = f"it needs {start + array.span:,} bytes, but its storage holds {nbytes:,}"
        return replace(tensor, problem=problem)
    return replace(tensor, array=replace(array, address=data + start), problem="")


def _check_keys(keys: list[str], tensor: Tensor) -> None:
    """Refuse a set of keys that no dense tensor has.

    Keys are renumbered between releases, and a misread one would change values silently.
    """
    backend = keys[0] if keys else ""
    tied = {key for key in keys if key.startswith(("Autograd", "Autocast"))}
    if (
        not tensor.device.startswith(backend.lower() or "?")
        or not tied <= {f"Autograd{backend}", f"Autocast{backend}"}
        or (f"Autograd{backend}" in keys) != ("ADInplaceOrView" in keys)
        or ("Conjugate" in keys and tensor.dtype.kind != "complex")
    ):
        raise Unavailable(f"no dense tensor has the dispatch keys {', '.join(keys)}")
