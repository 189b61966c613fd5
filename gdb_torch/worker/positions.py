"""How far a running process has got: something that changes with progress, and not with a wait."""

from __future__ import annotations

import hashlib
import os
import re
import resource
import select
import signal
import time
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Callable, Iterator, cast

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from ..errors import PtraceDenied, Unavailable
from ..failures.stacks import is_users_python
from ..ipc.operator_log import SYMBOL, OperatorLog
from ..ipc.protocol import PythonFrame, PythonStacks
from ..system import libraries, log, procfs
from ..tensors.caching import CachedObjects
from ..tensors.objects import Objects
from ..tensors.pyclasses import PyClasses
from ..tensors.pyframes import PyFrames
from ..tensors.pyobjects import PyObjects
from ..tensors.pythreads import PyThreads
from . import pystacks

_SPARE_BYTES = 1 << 30
_LONGEST_SAMPLE_SECONDS = 20
_MOST_VARIABLES, _MOST_ATTRIBUTES = 500, 200
_DENIED = b"denied"
# Python's own ways to wait. They wake now and then to move a deadline, as an idle worker does.
_WAITING = re.compile(
    r"/python3[^/]*/(multiprocessing/(connection|queues|popen_\w+|synchronize)|selectors|queue"
    r"|threading|subprocess|concurrent/futures/_base|asyncio/base_events)\.py$"
)
_WAITS_FOR_A_THREAD = ("join", "get", "result", "as_completed")


def of_process(pid: int, on_denied: Callable[[int], None]) -> object:
    """That is its Python frames with their variables, which tell a loop from a wait at one line.

    Raises OSError if the process has gone.
    """
    if procfs.status(pid).get("State", "").startswith(("t", "T")):  # A breakpoint is no hang.
        return time.monotonic()
    runtime = _address_of(pid, "_PyRuntime", libraries.is_interpreter)
    version = _address_of(pid, "Py_Version", libraries.is_interpreter)  # New in Python 3.11.
    frames = _sample_in_a_fork(lambda: _sample(pid, runtime, version))
    if frames == _DENIED:
        on_denied(pid)
    if frames not in (b"", _DENIED):
        return frames
    # Processor time is the last resort, because a host that waits for a kernel spins.
    return _place_in_log(pid) or procfs.processor_seconds(pid)


def _sample_in_a_fork(sample: Callable[[], bytes]) -> bytes:
    """A digest of the process's frames, or nothing if they cannot be read.

    In a process that is running, pystack may take any bytes for a size or a pointer, and then crash
    or ask for all the machine's memory. So it runs in a fork with limits.
    """
    incoming, outgoing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            _limit_this_process()
            os.write(outgoing, sample())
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


def _sample(pid: int, runtime: int, version: int) -> bytes:
    """Another thread may only be a heartbeat, so it counts only while the main one waits for it."""
    try:
        stacks = _stacks(pid, runtime, version)
    except PtraceDenied:
        return _DENIED
    except Unavailable as error:
        log.logger.debug("process %d has no Python frames to compare: %s", pid, error)
        return b""
    if pid not in stacks:
        return b""
    main = stacks.pop(pid)
    others = [stacks[tid] for tid in sorted(stacks)]
    position: list[object] = [_without_waits(main)]
    if any(_is_waiting(each) and each["function"] in _WAITS_FOR_A_THREAD for each in main[:4]):
        position += map(_without_waits, others)
    if not any(is_users_python(frame["file"]) for frames in others for frame in frames):
        position += _counters(pid, runtime, version)  # Then only the main thread changes them.
    return hashlib.sha256(ascii(position).encode()).digest()


def _stacks(pid: int, runtime: int, version: int) -> dict[int, list[PythonFrame]]:
    with log.expected(Unavailable, OSError), _memory_of(pid) as memory:
        reader = PyThreads(memory, _objects(memory, version), runtime)
        if reader.has_unusual_names():
            return {
                thread.tid: [cast(PythonFrame, frame._asdict()) for frame in thread.frames]
                for thread in reader.read(with_variables=True)
            }
    threads = pystacks.threads(PythonStacks(pid, with_variables=True))
    return {thread["tid"]: thread["frames"] for thread in threads}


