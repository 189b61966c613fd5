"""Lets the program read its own memory and what its agent keeps, as a debugger would."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from pathlib import Path
from types import FrameType
from typing import Any, Mapping

from ..agent import abi, loading
from ..agent.operator_log import OperatorLog
from ..cpython.pyframes import OwnThread
from ..errors import Unavailable
from ..program import regions
from ..program.interpreter import Interpreter
from ..program.local import LocalProgram
from ..program.regions import Region
from ..system import log, procfs
from ..tensors.array import HOST
from ..tensors.objects import Objects

_PACKAGE = __name__.partition(".")[0]
_SCALAR_TYPE = 16  # Where a torch.dtype has its number.


class OwnHostMemory(LocalProgram):
    """It needs no agent. The thread that asks counts as the stopped one."""

    is_stopped = False

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.objects = Objects(lambda address, size: self.read(HOST, address, size))

    def read(self, space: str, address: int, size: int) -> bytes:
        with log.expected(OSError, OverflowError), open("/proc/self/mem", "rb", 0) as memory:
            content = os.pread(memory.fileno(), size, address)
            if space == HOST and len(content) == size:
                return content
        raise Unavailable(f"cannot read the memory at {address:#x}")

    def mappings(self) -> list[Region]:
        return regions.parse(Path("/proc/self/maps").read_bytes())

    def environment(self) -> dict[str, str]:
        return procfs.environment("self")

    def executable(self) -> str:
        return sys.executable

    def pthread(self) -> int:
        return threading.get_ident()

    @property
    def python(self) -> Interpreter:
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_globals.get("__name__", "").startswith(f"{_PACKAGE}."):
            frame = frame.f_back
        own = OwnThread(self.pthread(), id(frame) if frame else 0)
        return self._interpreter(own)


class OwnMemory(OwnHostMemory):
    """It reads through the agent, and so can read a GPU's memory too."""

    def __init__(self, library: ctypes.PyDLL, torch: Any) -> None:
        super().__init__()
        self._library = library
        self.log = OperatorLog(self.objects, self.agent_symbol(abi.SYMBOL) or 0)
        self._dtype_names = {
            ctypes.c_int8.from_address(id(each) + _SCALAR_TYPE).value: str(each).rpartition(".")[2]
            for each in vars(torch).values()
            if type(each) is torch.dtype
        }

    @property
    def dtype_names(self) -> Mapping[int, str]:
        """They need no layout, which would have to be measured for an unknown torch."""
        return self._dtype_names

    def agent_symbol(self, name: str, check: str = "") -> int | None:
        library = loading.checks.get(check) if check else self._library
        return ctypes.addressof(ctypes.c_char.in_dll(library, name)) if library else None

    def read(self, space: str, address: int, size: int) -> bytes:
        content = ctypes.create_string_buffer(size)
        if not self._library.gdb_torch_read(space != HOST, address, size, content):
            raise Unavailable(f"cannot read the memory at {address:#x}")
        return content.raw
