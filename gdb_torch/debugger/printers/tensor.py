"""at::Tensor, at::TensorBase and optional tensors."""

from __future__ import annotations

import gdb

from ...tensors.summary import FIRST_VALUES, summary
from .. import memory, tensors


def describe(value: gdb.Value) -> str:
    if hasattr(gdb, "print_options"):  # From gdb 13; it knows of `print -elements` too.
        limit = gdb.print_options()["max_elements"]
    else:
        limit = gdb.parameter("print elements")
    most = min(FIRST_VALUES, limit) if isinstance(limit, int) and limit else FIRST_VALUES
    return summary(tensors.from_value(value), memory.read, most)
