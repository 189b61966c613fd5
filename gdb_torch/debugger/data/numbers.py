"""C++ numbers, and the vectors, arrays and accessors made of them, as descriptors."""

from __future__ import annotations

import re
import struct

import gdb

from ...errors import Unavailable
from ...tensors import dtypes
from ...tensors.array import DEVICE, HOST, Array, dense
from ...tensors.dtypes import DType
from ..gdbapi import values
from ..inferior import cuda, memory, process

_CUDA_NAMES = {
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
}
# A kernel's debug info leaves out their namespace.
_CUTLASS_NAMES = {
    "half_t": "float16",
    "bfloat16_t": "bfloat16",
    "tfloat32_t": "float32",
    "float_e4m3_t": "float8_e4m3fn",
    "float_e5m2_t": "float8_e5m2",
    "float_ue8m0_t": "float8_e8m0fnu",
}
_ACCESSOR = re.compile(r"((at|torch)::(\w+::)*)?(GenericPacked)?TensorAccessor(Base)?$")


def class_dtype(kind: gdb.Type) -> DType | None:
    """The dtype of a class that stands for one number, such as c10::Half."""
    name = values.template_name(kind)
    if cutlass_name := _CUTLASS_NAMES.get(name.replace("cutlass::", "", 1)):
        return dtypes.named(cutlass_name)
    if re.fullmatch(r"Half|BFloat16|Float8_\w+|complex", name) and cuda.focus():
        name = f"c10::{name}"  # A kernel's debug info leaves out namespaces.
    if name in ("c10::complex", "std::complex"):
        return dtypes.named(f"complex{8 * values.plain_type(kind).sizeof}")
    if re.fullmatch(r"c10::(Half|BFloat16|Float8_\w+)", name) or name in _CUDA_NAMES:
        return dtypes.named(_CUDA_NAMES.get(name) or name[len("c10::") :])
    return None


def scalar(kind: gdb.Type) -> DType | None:
    """The type of a number, or of the components of a vector such as float3 or glm::vec4."""
    kind = values.plain_type(kind)
    if found := class_dtype(kind):
        return found
    if kind.code == gdb.TYPE_CODE_FLT:
        is_brain = "bf16" in (kind.name or "")
        return dtypes.named("bfloat16" if is_brain else f"float{8 * kind.sizeof}")
    if kind.code == gdb.TYPE_CODE_BOOL:
        return dtypes.named("bool")
    if kind.code == gdb.TYPE_CODE_INT:
        return dtypes.named(f"{'' if kind.is_signed else 'u'}int{8 * kind.sizeof}")
    if kind.code == gdb.TYPE_CODE_ARRAY:
        return scalar(kind.target())
    if kind.code in values.RECORDS:
        components = {scalar(member) for member in _members(kind)}
        return components.pop() if len(components) == 1 else None
    return None


def _members(kind: gdb.Type) -> list[gdb.Type]:
    return [field.type for field in kind.fields() if field.type and hasattr(field, "bitpos")]


def shape_of(kind: gdb.Type) -> tuple[int, ...]:
    """The shape of a type that has a `scalar`: () for a number, and (4, 4) for glm::mat4."""
    kind = values.plain_type(kind)
    if kind.code == gdb.TYPE_CODE_ARRAY:
        inner = kind.target()
        return (kind.sizeof // max(1, inner.sizeof), *shape_of(inner))
    if kind.code not in values.RECORDS or class_dtype(kind):
        return ()
    members = _members(kind)
    if len(members) == 1 or kind.code == gdb.TYPE_CODE_UNION:
        return shape_of(max(members, key=lambda member: member.sizeof))
    dtype = scalar(kind)
    return (kind.sizeof // dtype.size,) if dtype else ()


def place(address: int, kind: gdb.Type) -> tuple[int, str, str]:
    """The address, space and device of an object of this type."""
    address, space = cuda.untagged(address), cuda.space_of(kind)
    if space == "generic":  # Most are global, which is faster to read and needs no focus.
        try:
            cuda.read(address, 1)
            space = DEVICE
        except Unavailable:
            space = HOST if process.is_host_memory(address, 1) else space
    space = space or memory.space_of(address)
    return address, space, "cpu" if space == HOST else "cuda"


def array_from_value(value: gdb.Value) -> Array | None:
    """The descriptor of a C array, a vector such as float3, or a number. None for other types."""
    dtype = scalar(value.type)
    if dtype is None:
        return None
    shape = shape_of(value.type)
    location = values.location(value)
    if location is not None and (cuda.space_of(value.type) or not cuda.focus()):
        address, space, device = place(values.address(location), value.type)
        return dense(address, space, dtype, shape, device)
    return dense(
        0, memory.space_holding(bytes_of(value)), dtype, shape, "cuda" if cuda.focus() else "cpu"
    )


def bytes_of(value: gdb.Value) -> bytes:
    """The bytes of a value, gathered member by member because it may be in registers."""
    value = values.present(value)
    kind = values.plain_type(value.type)
    if kind.code == gdb.TYPE_CODE_ARRAY:
        return b"".join(bytes_of(value[n]) for n in range(shape_of(kind)[0]))
    if kind.code in values.RECORDS:
        fields = [field for field in kind.fields() if hasattr(field, "bitpos")]
        taken = fields[:1] if kind.code == gdb.TYPE_CODE_UNION else fields
        return b"".join(bytes_of(value[field]) for field in taken).ljust(kind.sizeof, b"\0")
    if kind.code == gdb.TYPE_CODE_FLT:
        return struct.pack({2: "<e", 4: "<f"}.get(kind.sizeof, "<d"), float(value))
    return (int(value) % (1 << 8 * kind.sizeof)).to_bytes(kind.sizeof, "little")


def is_accessor(kind: gdb.Type) -> bool:
    """Whether the type is a TensorAccessor or a PackedTensorAccessor."""
    return bool(_ACCESSOR.match(values.template_name(kind)))


def array_from_accessor(value: gdb.Value) -> Array:
    """The descriptor of an accessor's elements. Raises Unavailable if it is uninitialised."""
    data = values.required(value, "data_")
    sizes = values.required(value, "sizes_")
    strides = values.required(value, "strides_")
    element = values.plain_type(data.type).target()
    dtype = scalar(element)
    counts = re.findall(r", (\d+)[ul]*[,>]", values.plain_type(value.type).tag or "")
    if dtype is None or not counts:
        raise Unavailable(f"the debug info does not describe {value.type}")
    axes = range(int(counts[-1]))  # The number of dimensions is a template argument.
    shape = tuple(int(values.present(sizes[axis])) for axis in axes)
    steps = tuple(int(values.present(strides[axis])) for axis in axes)
    if not all(0 <= number < 1 << 48 for number in (*shape, *steps)):
        raise Unavailable("it is uninitialised or corrupt")
    address, space, device = place(values.address(values.present(data)), element)
    return Array(address, space, dtype, shape, steps, device)
