"""The safetensors format: a length, a JSON header, then the tensors' bytes."""

from __future__ import annotations

import json
import struct
from pathlib import Path
from typing import Any, Iterable

from ..system import log
from ..tensors import dtypes
from ..tensors.array import Array
from .registry import Contents, FormatReader, FormatWriter
from .source import LARGEST_HEADER, Damaged, Place, Source, Unreadable, checked_array, checked_sizes

CODES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "complex64": "C64",
}
# The others are read but not written, since only recent releases of the library open them.
_NAMES = {
    **{code: name for name, code in CODES.items()},
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn_x2",
}


def header(arrays: dict[str, Array], metadata: dict[str, str]) -> bytes:
    """The start of a file, after which the arrays' elements must follow in this order."""
    entries: dict[str, Any] = {"__metadata__": metadata}
    at = 0
    for name, array in arrays.items():
        end = at + array.numel * array.dtype.size
        entries[name] = {
            "dtype": CODES[array.dtype.name],
            "shape": array.shape,
            "data_offsets": [at, end],
        }
        at = end
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text


def _can_hold(dtype: dtypes.DType) -> bool:
    return dtype.name in CODES


def _write(path: Path, array: Array, content: Iterable[bytes]) -> None:
    with open(path, "wb") as file:
        file.write(header({"tensor": array}, {"format": "pt"}))
        file.writelines(content)


def _is_safetensors(source: Source) -> bool:
    """The format has no mark of its own, but its JSON begins right after the length.

    A length has zeros among its bytes, and a text that has a brace there does not.
    """
    return source.head[8:9] == b"{" and b"\0" in source.head[:8]


def _load(source: Source) -> Contents:
    (length,) = struct.unpack("<Q", source.bytes(0, 8))
    source.expect(8 + length)
    if length > LARGEST_HEADER:
        raise Damaged(f"its header is larger than {LARGEST_HEADER >> 20} MiB")
    arrays, last = {}, 0
    try:
        entries = json.loads(source.bytes(8, length))
        metadata = dict(entries.pop("__metadata__", None) or {})
        for name, entry in entries.items():
            begin, end = checked_sizes(entry["data_offsets"], "offsets")
            source.expect(8 + length + end)
            place = (source.space, 8 + length + begin, end - begin)
            arrays[name] = _tensor(place, entry["dtype"], entry["shape"])
            last = max(last, end)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        # Damaged JSON can have a value of any type anywhere, so these are the file's fault.
        log.logger.debug("a safetensors header was refused", exc_info=error)
        raise Damaged(f"its header is damaged ({str(error)[:80]})") from None
    source.expect_end(8 + length + last)
    return Contents(arrays, metadata)


def _tensor(place: Place, code: str, listed_shape: Any) -> Array | Unreadable:
    shape = checked_sizes(listed_shape)
    if code not in _NAMES:
        return Unreadable(f"torch has no type like {code[:20]}")
    if code == "F4":  # The file counts values, and torch counts the bytes that hold two each.
        if not shape or shape[-1] % 2:
            return Unreadable("its rows of 4-bit values do not fill whole bytes")
        shape = (*shape[:-1], shape[-1] // 2)
    array = checked_array(*place, dtypes.named(_NAMES[code]), shape)
    if array.span != place[2]:
        raise Damaged(f"a tensor of shape {list(shape)} does not fill its {place[2]:,} bytes")
    return array


READER = FormatReader("safetensors", _is_safetensors, _load, order=30)
WRITER = FormatWriter(".safetensors", _can_hold, _write)
