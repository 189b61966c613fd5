"""All that the debugger knows about the processor: its registers and calling conventions.

Only x86-64 is supported. AArch64's argument registers are listed too, because they cost one line.
"""

from __future__ import annotations

import errno
import re
import struct
from typing import NamedTuple

import gdb

from ...errors import Unavailable
from ..gdbapi import parameters, values

_X86_64 = "i386:x86-64"
# The registers that hold a function's integer and pointer arguments, by architecture.
_INTEGER_REGISTERS = {
    _X86_64: ("rdi", "rsi", "rdx", "rcx", "r8", "r9"),
    "aarch64": ("x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7"),
}
_FLOAT_REGISTERS = tuple(f"xmm{number}" for number in range(8))
_SYSTEM_CALL_REGISTERS = ("rdi", "rsi", "rdx", "r10", "r8", "r9")

# The values of `e_machine` in an ELF header for x86-64 and AArch64.
ELF_MACHINES = (0x3E, 0xB7)
# The file in the debugger's data directory that names each system call.
SYSTEM_CALL_TABLE = "syscalls/amd64-linux.xml"
SIGNAL_A_THREAD = 234  # The number of the system call tgkill.

# A breakpoint on a function lands after these instructions, which leave the arguments alone.
_PROLOGUE = re.compile(r"endbr64|nop|push|mov +(%rsp,%rbp|rbp,rsp)$|sub +(\$\w+,%rsp|rsp,\w+)$|stp")
_LONGEST_PROLOGUE = 32
_MEMORY_OPERAND = re.compile(r"(-?0x[\da-f]+)?\((?:%(r\w+))?(?:,%(r\w+),(\d))?\)")
_ONLY_READS = re.compile(r"(cmp|test|bt)[bwlq]? |push|call|jmp|i?div|i?mul|f(?!i?st)")
_PARAMETER_KINDS = {"at::Tensor const&": "", "float": "f", "int": "i", "bool": "b"}


class SystemCall(NamedTuple):
    """The registers of a thread that is entering or leaving a system call."""

    number: int
    arguments: tuple[int, ...]  # There are always six, as unsigned words.
    result: int  # It is signed, and a failure is minus its errno.

    @property
    def is_entering(self) -> bool:
        """Whether the call has yet to return. Until it does, Linux gives ENOSYS as its result."""
        return self.result == -errno.ENOSYS


def _is_x86_64(frame: gdb.Frame) -> bool:
    return frame.architecture().name() == _X86_64


def _register(frame: gdb.Frame, name: str) -> int:
    return values.address(frame.read_register(name))


def argument_registers(frame: gdb.Frame) -> tuple[str, ...]:
    """The names of the registers that hold integer and pointer arguments, in order."""
    registers = _INTEGER_REGISTERS.get(frame.architecture().name())
    if registers is None:
        raise Unavailable("this processor's argument registers are not known")
    return registers


def integer_argument(frame: gdb.Frame, index: int) -> int:
    """The integer or pointer argument at `index`, counted from 0, as an unsigned word.

    The frame must be at its function's entry. The upper bits of an argument that is narrower than a
    word are arbitrary. Raises Unavailable on a processor whose registers are not known.
    """
    return _register(frame, argument_registers(frame)[index])


def passes_result_address_first(frame: gdb.Frame) -> bool:
    """Whether a function that returns an object in memory gets its address as argument 0."""
    return _is_x86_64(frame)


def system_call(frame: gdb.Frame) -> SystemCall:
    """The system call at which a catchpoint has stopped the thread whose newest frame this is."""
    return SystemCall(
        number=int(frame.read_register("orig_rax")),
        arguments=tuple(_register(frame, name) for name in _SYSTEM_CALL_REGISTERS),
        result=values.signed(_register(frame, "rax")),
    )


def is_canonical(address: int) -> bool:
    """Whether the processor takes it for an address at all."""
    return address >> 47 in (0, (1 << 17) - 1)


class MemoryOperand(NamedTuple):
    address: int
    is_write: bool


