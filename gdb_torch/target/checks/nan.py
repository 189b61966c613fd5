"""Starts the NaN check, and tells it of a GradScaler and of the program's end."""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import sys
from typing import Any

_library: ctypes.CDLL | None = None


def start(library: ctypes.PyDLL, torch: Any) -> None:
    global _library
    library.gdb_torch_check_nan()
    _library = ctypes.CDLL(library._name)  # It lets go of the GIL, as it may wait for the device.
    scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    original = scaler.__init__

    @functools.wraps(original)
    def construct_and_tell(self: Any, *arguments: Any, **options: Any) -> None:
        original(self, *arguments, **options)
        if self.is_enabled():
            library.gdb_torch_expect_scaler()

    scaler.__init__ = construct_and_tell
    atexit.register(_finish, os.getpid())


def expect_finite(tensor: Any) -> None:
    """Stop the program if the tensor has NaN or Inf. This does nothing unless the check is on."""
    if _library:
        _library.gdb_torch_finish_nan_check(ctypes.c_void_p(tensor._cdata))


def _finish(pid: int) -> None:
    if _library and pid == os.getpid():
        _library.gdb_torch_finish_nan_check(None)
        message = "gdb-torch: the NaN check found none in a loss, a gradient or a weight"
        print(message, file=sys.stderr, flush=True)
