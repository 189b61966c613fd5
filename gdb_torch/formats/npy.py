"""NumPy's .npy format, for numbers only."""

from __future__ import annotations

import io
import re
import struct

from ..tensors import dtypes
from ..tensors.array import Array, contiguous_strides
from .source import Damaged, Source, placed

MARK = b"\x93NUMPY"
_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}


def can_hold(dtype: dtypes.DType) -> bool:
    return bool(re.fullmatch(r"bool|u?int\d+|float\d\d|complex(64|128)", dtype.name))


def header(array: Array) -> bytes:
    import numpy as np

    facts = {"descr": np.dtype(array.dtype.name).str, "fortran_order": False, "shape": array.shape}
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, facts)
    return stream.getvalue()


def load(source: Source, space: str, start: int, size: int) -> Array | None:
    """The array in this part of a space; None if it holds other things than numbers."""
    head = bytes(source.reader()(space, start, min(size, 4096)))
    found = re.match(
        rb"\x93NUMPY(?:\x01\0(..)|[\x02\x03]\0(..)\0\0)\{'descr': ('[^']*'|\[).*"
        rb"'fortran_order': (True|False), 'shape': \(([\d, ]{0,400})\)",
        head,
        re.DOTALL,
    )
    if not found:
        raise Damaged("its NumPy header is truncated or damaged")
    code = re.fullmatch(r"'[<|]([fiucb])(\d\d?)'", found.group(3).decode("latin-1"))
    if code is None:
        return None
    name = f"{_KINDS[code.group(1)]}{8 * int(code.group(2))}" if code.group(1) != "b" else "bool"
    shape = [int(number) for number in re.findall(rb"\d+", found.group(5))]
    strides = contiguous_strides(shape[::-1])[::-1] if found.group(4) == b"True" else None
    skipped = (10 if found.group(1) else 12) + struct.unpack(
        "<H", found.group(1) or found.group(2)
    )[0]
    return placed(space, start + skipped, size - skipped, dtypes.named(name), shape, strides)
