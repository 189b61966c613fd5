"""The safetensors format: a length, a JSON header, then the tensors' bytes."""

from __future__ import annotations

import json
import struct
from typing import Any

from ..tensors import dtypes
from ..tensors.array import Array
from .source import LARGEST_HEADER, Damaged, Source, placed, sizes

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
_NAMES = {code: name for name, code in CODES.items()}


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


def load(source: Source) -> tuple[dict[str, Array], dict[str, Any]]:
    """The tensors and the metadata."""
    (length,) = struct.unpack("<Q", source.bytes(0, 8))
    source.expect(8 + length)
    if length > LARGEST_HEADER:
        raise Damaged(f"its header is larger than {LARGEST_HEADER >> 20} MiB")
    arrays = {}
    try:
        entries = json.loads(source.bytes(8, length))
        metadata = dict(entries.pop("__metadata__", None) or {})
        for name, entry in entries.items():
            begin, end = sizes(entry["data_offsets"], "offsets")
            source.expect(8 + length + end)
            dtype = dtypes.named(_NAMES.get(entry["dtype"], "unknown"))
            arrays[name] = placed(
                source.space, 8 + length + begin, end - begin, dtype, entry["shape"]
            )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise Damaged(f"its header is damaged ({str(error)[:80]})") from None
    return arrays, metadata
