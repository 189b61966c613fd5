"""The memory reader. It chooses how to read from where the data lives, never by trying."""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from typing import Iterator

import gdb

from ...errors import Unavailable
from ...tensors import nested_layouts
from ...tensors.array import DEVICE, HOST, Reader
from ...tensors.objects import Objects
from ..gdbapi import caches
from . import cuda, device_copy, process

_HELD, _COMPUTED = "held ", "computed "


def _read_host(address: int, size: int) -> bytes:
    if not size:
        return b""
    try:
        if 0 < address < (1 << 63) - size:
            return bytes(gdb.selected_inferior().read_memory(address, size))
    except gdb.error:  # Searches try many wrong addresses, so this is not worth logging.
        pass
    raise Unavailable(f"cannot read {size:,} bytes at {address:#x}")


# This reads C++ and Python objects. It may get zeros for memory that is not really there, which
# their checks catch. Elements have no such checks, so they go through `read`.
objects = Objects(_read_host)


def space_of(address: int) -> str:
    """The memory space that a raw pointer points into: HOST or DEVICE."""
    if process.is_host_memory(address, 1):
        return HOST
    return DEVICE if cuda.can_read() or process.library("libcuda.so") else HOST


def space_holding(content: bytes) -> str:
    """A memory space for a value that has no address, such as one in registers.

    The bytes are spelled out in the name of the space, so that a descriptor can carry them.
    """
    return _HELD + content.hex()


def space_of_result(content: bytes) -> str:
    """A memory space for the elements of a computed tensor. It lasts until the next command."""
    _results().append(content)
    return f"{_COMPUTED}{len(_results()) - 1}"


@caches.per_command
def _results() -> list[bytes]:
    return []


def read(space: str, address: int, size: int) -> bytes:
    """Read elements without calling into the process. Raises Unavailable if that cannot be done."""
    if space.startswith(nested_layouts.SPACE):
        return nested_layouts.read(space, address, size, read)
    if space.startswith(_HELD):
        return bytes.fromhex(space[len(_HELD) :])[address : address + size]
    if space.startswith(_COMPUTED):
        return bytes(_results()[int(space[len(_COMPUTED) :])][address : address + size])
    if space in cuda.SPACES:
        return cuda.read(address, size, space)
    if space == DEVICE:
        if cuda.can_read():
            return cuda.read(address, size)
        if process.is_live():
            raise Unavailable("they are on the GPU; torch-tensor-repr can copy them")
        raise Unavailable("they are on the GPU, and this core file holds no device memory")
    if not process.is_host_memory(address, size):
        where = "were not saved in the core file" if process.is_core() else "are not host memory"
        raise Unavailable(f"the {size:,} bytes at {address:#x} {where}")
    return _read_host(address, size)


@contextmanager
def reader() -> Iterator[Reader]:
    """A reader for one command, which copies device data in the process if it must."""
    with ExitStack() as stack:
        copier: device_copy.Copier | None = None

        def read_or_copy(space: str, address: int, size: int) -> bytes:
            nonlocal copier
            if space.startswith(nested_layouts.SPACE):
                return nested_layouts.read(space, address, size, read_or_copy)
            if space != DEVICE or cuda.can_read() or not process.is_live():
                return read(space, address, size)
            if copier is None:
                copier = stack.enter_context(device_copy.copier(address))
            return copier.read(address, size)

        yield read_or_copy
