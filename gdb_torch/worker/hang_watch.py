"""Watches a program's processes, and gives an alert when none has moved for a time.

Its arguments are the id of their debugger and that time in seconds. Under standby the first is
"parent": the program itself has started it, and gets the alert on this process's standard input.
"""

from __future__ import annotations

import hashlib
import importlib
import os
import resource
import select
import signal
import struct
import sys
import time
from functools import lru_cache
from pathlib import Path
from typing import Callable, Iterator

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from ..errors import PtraceDenied, Unavailable
from ..ipc.alerts import CANNOT_READ, STUCK
from ..ipc.operator_log import SYMBOL, OperatorLog
from ..ipc.protocol import PythonStacks
from ..system import libraries, log, procfs
from ..tensors.objects import Objects
from . import pystacks

_SAMPLES = 10  # How often it looks within the time that counts as a hang.
_SPARE_BYTES = 1 << 30
_LONGEST_SAMPLE_SECONDS = 20
_DENIED = b"denied"


def _descendants(pid: int) -> Iterator[int]:
    with log.expected(OSError):  # Any of them may end at any moment.
        for task in Path(f"/proc/{pid}/task").iterdir():
            for child in map(int, (task / "children").read_text().split()):
                yield child
                yield from _descendants(child)


def _traced(debugger: int) -> list[int]:
    """The program's processes. A child's tracer is its own debugger, not the first one."""
    if os.path.exists(f"/proc/{debugger}/task/{debugger}/children"):
        return [pid for pid in _descendants(debugger) if procfs.tracer(pid)]
    everyone = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    return [pid for pid in everyone if procfs.tracer(pid) == debugger]


def _position(pid: int, on_denied: Callable[[int], None]) -> object:
    """Something that changes whenever the main thread makes progress.

    That is its Python frames with their variables, which tell a loop from a wait at one line.
    """
    state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    if state[0] in "tT":  # It is held at a breakpoint, which is no hang.
        return time.monotonic()
    frames = _sample_in_a_fork(pid)
    if frames == _DENIED:
        on_denied(pid)
    if frames not in (b"", _DENIED):
        return frames
    # Processor time is the last resort, because a host that waits for a kernel spins.
    return _place_in_log(pid) or state[11:13]


def _sample_in_a_fork(pid: int) -> bytes:
    """A digest of the main thread's frames, or nothing if they cannot be read.

    In a process that is running, pystack may take any bytes for a size or a pointer, and then crash
    or ask for all the machine's memory. So it runs in a fork with limits.
    """
    incoming, outgoing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            _limit_this_process()
            os.write(outgoing, _sample(pid))
        finally:
            os._exit(0)
    os.close(outgoing)
    is_ready = select.select([incoming], [], [], _LONGEST_SAMPLE_SECONDS)[0]
    digest = os.read(incoming, 64) if is_ready else b""
    os.close(incoming)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    return digest


def _limit_this_process() -> None:
    size = int(procfs.status("self")["VmSize"].split()[0]) * 1024 + _SPARE_BYTES
    _, most = resource.getrlimit(resource.RLIMIT_AS)
    if most == resource.RLIM_INFINITY or size < most:
        resource.setrlimit(resource.RLIMIT_AS, (size, most))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _sample(pid: int) -> bytes:
    try:
        threads = pystacks.threads(PythonStacks(pid, with_variables=True))
    except PtraceDenied:
        return _DENIED
    except Unavailable as error:
        log.logger.debug("process %d has no Python frames to compare: %s", pid, error)
        return b""
    frames = [thread["frames"] for thread in threads if thread["tid"] == pid]
    return hashlib.sha256(ascii(frames).encode()).digest() if frames else b""


def _place_in_log(pid: int) -> object:
    """How far the agent's log has got, if a call with a CUDA tensor is running. Otherwise None."""
    with log.expected(Unavailable, OSError), open(f"/proc/{pid}/mem", "rb", 0) as memory:

        def read(address: int, size: int) -> bytes:
            return os.pread(memory.fileno(), size, address)

        for line in Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines():
            start, _, offset, _, _, *path = line.split(maxsplit=5)
            if path and libraries.is_agent(path[0]) and not int(offset, 16):
                address = int(start.partition("-")[0], 16) + _offset_of_log(path[0])
                return OperatorLog(Objects(read), address).progress_on_gpu()
    return None


@lru_cache(maxsize=None)
def _offset_of_log(agent: str) -> int:
    with open(agent, "rb") as file:
        table = ELFFile(file).get_section_by_name(".dynsym")
        assert isinstance(table, SymbolTableSection)
        return int((table.get_symbol_by_name(SYMBOL) or [])[0]["st_value"])


def _watch(
    seconds: float, list_processes: Callable[[], list[int] | None], on_denied: Callable[[int], None]
) -> None:
    """It ends when `list_processes` gives None."""
    with log.expected(ImportError):  # Then each fork has it already.
        importlib.import_module("pystack.engine")
    last: dict[int, object] = {}
    since = time.monotonic()
    while True:
        time.sleep(min(5, max(0.2, seconds / _SAMPLES)))
        processes, now = list_processes(), {}
        if processes is None:
            return
        for pid in processes:
            with log.expected(OSError):
                now[pid] = _position(pid, on_denied)
        if now != last or not now:
            last, since = now, time.monotonic()
        elif time.monotonic() - since >= seconds:
            os.write(1, bytes([STUCK]))
            since = time.monotonic()


def _watch_for_debugger(debugger: int, seconds: float) -> None:
    unreadable: set[int] = set()

    def ask_for_access(pid: int) -> None:
        if pid not in unreadable:
            unreadable.add(pid)
            os.write(1, bytes([CANNOT_READ]))

    _watch(seconds, lambda: _traced(debugger) if os.getppid() == debugger else None, ask_for_access)


def _watch_parent(seconds: float) -> None:
    """It keeps none of the program's files open, and leaves the program's family."""
    program = os.getppid()
    started = procfs.start_time(program)
    if os.fork():
        os._exit(0)
    os.setsid()
    os.dup2(0, 1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.write(1, struct.pack("i", os.getpid()))

    def list_processes() -> list[int] | None:
        if procfs.has_ended(program) or procfs.start_time(program) != started:
            return None
        return [program, *filter(_stands_by, _descendants(program))]

    _watch(seconds, list_processes, lambda _: None)


def _stands_by(pid: int) -> bool:
    with log.expected(OSError):
        return b"/libgdb_torch_standby.so" in Path(f"/proc/{pid}/maps").read_bytes()
    return False


def main() -> None:
    owner, seconds = sys.argv[1], float(sys.argv[2])
    if owner == "parent":
        _watch_parent(seconds)
    else:
        _watch_for_debugger(int(owner), seconds)
