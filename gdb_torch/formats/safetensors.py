"""The safetensors format: a length, a JSON header, then the tensors' bytes."""

from __future__ import annotations

import json
import struct
from typing import Any

from ..tensors import dtypes
from ..tensors.array import Array
from .source import LARGEST_HEADER, Damaged, Place, Source, Unreadable, placed, sizes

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
    """For the arrays' elements to follow in this order."""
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


def load(source: Source) -> tuple[dict[str, Array | Unreadable], dict[str, Any]]:
    """The tensors and the metadata."""
    (length,) = struct.unpack("<Q", source.bytes(0, 8))
    source.expect(8 + length)
    if length > LARGEST_HEADER:
        raise Damaged(f"its header is larger than {LARGEST_HEADER >> 20} MiB")
    arrays, last = {}, 0
    try:
        entries = json.loads(source.bytes(8, length))
        metadata = dict(entries.pop("__metadata__", None) or {})
        for name, entry in entries.items():
            begin, end = sizes(entry["data_offsets"], "offsets")
            source.expect(8 + length + end)
            place = (source.space, 8 + length + begin, end - begin)
            arrays[name], last = _tensor(place, entry["dtype"], entry["shape"]), max(last, end)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise Damaged(f"its header is damaged ({str(error)[:80]})") from None
    source.expect_end(8 + length + last)
    return arrays, metadata


def _tensor(place: Place, code: str, listed_shape: Any) -> Array | Unreadable:
    shape = sizes(listed_shape)
    if code not in _NAMES:
        return Unreadable(f"torch has no type like {code[:20]}")
    if code == "F4":  # The file counts values, and torch counts the bytes that hold two each.
        if not shape or shape[-1] % 2:
            return Unreadable("its rows of 4-bit values do not fill whole bytes")
        shape = (*shape[:-1], shape[-1] // 2)
    array = placed(*place, dtypes.named(_NAMES[code]), shape)
    if array.span != place[2]:
        raise Damaged(f"a tensor of shape {list(shape)} does not fill its {place[2]:,} bytes")
    return array