def memory_operand(frame: gdb.Frame) -> MemoryOperand | None:
    """The memory that the frame's next instruction names, if it names one place by registers."""
    if not _is_x86_64(frame):
        return None
    try:
        with parameters.changed("disassembly-flavor", "att"):
            text = str(frame.architecture().disassemble(frame.pc())[0]["asm"])
    except gdb.error:  # The program has jumped to where there is no code.
        return None
    operands = list(_MEMORY_OPERAND.finditer(text))
    if len(operands) != 1 or re.search(r"%[fg]s:|%[xyz]mm\d+,\d|%rip", text):
        return None
    offset, base, index, scale = operands[0].groups()
    address = int(offset or "0", 16)
    if base:
        address += _register(frame, base)
    if index:
        address += _register(frame, index) * int(scale)
    # In this syntax the destination comes last.
    is_last = not text[operands[0].end() :].startswith(",")
    return MemoryOperand(address % 2**64, is_last and not _ONLY_READS.match(text))


def thread_pointer(frame: gdb.Frame) -> int:
    """The address of the thread's control block, which glibc also uses as its pthread_t."""
    try:
        return _register(frame, "fs_base")
    except (gdb.error, ValueError):  # gdb raises ValueError for a register that it does not know.
        raise Unavailable("this thread's own storage cannot be found") from None


def can_restore_registers(frame: gdb.Frame) -> bool:
    """Whether the debugger can put back the vector registers after a call into the process.

    Before version 14, gdb cannot write them on a processor with AMX. This selects the frame, and
    tries by flipping a bit of `mxcsr` and flipping it back.
    """
    if not _is_x86_64(frame):
        return True
    frame.select()
    try:
        for _ in range(2):  # gdb skips a write that changes nothing.
            gdb.parse_and_eval("$mxcsr = (int) $mxcsr ^ 1")
    except gdb.error as error:
        return "extended state" not in str(error)  # gdb has one type for all of its errors.
    return True


def at_entry(frame: gdb.Frame) -> bool:
    """Whether the frame's function has only just begun, so that registers hold its arguments."""
    if frame.newer() is not None or frame.name() is None:
        return False
    pc = frame.pc()
    place = re.search(r" \+ (\d+) in section", gdb.execute(f"info symbol {pc}", to_string=True))
    if place is None:
        return ".cold" not in str(frame.name())
    offset = int(place.group(1))
    if offset > _LONGEST_PROLOGUE:
        return False
    executed = frame.architecture().disassemble(pc - offset, pc - 1)
    return all(_PROLOGUE.match(str(instruction["asm"]).strip()) for instruction in executed)


def arguments(frame: gdb.Frame) -> list[tuple[str, float]]:
    """The kind and value of each argument of a function that returns a tuple, at its entry.

    The function's symbol spells out its parameters' types. The kind is "f" for a float, "i" for an
    int and "b" for a bool. A tensor's kind is empty, and its value is its address. The list is
    empty if any parameter is of another type.
    """
    types = (frame.name() or "").partition("(")[2].rpartition(")")[0].split(", ")
    caller = frame.older()
    if caller is None or not all(name in _PARAMETER_KINDS for name in types):
        return []
    if not _is_x86_64(frame) or not at_entry(frame):
        return []
    integer_registers = list(_INTEGER_REGISTERS[_X86_64])
    del integer_registers[0]  # It holds the result's address.
    float_registers = list(_FLOAT_REGISTERS)
    stack = _register(caller, "rsp")
    found: list[tuple[str, float]] = []
    for name in types:
        kind = _PARAMETER_KINDS[name]
        if kind == "f":
            if not float_registers:  # Later floats are on the stack.
                return []
            found.append((kind, float(frame.read_register(float_registers.pop(0))["v4_float"][0])))
            continue
        if integer_registers:
            word = _register(frame, integer_registers.pop(0))
        else:
            word = _stack_word(stack)
            stack += 8
        if kind == "i":
            word = values.signed(word, 32)
        elif kind == "b":
            word = bool(word & 1)
        found.append((kind, word))
    return found


def _stack_word(address: int) -> int:
    try:
        content = gdb.selected_inferior().read_memory(address, 8)
    except gdb.error:
        raise Unavailable(f"cannot read 8 bytes at {address:#x}") from None
    return int(struct.unpack("<Q", content)[0])
