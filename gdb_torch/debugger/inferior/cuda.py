"""What only cuda-gdb can do: read device memory, and move between a kernel and the host."""

from __future__ import annotations

import re
import tempfile
from functools import lru_cache

import gdb

from ...errors import Unavailable
from ...system import log
from ..gdbapi import caches, parameters

SPACES = ("shared", "local", "parameter", "constant", "generic")

_NEVER_ALLOCATED = 0x1000
_LARGEST_READ = 32 << 20


@lru_cache(maxsize=None)
def is_cuda_gdb() -> bool:
    return "info cuda" in gdb.execute("complete info cuda", to_string=True).splitlines()


def _read(address: int, size: int, space: str = "global") -> bytes:
    native = getattr(getattr(gdb, "cuda", None), "read_global_memory", None)
    if native and space == "global":
        return bytes(native(address, size))
    with tempfile.NamedTemporaryFile() as file, parameters.changed("max-value-size", None):
        with parameters.changed("language", "c++"):
            value = f"*(@{space} unsigned char*){address:#x}@{size}"
            gdb.execute(f"dump binary value {file.name} {value}", to_string=True)
        return file.read()


@caches.per_stop
def can_read() -> bool:
    """Whether the debugger is attached to a device.

    When it is not, every read gives zeros or garbage, so a read that must fail is the proof.
    """
    if not is_cuda_gdb():
        return False
    try:
        _read(_NEVER_ALLOCATED, 1)
    except RuntimeError as error:  # This includes gdb.error, and only the text tells them apart.
        return "CUDBG_ERROR" in str(error)  # The device answered, rather than gdb for the host.
    return False


def read(address: int, size: int, space: str = "global") -> bytes:
    """Read device memory. Any space but the global one belongs to the focused thread or block."""
    parts = []
    with log.expected(RuntimeError, OverflowError):  # cuda-gdb raises these, as well as gdb.error.
        for start in range(0, size, _LARGEST_READ):
            parts.append(_read(address + start, min(_LARGEST_READ, size - start), space))
    content = b"".join(parts)
    if len(content) != size:
        raise Unavailable(
            f"cannot read {size:,} bytes of {space.replace('global', 'device')} memory at "
            f"{address:#x}: it is not allocated, or was not saved in the core file"
        )
    return content


def space_of(kind: gdb.Type) -> str | None:
    """The address space in the name of a type, as in "@shared float [256]"."""
    found = re.search(rf"@({'|'.join(SPACES)})\b", str(kind)) if focus() else None
    return found.group(1) if found else None


def untagged(address: int) -> int:
    """The address without the class, such as @generic, that cuda-gdb keeps in its top 7 bits."""
    is_tagged = address >> 62 == 1
    return address % (1 << 57) if is_tagged else address


def focus() -> str | None:
    """The command that returns to the focused GPU thread; None when the focus is on the host."""
    if not is_cuda_gdb():
        return None
    try:
        text = gdb.execute("cuda kernel block thread", to_string=True)
    except gdb.error:
        return None
    found = re.search(r"kernel (\d+), block (\(.*?\)), thread (\(.*?\))", text)
    return "cuda kernel {} block {} thread {}".format(*found.groups()) if found else None


def exception() -> str:
    """The exception of the focused GPU thread, in words. It is empty if there is none."""
    lanes = ""
    with log.expected(gdb.error):
        lanes = gdb.execute("info cuda lanes", to_string=True)
    found = re.search(r"^\*.*\) +(?!None)(\S.*?) *$", lanes, re.MULTILINE)
    return found.group(1) if found else ""
