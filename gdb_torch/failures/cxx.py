"""A C++ exception's type and message, from its bytes (Itanium ABI, libstdc++, glibc)."""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass

from ..errors import Unavailable
from ..system import log
from ..tensors.objects import Objects

# In each of these a string follows the vtable pointer, and begins with the address of its text.
_WITH_MESSAGE = ("c10::Error", "std::runtime_error", "std::logic_error", "torch::PyTorchError")
_LONGEST_MESSAGE = 4096
_HEADER, _UNWIND_HEADER = 112, 80  # The size of __cxa_exception, and the offset of its last part.
# torch rewrites these names in a message on its way to Python.
_TENSOR_TYPE = re.compile(r"(Variable\[)?(Sparse)?(CPU|CUDA)\w+Type\]?|torch(\.\w+)*\.\w+Tensor\]?")


@dataclass(frozen=True)
class Thrown:
    address: int
    classes: tuple[str, ...]  # Its own, then its bases.
    message: str | None  # None where only a call to what() could tell.


def read(objects: Objects, address: int, type_info: int) -> Thrown:
    """The exception object at `address`, whose class has that std::type_info."""
    classes = objects.classes(type_info)
    message = None
    with log.expected(Unavailable):
        if holder := next((name for name in _WITH_MESSAGE if name in classes), None):
            message = objects.text(objects.pointer(address + classes[holder] + 8), _LONGEST_MESSAGE)
        elif "std::exception" in classes:
            message = _string_member(objects, address + classes["std::exception"] + 8)
    return Thrown(address, tuple(classes), message)


def _string_member(objects: Objects, address: int) -> str | None:
    """Most other exceptions begin with a std::string too; its length shows that it is one."""
    start, length = struct.unpack("<QQ", objects.read(address, 16))
    text = objects.text(start, _LONGEST_MESSAGE)
    return text if length and len(text.encode()) == length else None


def being_handled(objects: Objects, thread_pointer: int) -> Thrown | None:
    """The exception that a thread has caught, as it has in std::terminate.

    The C++ runtime keeps it at the start of a thread-local block, which has no symbol. So each
    library's block is tried, and the exception is known by the mark in its header.
    """
    vector = objects.pointer(thread_pointer + 8)
    for module in range(1, min(objects.pointer(vector - 16), 512) + 1):
        block = objects.pointer(vector + 16 * module)
        for slot in range(0, 64, 8):
            with log.expected(Unavailable):
                header = objects.pointer(block + slot)
                mark = objects.read(header + _UNWIND_HEADER, 8)
                if mark[1:] == b"++CCUNG" and mark[0] < 2:  # 1: rethrown through an exception_ptr.
                    address = objects.pointer(header) if mark[0] else header + _HEADER
                    return read(objects, address, objects.pointer(address - _HEADER))
    return None


def is_quoted(message: str, python_message: str) -> bool:
    """Whether a Python exception repeats the message of a C++ one."""
    said = _TENSOR_TYPE.sub("", python_message)
    return len(message) > 3 and _TENSOR_TYPE.sub("", message) in said
