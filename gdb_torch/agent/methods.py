"""Has the agent log the calls of a Python method."""

from __future__ import annotations

import ctypes
from types import FunctionType
from typing import Any, Callable

# From the object whose method is called to the call's signature, and its ordinal or 0.
Describe = Callable[[Any], "tuple[bytes, int]"]


def log_method(library: ctypes.PyDLL, holder: type, name: str, describe: Describe) -> None:
    method = getattr(holder, name)
    pair = method if type(method) is FunctionType else _as_function(method), describe
    setattr(holder, name, library.gdb_torch_logged_method(pair, name.encode()))


def _as_function(method: Any) -> Callable[..., Any]:
    """The agent calls a method in the quick way that only Python's own functions all have."""
    return lambda *arguments, **keywords: method(*arguments, **keywords)
