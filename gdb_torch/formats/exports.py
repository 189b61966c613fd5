"""Saves one array, bit for bit, in the format that the file's suffix names."""

from __future__ import annotations

from pathlib import Path
from typing import Iterable

from ..errors import Error
from ..tensors.array import Array
from . import registry
from .registry import FormatWriter


def _writer_for(suffix: str, name: str) -> FormatWriter:
    writers = registry.writers()
    for writer in writers:
        if suffix.lower() in (writer.suffix, *writer.other_suffixes):
            return writer
    suffixes = registry.alternatives(sorted(writer.suffix for writer in writers))
    raise Error(f"the file's name must end in {suffixes}, unlike {name}")


def check(array: Array, name: str) -> None:
    """Raise Error, with the way out, unless a file of this name can hold the array."""
    writer = _writer_for(Path(name).suffix, name)
    if writer.can_hold(array.dtype):
        return
    able = " or ".join(other.suffix for other in registry.writers() if other.can_hold(array.dtype))
    way_out = f"use {able}" if able else "save its bytes, with --dtype uint8"
    raise Error(f"{writer.suffix} cannot hold {array.dtype.name}; {way_out}")


def write(path: Path, suffix: str, array: Array, content: Iterable[bytes]) -> None:
    """Write the array to `path` in the format of `suffix`. `content` is in row-major order."""
    _writer_for(suffix, path.name).write(path, array, content)
