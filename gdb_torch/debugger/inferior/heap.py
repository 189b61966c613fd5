"""Finds every live tensor, and the CUDA allocator's totals, by searching the program's memory."""

from __future__ import annotations

import struct
from contextlib import suppress
from typing import Iterator

from ...errors import Unavailable
from ...tensors import decode
from ...tensors.tensor import Tensor
from ..gdbapi import output
from . import layouts, memory, process, symbols

_CHUNK = 16 << 20
_ALLOCATOR = "c10::cuda::CUDACachingAllocator::allocator"
_STATISTICS = 6  # Of DeviceStats' first members, the last two are allocated and reserved bytes.


def storage_of(tensor: Tensor) -> tuple[int, int]:
    """Its storage's data and size."""
    at = layouts.current().offsets
    return memory.objects.pointer(tensor.storage + at.data), memory.objects.number(
        "q", tensor.storage + at.nbytes
    )


def live_tensors() -> Iterator[Tensor]:
    """Each TensorImpl begins with the address of its class's table, and counts its references."""
    layout, table = layouts.current(), symbols.address_of("_ZTVN3c1010TensorImplE")
    if table is None:
        raise Unavailable("the symbols of torch's libc10.so are not loaded")
    mark = struct.pack("<Q", table + 16)
    regions = sorted(process.writable(), key=lambda r: (r.path != "[heap]", r.end - r.start))
    elements: list[tuple[int, int]] = []  # Of large tensors, which need no searching.
    try:
        for done, region in enumerate(regions):
            output.progress(f"searching memory: {100 * done // len(regions)}%")
            for start in range(region.start, region.end, _CHUNK):
                end = min(start + _CHUNK, region.end)
                if any(low <= start and end <= high for low, high in elements):
                    continue
                for address in _occurrences(mark, start, end):
                    with suppress(Unavailable):
                        tensor = decode.decode(memory.objects, layout, address)
                        if tensor.storage and tensor.device == "cpu":
                            data, size = storage_of(tensor)
                            elements += [(data, data + size)] * (size >= _CHUNK)
                        yield tensor
    finally:
        output.progress("")


def _occurrences(mark: bytes, start: int, end: int) -> Iterator[int]:
    try:
        content = memory.objects.read(start, end - start)
    except Unavailable:
        return
    at = content.find(mark)
    while at >= 0:
        if not at % 8:
            yield start + at
        at = content.find(mark, at + 1)


def allocator_totals() -> dict[str, dict[str, int]]:
    """By device. The counters have no symbols, so they are known by how they add up."""
    holder = symbols.address_of(_ALLOCATOR)
    words: list[int] = []
    with suppress(Unavailable):
        start = memory.objects.pointer(holder) if holder else 0
        for at in range(0, 64 << 10, 256):
            words += struct.unpack("<32Q", memory.objects.read(start + at, 256))
    for begin, end in zip(words, words[1:]):  # A vector with an allocator for each device.
        if begin and 0 < end - begin <= 8 * 64 and not (begin | end) % 8:
            with suppress(Unavailable):
                found = {
                    f"cuda:{n}": _counters(memory.objects.pointer(at))
                    for n, at in enumerate(range(begin, end, 8))
                }
                if any(found.values()):
                    return {device: totals for device, totals in found.items() if totals}
    return {}


def _counters(allocator: int) -> dict[str, int]:
    """Each statistic has its current and peak values in all pools, the small and the large."""
    words = struct.unpack("<96q", memory.objects.read(allocator, 768))
    for first in range(16):
        blocks = [words[first + 12 * n : first + 12 * n + 12] for n in range(_STATISTICS)]
        allocated, reserved = blocks[-2:]
        adds_up = all(0 <= b[0] == b[4] + b[8] <= b[1] and b[2] == b[6] + b[10] for b in blocks)
        if adds_up and reserved[1] >= max(allocated[1], 1 << 20) and not reserved[0] % (1 << 20):
            return {"allocated": allocated[0], "peak": allocated[1], "reserved": reserved[0]}
    return {}
