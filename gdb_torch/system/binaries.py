"""What a compiled library contains. Standard library only, for use inside the debugger too."""

from __future__ import annotations

import mmap
import os
import re
import struct
import time
from contextlib import contextmanager
from typing import Iterator, NamedTuple

from ..errors import Unavailable
from . import elf

_FATBIN_MAGIC = 0xBA55ED50
_NATIVE_CODE = 2
_DEBUG_FLAG, _ONE_ARCHITECTURE_FLAG = 0x2, 0x100000


class DeviceCode(NamedTuple):
    """One CUDA source file, compiled for one architecture."""

    architecture: int  # 90 for sm_90.
    native: bool  # Machine code, rather than PTX.
    exact: bool  # As with sm_90a: it runs on no other architecture.
    debug: bool  # Built with -G.
    source: str  # Recorded only with -G or -lineinfo.

    def runs_on(self, gpu: int) -> bool:
        """Whether a GPU of this architecture, such as 90, can run the code."""
        if self.exact:
            return gpu == self.architecture
        same_family = gpu // 10 == self.architecture // 10
        return gpu >= self.architecture and (same_family or not self.native)

    def __str__(self) -> str:
        prefix = "sm" if self.native else "compute"
        suffix = "a" if self.exact else ""
        return f"{prefix}_{self.architecture}{suffix}"


class Binary:
    """A library or a program on disk. Raises Unavailable unless it is a readable ELF image."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self._read = elf.file_reader(path)
        try:
            self.sections = elf.sections(self._read)
        except (IndexError, ValueError, OverflowError):
            raise Unavailable(f"{path} is damaged") from None

    @property
    def is_stripped(self) -> bool:
        return ".symtab" not in self.sections

    @property
    def has_debug_info(self) -> bool:
        return ".debug_info" in self.sections or ".zdebug_info" in self.sections

    @property
    def uses_torch(self) -> bool:
        return self.mentions(b"libc10.so\0", ".dynstr") or self.mentions(b"libtorch", ".dynstr")

    @property
    def has_helper(self) -> bool:
        return self.mentions(b"gdb-torch.autoload", ".debug_gdb_scripts")

    @contextmanager
    def _mapped(self) -> Iterator[mmap.mmap]:
        with open(self.path, "rb") as file, mmap.mmap(
            file.fileno(), 0, prot=mmap.PROT_READ
        ) as view:
            yield view

    def mentions(self, text: bytes, *sections: str) -> bool:
        """Whether any of these sections contains the bytes."""
        with self._mapped() as view:
            found = (self.sections[name] for name in sections if name in self.sections)
            return any(view.find(text, span.start, span.stop) >= 0 for span in found)

    def content(self, section: str) -> bytes:
        """The bytes of a section, which are empty if the file has no such section."""
        span = self.sections.get(section, range(0))
        return self._read(span.start, len(span))

    def may_define(self, function: str) -> bool:
        """Whether a symbol's name holds that of `function`, with or without its namespaces."""
        name = re.sub(r"\[abi:\w+\]", "", function.partition("(")[0])
        parts = re.findall(r"\w+", re.split(r"[<~]|\boperator\b", name)[0])[-2:]
        if parts[:1] == ["std"] or len(set(parts)) == 1:  # Mangling abbreviates these.
            parts = parts[-1:]
        if not parts:
            return False
        spellings = ["".join(f"{len(part)}{part}" for part in parts)]
        if len(parts) == 1:
            spellings.append(f"\0{parts[0]}\0")
        tables = (".dynstr",) if self.is_stripped else (".dynstr", ".strtab")
        return any(self.mentions(spelling.encode(), *tables) for spelling in spellings)

    def may_have_source(self, name: str) -> bool:
        """Whether the line tables of the debug info name a source file with this base name."""
        tables = (".debug_line_str", ".debug_line")
        return self.has_debug_info and self.mentions(f"{name}\0".encode(), *tables)

    def source_names(self) -> set[str]:
        """The base names of the source files in the host's and the device's debug info."""
        text = self.content(".debug_line_str") or self.content(".debug_line")
        found = re.findall(rb"[\w.+-]+\.(?:c|cc|cpp|cxx|cu|cuh|h|hpp)(?=\0)", text)
        device = {os.path.basename(code.source) for code in self.device_code() if code.source}
        return {name.decode() for name in found} | device

    def device_code(self) -> list[DeviceCode]:
        """The entries of the fat binaries that nvcc embedded."""
        found = []
        span = self.sections.get(".nv_fatbin", range(0))
        at = span.start
        with self._mapped() as view:
            while at + 16 <= min(span.stop, len(view)):
                magic, header_size, size = struct.unpack_from("<I2xHQ", view, at)
                if magic != _FATBIN_MAGIC or header_size < 16:
                    at += 8  # Padding.
                    continue
                entry, at = at + header_size, at + header_size + size
                while entry + 64 <= min(at, len(view)):
                    kind, header_size, size, architecture, name_at, name_size, flags = (
                        struct.unpack_from("<H2xIQ12xIIIQ", view, entry)
                    )
                    source = os.fsdecode(view[entry + name_at : entry + name_at + name_size])
                    found.append(
                        DeviceCode(
                            architecture,
                            native=kind == _NATIVE_CODE,
                            exact=bool(flags & _ONE_ARCHITECTURE_FLAG),
                            debug=bool(flags & _DEBUG_FLAG),
                            source=source.rstrip("\0 "),
                        )
                    )
                    entry += max(64, header_size + size)
        return found


def age(path: str) -> str:
    """How long ago a file changed, such as "3 days"."""
    seconds = max(0.0, time.time() - os.path.getmtime(path))
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}s"
    return f"{seconds:.0f} seconds"


def staleness(library: str, source: str) -> str | None:
    """A sentence that says so if `source` changed after `library` was built, or else None."""
    try:
        if os.path.getmtime(source) <= os.path.getmtime(library):
            return None
        return f"{library} was built {age(library)} ago, but {source} changed {age(source)} ago"
    except OSError:
        return None
