"""NumPy's formats: .npy for one array, and .npz for a zip file of them."""

from __future__ import annotations

import io
import re
import tokenize
import warnings
from pathlib import Path
from typing import Any, Iterable

from ..tensors import dtypes
from ..tensors.array import Array
from . import archives, ndarrays, torchfile
from .registry import Contents, FormatReader, FormatWriter
from .source import Damaged, Source

_MARK = b"\x93NUMPY"
_LARGEST_HEADER = 10_000  # NumPy's own limit.


def _can_hold(dtype: dtypes.DType) -> bool:
    return bool(re.fullmatch(r"bool|u?int\d+|float\d\d|complex(64|128)", dtype.name))


def _write(path: Path, array: Array, content: Iterable[bytes]) -> None:
    import numpy as np

    facts = {"descr": np.dtype(array.dtype.name).str, "fortran_order": False, "shape": array.shape}
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, facts)
        file.writelines(content)


def _is_npy(source: Source) -> bool:
    return source.head.startswith(_MARK)


def _load_npy(source: Source) -> Contents:
    return Contents(_load_array(source, source.space, 0, source.size))


def _is_npz(source: Source) -> bool:
    return bool(archives.member_names(source, ".npy"))


def _load_npz(source: Source) -> Contents:
    archive = archives.open_archive(source)
    arrays = {}
    for name in archives.member_names(source, ".npy"):
        arrays[name[: -len(".npy")]] = _load_array(source, *archive.place(name))
    return Contents(arrays)


def _load_array(source: Source, space: str, start: int, size: int) -> Any:
    """The array in this part of a space. Saved Python objects are returned as plain data."""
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


NPY_READER = FormatReader("NumPy", _is_npy, _load_npy, order=20)
NPZ_READER = FormatReader("NumPy", _is_npz, _load_npz, order=20)
WRITER = FormatWriter(".npy", _can_hold, _write)
