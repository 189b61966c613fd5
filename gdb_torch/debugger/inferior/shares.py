"""The handles by which the worker opens the program's GPU memory. The agent has made them."""

from __future__ import annotations

import bisect
import ctypes
import os
from functools import cached_property

import gdb

from ...errors import Unavailable
from ...ipc.sharing_abi import NO_DESCRIPTOR, SYMBOL, SharedMemory, Shares
from ...program.exports import Exports
from ...tensors.array import DEVICE, Reader
from ..gdbapi import settings
from . import cuda, memory, process

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438  # System calls, from Linux 5.6.
_MOST_ENTRIES = 1 << 16


class Sharer:
    """It serves one request of the worker's, during which the program stays stopped."""

    def __init__(self, read: Reader) -> None:
        self._read = read
        self._has_waited = False

    def share(self, address: int) -> SharedMemory:
        starts, entries = self._listed
        at = bisect.bisect_right(starts, address) - 1
        if at < 0 or address >= entries[at].start + entries[at].size:
            raise Unavailable(f"the agent has no handle for the GPU's memory at {address:#x}")
        self._wait_for_kernels(address)
        shared = SharedMemory.from_buffer_copy(entries[at])
        if shared.descriptor != NO_DESCRIPTOR:
            shared.descriptor = _copy_of_descriptor(shared.descriptor)
        return shared

    def _wait_for_kernels(self, address: int) -> None:
        """Only cuda-gdb stops them. Plain gdb's own copy waits for them, so it goes first."""
        if not (self._has_waited or cuda.can_read() or process.launches_block()):
            self._read(DEVICE, address, 1)
        self._has_waited = True

    @cached_property
    def _listed(self) -> tuple[list[int], list[SharedMemory]]:
        is_possible = settings.share_gpu.value and process.is_local()
        agent = process.library("libgdb_torch_agent.so") if is_possible else None
        address = Exports(memory.objects, [agent], "").address_of(SYMBOL) if agent else None
        if not address:
            return [], []
        root = Shares.read(memory.objects.read, address)
        count = min(root.count, _MOST_ENTRIES)
        entries = SharedMemory.read_many(memory.objects.read, root.entries, count)
        shared = [entry for entry in entries if entry.size and entry.bus_id]
        shared.sort(key=lambda entry: entry.start)
        return [entry.start for entry in shared], shared


def _copy_of_descriptor(descriptor: int) -> int:
    """Linux gives another process's descriptor only to one that may trace it."""
    call = ctypes.CDLL(None, use_errno=True).syscall
    owner = call(_PIDFD_OPEN, gdb.selected_inferior().pid, 0)
    copy = -1
    if owner >= 0:
        copy = call(_PIDFD_GETFD, owner, descriptor, 0)
        os.close(owner)
    if copy < 0:
        reason = os.strerror(ctypes.get_errno())
        raise Unavailable(f"the descriptor of the GPU's memory cannot be had: {reason}")
    return copy
