"""Writes one array as .npy, .pt or .safetensors, bit for bit."""

from __future__ import annotations

from pathlib import Path
from typing import Callable, Iterable

from ..errors import Error
from ..tensors.array import Array
from . import npy, safetensors, torchfile

_HOLDS: dict[str, Callable[[Array], bool]] = {
    ".npy": lambda array: npy.can_hold(array.dtype),
    ".safetensors": lambda array: array.dtype.name in safetensors.CODES,
    ".pt": lambda array: array.dtype.kind != "opaque",
}


def _format_of(suffix: str) -> str:
    return ".pt" if suffix.lower() == ".pth" else suffix.lower()


def check(array: Array, name: str) -> None:
    suffix = _format_of(Path(name).suffix)
    if suffix not in _HOLDS:
        raise Error(f"the file's name must end in .npy, .pt or .safetensors, unlike {name}")
    if not _HOLDS[suffix](array):
        able = " or ".join(other for other, holds in _HOLDS.items() if holds(array))
        way = f"use {able}" if able else "save its bytes, with --dtype uint8"
        raise Error(f"{suffix} cannot hold {array.dtype.name}; {way}")


def write(path: Path, suffix: str, array: Array, content: Iterable[bytes]) -> None:
    """`content` is the elements in row-major order."""
    if _format_of(suffix) == ".pt":
        return torchfile.write(path, array, content)
    with open(path, "wb") as file:
        if _format_of(suffix) == ".npy":
            file.write(npy.header(array))
        else:
            file.write(safetensors.header({"tensor": array}, {"format": "pt"}))
        file.writelines(content)