def _objects(memory: Objects, version: int) -> PyObjects:
    return PyObjects(memory, (3, memory.number("B", version + 2) if version else 10))


def _is_waiting(frame: PythonFrame) -> bool:
    return bool(_WAITING.search(frame["file"]))


def _without_waits(frames: list[PythonFrame]) -> list[PythonFrame]:
    return [frame for frame in frames if not _is_waiting(frame)]


def _counters(pid: int, runtime: int, version: int) -> list[object]:
    """What pystack leaves out of the user's frames in the main thread: globals and attributes.

    The arguments are the addresses of `_PyRuntime` and `Py_Version`.
    """
    with log.expected(Unavailable, OSError), _memory_of(pid) as memory:
        objects = _objects(memory, version)
        reader, classes = PyFrames(memory, objects), PyClasses(objects)
        main_stack = next(reversed(reader.every_stack(runtime)), [])
        frames = [frame for frame in main_stack if is_users_python(frame.file)]
        values = [value for frame in frames for value in reader.locals_of(frame).values()]
        for namespace in dict.fromkeys(frame.globals for frame in frames):
            values += objects.entries(namespace).values()
        return [_state_of(value, objects, classes) for value in values[:_MOST_VARIABLES] if value]
    return []


def _state_of(value: int, objects: PyObjects, classes: PyClasses) -> object:
    """A number's value. For anything else, its address and the integers among its attributes."""
    with log.expected(Unavailable):
        kind = objects.type_name(value)
        if kind in ("int", "float"):
            return objects.number(value)
        if kind == "dict":
            members = objects.entries(value, _MOST_ATTRIBUTES)
        elif kind in ("module", "type", "function"):
            return value
        else:
            members = classes.instance_dict(value)
        addresses = list(members.values())[:_MOST_ATTRIBUTES]
        return value, [objects.number(at) for at in addresses if objects.type_name(at) == "int"]
    return value


def _place_in_log(pid: int) -> object:
    """How far the agent's log has got, if a call with a CUDA tensor is running. Otherwise None."""
    with log.expected(Unavailable, OSError), _memory_of(pid) as memory:
        if address := _address_of(pid, SYMBOL, libraries.is_agent):
            return OperatorLog(memory, address).progress_on_gpu()
    return None


@contextmanager
def _memory_of(pid: int) -> Iterator[Objects]:
    with open(f"/proc/{pid}/mem", "rb", 0) as file:

        def read(address: int, size: int) -> bytes:
            with log.expected(OSError, OverflowError):
                content = os.pread(file.fileno(), size, address)
                if len(content) == size:
                    return content
            raise Unavailable(f"cannot read the memory at {address:#x}")

        yield CachedObjects(read)


def _address_of(pid: int, symbol: str, may_define: Callable[[str], bool]) -> int:
    """The address of a symbol in one of the files whose path is accepted, or 0."""
    for line in Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines():
        start, _, offset, _, _, *path = line.split(maxsplit=5)
        if path and not int(offset, 16) and may_define(path[0]):
            place = _offset_of(symbol, path[0])
            if place:
                return int(start.partition("-")[0], 16) + place
    return 0


@lru_cache(maxsize=None)
def _offset_of(symbol: str, path: str) -> int:
    """Its distance from the start of the loaded file, or 0 if the file does not define it."""
    with log.expected(ELFError, OSError), open(path, "rb") as file:
        elf = ELFFile(file)
        table = elf.get_section_by_name(".dynsym")
        found = table.get_symbol_by_name(symbol) if isinstance(table, SymbolTableSection) else None
        if found and found[0]["st_shndx"] != "SHN_UNDEF":
            return int(found[0]["st_value"] - next(elf.iter_segments("PT_LOAD"))["p_vaddr"])
    return 0
