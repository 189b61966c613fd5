"""The messages between a held process and its attendant.

csrc/agent/abi/standby.h describes them.
"""

from __future__ import annotations

import select
import socket
from typing import Iterator

from ..errors import Unavailable
from ..failures.rank_file import RankFile
from ..system import log, paths
from .held_abi import LARGEST_COPY, PAGE, Notice, Request, Wish
from .settings import Standby
from .shared_gpu import receive_descriptor
from .sharing_abi import NO_DESCRIPTOR, SharedMemory

# During a hold for an exception, this attribute of `sys` has the address of a text. It is empty, or
# the JSON of the failure in the worker that the exception has come from.
FROM_A_WORKER = "_gdb_torch_from_a_worker"

_LARGEST_KEPT = 1 << 16
_YEARS = 1 << 30  # In seconds.
_QUIET_SECONDS, _SHARING_SECONDS = 0.2, 5


def rank_file(settings: Standby) -> RankFile:
    rank, world_size = settings.rank or (0, 1)
    folder = settings.rank_folder or settings.report
    return RankFile(folder, rank, world_size, settings.leader_started, settings.leader)


def orders(settings: Standby, is_leader: bool, catches_device_faults: bool) -> str:
    """What `stand_by` in csrc/agent/standby/standby.cpp takes."""
    keeps_report, python = is_leader and bool(settings.report), settings.python
    # After a kernel's fault this also bounds the life of the process, but a plugin's may go on.
    seconds = _YEARS if settings.inbox else int(settings.hold) + 1
    words = [seconds, int(keeps_report), int(catches_device_faults)]
    attendant = [python, "-I", "-S", paths.LOADER, "launcher.attendant", settings.to_json()]
    watch = [python, "-E", paths.LOADER, "worker.hang_watch", "parent", settings.hang_after]
    if not (is_leader and settings.hang_after):
        watch = []
    return "".join(f"{word}\x1f" for word in (*words, *attendant, "", *watch, ""))


class HeldProcess:
    """The attendant's end of the socket. Each method raises Unavailable if the process has gone."""

    def __init__(self, connection: socket.socket, notice: Notice | None = None) -> None:
        """`notice` is given if another process has received it already."""
        self.connection = connection
        self._pages: dict[int, bytes | None] = {}
        self.notice = notice or Notice.from_buffer_copy(self._receive(Notice.SIZE))

    def _request(self, wish: Wish, first: int = 0, second: int = 0) -> None:
        try:
            self.connection.sendall(bytes(Request(wish, first, second)))
        except OSError:
            raise Unavailable("the process has ended") from None

    def _receive(self, size: int) -> bytes:
        answer = bytearray()
        with log.expected(OSError):
            while len(answer) < size:
                part = self.connection.recv(size - len(answer), socket.MSG_WAITALL)
                if not part:
                    break
                answer += part
        if len(answer) < size:
            raise Unavailable("the process has ended")
        return bytes(answer)

    def read(self, address: int, size: int) -> bytes:
        """This needs no debugger, and no right to trace the process."""
        if not 0 <= address <= address + size < 1 << 62:
            raise Unavailable(f"cannot read the memory at {address:#x}")
        first, end = address - address % PAGE, address + size
        if end <= first + PAGE and (kept := self._pages.get(first)):
            return kept[address - first : end - first]
        content: list[bytes] = []
        if size <= _LARGEST_KEPT:
            pages: Iterator[bytes | None] = map(self._kept_page, range(first, end, PAGE))
        else:
            pages = self._fetch(first, end)
        for page in pages:
            if page is None:
                unread = max(address, first + PAGE * len(content))
                raise Unavailable(f"cannot read the memory at {unread:#x}")
            content.append(page)
        return b"".join(content)[address - first : end - first]

    def _kept_page(self, address: int) -> bytes | None:
        if address not in self._pages:
            self._pages[address] = next(self._fetch(address, address + PAGE))
        return self._pages[address]

    def _fetch(self, first: int, end: int) -> Iterator[bytes | None]:
        """Each page comes with a byte that says whether it could be read."""
        for start in range(first, end, LARGEST_COPY):
            count = len(range(start, min(end, start + LARGEST_COPY), PAGE))
            self._request(Wish.READ, start, count)
            answer = self._receive(count * (PAGE + 1))
            for at in range(0, len(answer), PAGE + 1):
                yield answer[at : at + PAGE] if answer[at + PAGE] else None

    def maps(self) -> bytes:
        """The content of its /proc/self/maps, which another process may not be allowed to open."""
        self._request(Wish.MAPS)
        descriptor = receive_descriptor(self.connection)
        if descriptor == NO_DESCRIPTOR:
            raise Unavailable("the process cannot open the list of its mappings")
        with open(descriptor, "rb") as file:
            return file.read()

    def share_device_memory(self, address: int) -> SharedMemory:
        """The allocation that has this address."""
        self._request(Wish.SHARE, address)
        descriptor = receive_descriptor(self.connection)
        shared = SharedMemory.from_buffer_copy(self._receive(SharedMemory.SIZE))
        if not shared.start <= address < shared.start + shared.size:
            raise Unavailable(f"the GPU's memory at {address:#x} cannot be shared")
        shared.descriptor = descriptor
        return shared

    def share_with_debugger(self) -> None:
        """Have the agent make the handles of the GPU's memory, as it does under a debugger."""
        self._request(Wish.SHARE_ALL)
        if select.select([self.connection], [], [], _SHARING_SECONDS)[0]:
            self._receive(1)

    def copy_from_device(self, address: int, size: int) -> bytes:
        parts = []
        for start in range(address, address + size, LARGEST_COPY):
            count = min(address + size - start, LARGEST_COPY)
            self._request(Wish.COPY, start, count)
            if self._receive(1) != b"\1":
                raise Unavailable("they are on the GPU, and the CUDA driver did not give them")
            parts.append(self._receive(count))
        return b"".join(parts)

    def park_threads(self) -> None:
        """Keep the program's threads where they are, for good."""
        self._request(Wish.PARK)

    def answers_within(self, seconds: float) -> bool:
        """A process that has ended counts as one that answers. Ask nothing more after this."""
        with log.expected(Unavailable):
            self._request(Wish.READ, 0, 1)
            return bool(select.select([self.connection], [], [], seconds)[0])
        return True

    def discard_answers(self) -> None:
        """Call this when a reader has been killed, or the process may wait to send it the rest."""
        with log.expected(OSError):
            while select.select([self.connection], [], [], _QUIET_SECONDS)[0]:
                if not self.connection.recv(LARGEST_COPY):
                    return

    def end_with(self, status: int, is_final: bool = False) -> None:
        """Say how the process is to end after a signal. This also renews its patience.

        Unless it is final, the status counts only if a debugger has seen the signal.
        """
        self._request(Wish.END_WITH, status, int(is_final))
