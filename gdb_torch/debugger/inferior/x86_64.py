"""Arguments of a function that has no debug info, read from registers at its entry."""

from __future__ import annotations

import re

import gdb

from ...errors import Unavailable
from ..gdbapi import values
from . import memory

INTEGER = {
    "i386:x86-64": ("rdi", "rsi", "rdx", "rcx", "r8", "r9"),
    "aarch64": ("x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7"),
}
# A breakpoint on a function lands after these, and they leave the argument registers alone.
_PROLOGUE = re.compile(r"endbr64|nop|push|mov +(%rsp,%rbp|rbp,rsp)$|sub +(\$\w+,%rsp|rsp,\w+)$|stp")
_KINDS = {"at::Tensor const&": "", "float": "f", "int": "i", "bool": "b"}


def thread_pointer(frame: gdb.Frame) -> int:
    """The address of the thread's control block, which glibc also uses as its pthread_t."""
    try:
        return values.address(frame.read_register("fs_base"))
    except (gdb.error, ValueError):
        raise Unavailable("this thread's own storage cannot be found") from None


def at_entry(frame: gdb.Frame) -> bool:
    if frame.newer() is not None or frame.name() is None:
        return False
    pc = frame.pc()
    place = re.search(r" \+ (\d+) in section", gdb.execute(f"info symbol {pc}", to_string=True))
    if place is None:
        return ".cold" not in str(frame.name())
    offset = int(place.group(1))
    return offset <= 32 and all(
        _PROLOGUE.match(str(instruction["asm"]).strip())
        for instruction in frame.architecture().disassemble(pc - offset, pc - 1)
    )


def arguments(frame: gdb.Frame) -> list[tuple[str, float]]:
    """The kind and value of each argument of a function that returns a tuple, at its entry.

    The function's symbol spells out its parameters' types. A tensor's kind is empty, and its value
    is its address. The list is empty if any parameter is of another type.
    """
    types = (frame.name() or "").partition("(")[2].rpartition(")")[0].split(", ")
    caller = frame.older()
    if not _KINDS.keys() >= set(types) or caller is None:
        return []
    if frame.architecture().name() != "i386:x86-64" or not at_entry(frame):
        return []
    integers = list(INTEGER["i386:x86-64"][1:])  # The first holds the result's address.
    stack, floats = values.address(caller.read_register("rsp")), 0
    found: list[tuple[str, float]] = []
    for kind in map(_KINDS.__getitem__, types):
        if kind == "f":
            if floats == 8:  # Later ones are on the stack.
                return []
            found.append((kind, float(frame.read_register(f"xmm{floats}")["v4_float"][0])))
            floats += 1
            continue
        if integers:
            word = values.address(frame.read_register(integers.pop(0)))
        else:
            word, stack = memory.objects.pointer(stack), stack + 8
        found.append((kind, {"": word, "i": values.signed(word, 32), "b": bool(word & 1)}[kind]))
    return found
