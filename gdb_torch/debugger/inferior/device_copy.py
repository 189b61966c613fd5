"""Plain gdb's only way to device memory: the CUDA driver copies it to the host, in the process."""

from __future__ import annotations

import struct
from contextlib import ExitStack, contextmanager
from typing import Iterator

import gdb

from ...errors import Unavailable
from ...system import log
from ..gdbapi import output
from . import calls, frames, process

_CHUNK = 64 << 20
_SMALL = 4096  # The scratch area begins with room for the driver's small results.
_DEVICE_ORDINAL = 9  # CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
_RELAXED_CAPTURE = 2  # CU_STREAM_CAPTURE_MODE_RELAXED
_INVALID_VALUE = 1
_FAULTS = range(700, 720)


def _driver(function: str, *arguments: int) -> None:
    """Call a function of the CUDA driver, and raise Unavailable if it reports an error."""
    status = calls.call(function, *arguments, returns="int")
    if status == _INVALID_VALUE:
        raise Unavailable("the CUDA driver does not know this memory: it may have been freed")
    if status in _FAULTS:
        raise Unavailable(
            f"a kernel has faulted (CUDA error {status}), and only cuda-gdb reads memory after that"
        )
    if status:
        raise Unavailable(f"{function} failed with CUDA error {status}; cuda-gdb needs no call")


def _undo(function: str, *arguments: int) -> None:
    with log.expected(Unavailable):
        _driver(function, *arguments)


def _refuse_inside_driver() -> None:
    """A thread stopped in the driver may hold the lock that the copy needs."""
    with frames.selection_kept():
        for thread in gdb.selected_inferior().threads():
            thread.switch()
            if frames.is_calling_driver():
                raise Unavailable(
                    f"thread {thread.num} is inside the CUDA driver, so a copy could deadlock; "
                    "cuda-gdb needs no copy"
                )


class Copier:
    """Reads device memory by having the driver copy it to a buffer in the process."""

    def __init__(self, buffer: int) -> None:
        self._buffer = buffer

    def read(self, address: int, size: int) -> bytes:
        parts = []
        for start in range(0, size, _CHUNK):
            count = min(_CHUNK, size - start)
            _driver("cuMemcpyDtoH_v2", self._buffer, address + start, count)
            parts.append(bytes(gdb.selected_inferior().read_memory(self._buffer, count)))
        return b"".join(parts)


@contextmanager
def copier(address: int) -> Iterator[Copier]:
    """A copier in the context of the device that holds `address`, whichever thread is stopped."""
    inferior = gdb.selected_inferior()
    with ExitStack() as stack:
        try:
            if not process.library("libcuda.so"):
                raise Unavailable("the process has not loaded the CUDA driver")
            _refuse_inside_driver()
            stack.enter_context(calls.calling())
        except Unavailable as error:
            raise Unavailable(f"cannot copy device memory: {error}") from None
        result = stack.enter_context(calls.scratch(_SMALL + _CHUNK))

        def read_result(code: str) -> int:
            return int(struct.unpack_from(code, inferior.read_memory(result, 8))[0])

        # Otherwise the copy would spoil a CUDA graph that is being captured.
        mode = result + 16
        inferior.write_memory(mode, struct.pack("i", _RELAXED_CAPTURE))
        _driver("cuThreadExchangeStreamCaptureMode", mode)
        stack.callback(_undo, "cuThreadExchangeStreamCaptureMode", mode)
        _driver("cuPointerGetAttribute", result, _DEVICE_ORDINAL, address)
        device = read_result("i")
        _driver("cuDevicePrimaryCtxRetain", result, device)
        stack.callback(_undo, "cuDevicePrimaryCtxRelease_v2", device)
        _driver("cuCtxPushCurrent_v2", read_result("q"))
        stack.callback(_undo, "cuCtxPopCurrent_v2", result)
        output.note("called cuMemcpyDtoH in the process to copy device memory")
        yield Copier(result + _SMALL)
