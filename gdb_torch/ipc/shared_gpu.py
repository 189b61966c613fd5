"""Opens another process's GPU memory, in a CUDA context of this process's own.

That works while the other is stopped, or a fault has frozen its GPU. It does not work for memory
that has no handle, nor on a GPU that has no room for another context.
"""

from __future__ import annotations

import array
import ctypes
import os
import socket
import threading
from concurrent.futures import Future, wait
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Callable, NamedTuple

from ..errors import Unavailable
from ..system import log
from .sharing_abi import NO_DESCRIPTOR, SharedMemory

# It gives the allocation that has an address, or raises Unavailable. The caller closes the
# descriptor, if there is one.
Share = Callable[[int], SharedMemory]

_LAZY_PEER_ACCESS = _FILE_DESCRIPTOR = _ON_A_DEVICE = _READ_ONLY = 1  # The driver's constants.
_CONTEXT_SECONDS = 10

_Word = ctypes.c_uint64


def send_descriptor(connection: socket.socket, descriptor: int) -> None:
    attached = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [descriptor]))
    connection.sendmsg([b"\0"], [attached])


def receive_descriptor(connection: socket.socket) -> int:
    """One byte comes, with a descriptor if there is one."""
    descriptors = array.array("i")
    with log.expected(OSError):
        _, attached, *_ = connection.recvmsg(1, socket.CMSG_LEN(descriptors.itemsize))
        for *_, content in attached:
            descriptors.frombytes(content)
    return descriptors[0] if descriptors else NO_DESCRIPTOR


class _IpcHandle(ctypes.Structure):
    _fields_ = (("content", ctypes.c_ubyte * 64),)


class _Context:
    def __init__(self) -> None:
        self.device, self.handle = ctypes.c_int(), ctypes.c_void_p()
        self.kernels: dict[str, ctypes.c_void_p] = {}
        self.scratch, self.scratch_size = _Word(), 0


class _Opened(NamedTuple):
    start: int  # This and the next are the other process's addresses.
    end: int
    own_start: int
    context: _Context


