"""Reads a held process's GPU memory with no cuda-gdb, even while a fault has frozen its GPU.

The process shares an allocation through a handle, which it gives only to its own attendant. This
process opens the handle in a CUDA context of its own. Some memory cannot be shared, such as the
memory check's, and a GPU may have no room for another context. Then the process copies the bytes
itself, which works only if none of its threads is stuck in the driver with a lock.
"""

from __future__ import annotations

import ctypes
import os
from functools import cached_property
from typing import Any, NamedTuple

from ..errors import Unavailable
from ..ipc.holding import HeldProcess, SharedMemory
from ..system import log

_LAZY_PEER_ACCESS = _FILE_DESCRIPTOR = _ON_A_DEVICE = _READ_ONLY = 1  # The driver's constants.

_Word = ctypes.c_uint64


class _IpcHandle(ctypes.Structure):
    _fields_ = (("content", ctypes.c_ubyte * 64),)


class _Opened(NamedTuple):
    start: int  # This and the next are the held process's addresses.
    end: int
    own_start: int
    context: ctypes.c_void_p


class HeldDevice:
    def __init__(self, process: HeldProcess) -> None:
        self._process = process
        self._opened: list[_Opened] = []
        self._contexts: dict[bytes, tuple[ctypes.c_int, ctypes.c_void_p]] = {}

    def read(self, address: int, size: int) -> bytes:
        with log.expected(Unavailable):
            return self._read_shared(address, size)
        return self._process.copy_from_device(address, size)

    def _read_shared(self, address: int, size: int) -> bytes:
        """A tensor in an expandable segment may lie across several allocations."""
        content, done = ctypes.create_string_buffer(size), 0
        while done < size:
            part = self._holding(address + done)
            count = min(size - done, part.end - address - done)
            source = _Word(part.own_start + address + done - part.start)
            self._call("cuCtxSetCurrent", part.context)
            self._call("cuMemcpyDtoH_v2", ctypes.byref(content, done), source, _Word(count))
            done += count
        return content.raw

    def _holding(self, address: int) -> _Opened:
        known = next((each for each in self._opened if each.start <= address < each.end), None)
        if known:
            return known
        shared = self._process.share_device_memory(address)
        try:
            self._opened.append(self._open(shared))
        finally:
            if shared.descriptor is not None:
                os.close(shared.descriptor)
        return self._opened[-1]

    def _open(self, shared: SharedMemory) -> _Opened:
        device, context = self._context_on(shared.bus_id)
        self._call("cuCtxSetCurrent", context)
        start, size, zero = _Word(), _Word(shared.size), _Word(0)
        if shared.descriptor is None:
            handle = _IpcHandle.from_buffer_copy(shared.handle)
            self._call("cuIpcOpenMemHandle_v2", ctypes.byref(start), handle, _LAZY_PEER_ACCESS)
        else:
            memory, file = _Word(), ctypes.c_void_p(shared.descriptor)
            access = (ctypes.c_int * 3)(_ON_A_DEVICE, device.value, _READ_ONLY)
            self._call(
                "cuMemImportFromShareableHandle", ctypes.byref(memory), file, _FILE_DESCRIPTOR
            )
            self._call("cuMemAddressReserve", ctypes.byref(start), size, zero, zero, zero)
            self._call("cuMemMap", start, size, zero, memory, zero)
            self._call("cuMemSetAccess", start, size, access, _Word(1))
        return _Opened(shared.start, shared.start + shared.size, start.value, context)

    def _context_on(self, bus_id: bytes) -> tuple[ctypes.c_int, ctypes.c_void_p]:
        """The GPU and a context on it. The program may have numbered its GPUs in another way."""
        if bus_id not in self._contexts:
            device, context = self._contexts[bus_id] = ctypes.c_int(), ctypes.c_void_p()
            self._call("cuInit", 0)
            self._call("cuDeviceGetByPCIBusId", ctypes.byref(device), bus_id)
            self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        if not self._contexts[bus_id][1]:
            raise Unavailable("no second context could be made on the GPU")
        return self._contexts[bus_id]

    @cached_property
    def _driver(self) -> ctypes.CDLL:
        return ctypes.CDLL("libcuda.so.1")

    def _call(self, function: str, *arguments: Any) -> None:
        try:
            status = getattr(self._driver, function)(*arguments)
        except (OSError, AttributeError) as error:  # There is no driver, or it is too old.
            raise Unavailable(str(error)) from None
        if status:
            raise Unavailable(f"{function} failed with CUDA error {status}")
