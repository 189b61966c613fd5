"""How the worker reads the program's memory: a GPU's by itself if it can, the rest by asking."""

from __future__ import annotations

from ..errors import Unavailable
from ..ipc.shared_gpu import SharedGpu
from ..ipc.workers import Asker
from ..system import log
from ..tensors.array import DEVICE

# cuda-gdb reads about this much in the time that it takes to make a context.
_WORTH_A_CONTEXT = 16 << 20
_SIGN_OF_MORE = 1 << 20


class Reading:
    """It lasts as long as the worker, and so may its context, but no memory stays open."""

    def __init__(self, asker: Asker) -> None:
        self.gpu = SharedGpu(asker.share)
        self._asker = asker
        self._device_bytes = 0
        self.is_in_parts = False  # Whether one large read means that many more will follow.

    def read(self, space: str, address: int, size: int) -> bytes:
        self._asker.count_read(size)
        if space != DEVICE or not size:
            return self._asker.read(space, address, size)
        self._device_bytes += size
        expects_more = self.is_in_parts and size >= _SIGN_OF_MORE
        if self.gpu.has_context or expects_more or self._device_bytes >= _WORTH_A_CONTEXT:
            with log.expected(Unavailable):
                return self.gpu.read(address, size)
            return self._asker.read(space, address, size)
        try:
            return self._asker.read(space, address, size)
        except Unavailable:  # Plain gdb cannot read it after a fault, nor with no call.
            with log.expected(Unavailable):
                return self.gpu.read(address, size)
            raise

    def leave_gpu(self) -> None:
        self._device_bytes = 0
        self.gpu.leave()