class SharedGpu:
    """Call `close_memory` before the other process goes on, because it may free what is open."""

    def __init__(self, share: Share) -> None:
        self.share = share
        self._opened: list[_Opened] = []
        self._closing = ExitStack()
        self._contexts: dict[bytes, _Context] = {}
        self._making = threading.Lock()  # It is held for as long as the driver makes a context.

    @property
    def has_context(self) -> bool:
        return any(context.handle for context in self._contexts.values())

    def read(self, address: int, size: int) -> bytes:
        _, start = self._enter(address, size)
        return self._copy(start, size)

    def run(
        self,
        kernel: tuple[str, bytes],
        grid: tuple[int, int],
        span: tuple[int, int],
        job_for: Callable[[int, int], ctypes.Structure],
        result_size: int,
    ) -> bytes:
        """Run a kernel, given as its name and its PTX, in so many blocks of so many threads.

        `span` is the address and the size of what it reads. `job_for` makes its argument from this
        process's address for that, and from that of the bytes which are then returned.
        """
        context, start = self._enter(*span)
        name, ptx = kernel
        if name not in context.kernels:
            module, function = ctypes.c_void_p(), ctypes.c_void_p()
            self._call("cuModuleLoadData", ctypes.byref(module), ptx)
            self._call("cuModuleGetFunction", ctypes.byref(function), module, name.encode())
            context.kernels[name] = function
        if context.scratch_size < result_size:
            self._call("cuMemAlloc_v2", ctypes.byref(context.scratch), _Word(result_size))
            context.scratch_size = result_size
        job = job_for(start, context.scratch.value)
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(job))
        shape = (grid[0], 1, 1, grid[1], 1, 1)
        self._call("cuLaunchKernel", context.kernels[name], *shape, 0, None, parameters, None)
        return self._copy(context.scratch.value, result_size)

    def close_memory(self) -> None:
        self._opened.clear()
        self._closing.close()

    def leave(self) -> None:
        """Give the GPUs back the memory that the contexts take."""
        self.close_memory()
        while self._contexts:
            self._release(self._contexts.popitem()[1])

    def _copy(self, start: int, size: int) -> bytes:
        content = bytes(size)  # Nothing else has it yet, so the driver may fill it in place.
        self._call("cuMemcpyDtoH_v2", content, _Word(start), _Word(size))
        return content

    def _enter(self, address: int, size: int) -> tuple[_Context, int]:
        """Make the memory's context this thread's, and give the memory's address in it."""
        end = address + size
        known = (each for each in self._opened if each.start <= address and end <= each.end)
        opened = next(known, None) or self._open(address, end)
        self._call("cuCtxSetCurrent", opened.context.handle)
        return opened.context, opened.own_start + address - opened.start

    def _open(self, address: int, end: int) -> _Opened:
        """A tensor in an expandable segment may lie across several allocations."""
        pieces: list[SharedMemory] = []
        with ExitStack() as descriptors:
            while not pieces or address < end:
                piece = self.share(address)
                pieces.append(piece)
                address = piece.start + piece.size
                if piece.descriptor != NO_DESCRIPTOR:
                    descriptors.callback(os.close, piece.descriptor)
                elif len(pieces) > 1 or address < end:
                    raise Unavailable("the bytes are not all in one allocation")
            first = pieces[0]
            context = self._context_on(first.bus_id)
            self._call("cuCtxSetCurrent", context.handle)
            if first.descriptor == NO_DESCRIPTOR:
                own_start = self._open_handle(context, first)
            else:
                own_start = self._map(context, pieces)
        self._opened.append(_Opened(first.start, address, own_start, context))
        return self._opened[-1]

    def _open_handle(self, context: _Context, shared: SharedMemory) -> int:
        start, handle = _Word(), _IpcHandle.from_buffer_copy(bytes(shared.handle))
        self._call("cuIpcOpenMemHandle_v2", ctypes.byref(start), handle, _LAZY_PEER_ACCESS)
        self._closing.callback(self._undo, context, "cuIpcCloseMemHandle", start)
        return start.value

    def _map(self, context: _Context, pieces: list[SharedMemory]) -> int:
        start, whole, zero = _Word(), _Word(sum(piece.size for piece in pieces)), _Word(0)
        self._call("cuMemAddressReserve", ctypes.byref(start), whole, zero, zero, zero)
        self._closing.callback(self._undo, context, "cuMemAddressFree", start, whole)
        for piece in pieces:
            memory, file = _Word(), ctypes.c_void_p(piece.descriptor)
            place, size = _Word(start.value + piece.start - pieces[0].start), _Word(piece.size)
            self._call(
                "cuMemImportFromShareableHandle", ctypes.byref(memory), file, _FILE_DESCRIPTOR
            )
            self._closing.callback(self._undo, context, "cuMemRelease", memory)
            self._call("cuMemMap", place, size, zero, memory, zero)
            self._closing.callback(self._undo, context, "cuMemUnmap", place, size)
        access = (ctypes.c_int * 3)(_ON_A_DEVICE, context.device.value, _READ_ONLY)
        self._call("cuMemSetAccess", start, whole, access, _Word(1))
        return start.value

    def _context_on(self, bus_id: bytes) -> _Context:
        """The program may have numbered its GPUs in another way.

        A GPU that cannot switch away from a stopped kernel would keep us waiting for ever.
        """
        if bus_id not in self._contexts:
            self._contexts[bus_id] = _Context()
            if self._making.acquire(blocking=False):
                made: Future[_Context] = Future()
                threading.Thread(target=self._make, args=(bus_id, made), daemon=True).start()
                if wait([made], _CONTEXT_SECONDS).done:
                    self._contexts[bus_id] = made.result()
                else:
                    made.add_done_callback(lambda late: self._release(late.result()))
        if not self._contexts[bus_id].handle:
            raise Unavailable("no second context could be made on the GPU")
        return self._contexts[bus_id]

    def _make(self, bus_id: bytes, made: Future[_Context]) -> None:
        context, handle = _Context(), ctypes.c_void_p()
        with log.expected(Unavailable):
            self._call("cuInit", 0)
            self._call("cuDeviceGetByPCIBusId", ctypes.byref(context.device), bus_id)
            self._call("cuDevicePrimaryCtxRetain", ctypes.byref(handle), context.device)
            context.handle = handle
        self._making.release()
        made.set_result(context)

    def _release(self, context: _Context) -> None:
        if context.handle:
            self._undo(context, "cuDevicePrimaryCtxRelease_v2", context.device)

    @cached_property
    def _driver(self) -> ctypes.CDLL:
        return ctypes.CDLL("libcuda.so.1")

    def _undo(self, context: _Context, function: str, *arguments: Any) -> None:
        with log.expected(Unavailable):
            self._call("cuCtxSetCurrent", context.handle)
            self._call(function, *arguments)

    def _call(self, function: str, *arguments: Any) -> None:
        try:
            status = getattr(self._driver, function)(*arguments)
        except (OSError, AttributeError) as error:  # There is no driver, or it is too old.
            raise Unavailable(str(error)) from None
        if status:
            raise Unavailable(f"{function} failed with CUDA error {status}")
