"""The name of a kernel, from the mangled one that the CUDA driver has given the agent."""

from __future__ import annotations

from ..failures import stacks
from ..program.program import Program
from ..system import log

_LONGEST_NAME = 4096


def at(program: Program, address: int) -> str:
    return stacks.short_name(_demangled(program.objects.text(address, _LONGEST_NAME)))


def _demangled(name: str) -> str:
    """The C++ runtime does this. The few bytes of its answer are not freed."""
    if name.startswith("_Z"):
        with log.expected(OSError, ImportError):  # A debugger's Python may have no ctypes.
            import ctypes

            demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
            demangle.restype = ctypes.c_char_p
            if answer := demangle(name.encode(), None, None, None):
                return str(answer.decode(errors="replace"))
    return name
