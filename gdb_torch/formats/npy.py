"""NumPy's .npy format."""

from __future__ import annotations

import io
import re
import tokenize
import warnings
from typing import Any

from ..tensors import dtypes
from ..tensors.array import Array
from . import ndarrays, torchfile
from .source import Damaged, Source

MARK = b"\x93NUMPY"
_LARGEST_HEADER = 10_000  # NumPy's own limit.


def can_hold(dtype: dtypes.DType) -> bool:
    return bool(re.fullmatch(r"bool|u?int\d+|float\d\d|complex(64|128)", dtype.name))


def header(array: Array) -> bytes:
    import numpy as np

    facts = {"descr": np.dtype(array.dtype.name).str, "fortran_order": False, "shape": array.shape}
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, facts)
    return stream.getvalue()


def load(source: Source, space: str, start: int, size: int) -> Any:
    """The array in this part of a space or, if Python objects were saved, those as data."""
    import numpy as np

    head = io.BytesIO(source.reader()(space, start, min(size, _LARGEST_HEADER)))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About files that Python 2 wrote.
            if np.lib.format.read_magic(head) == (1, 0):
                shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(head)
            else:
                shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(head)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError, RecursionError, MemoryError):
        raise Damaged("its NumPy header is truncated or damaged") from None
    start, size = start + head.tell(), size - head.tell()
    if dtype.kind == "O":
        return torchfile.load_pickle(source, space, start, size)
    return ndarrays.describe(source, (space, start, size), dtype.str, shape, is_fortran)
