"""The access that a kernel's faulting instruction made, from its disassembly and its registers."""

from __future__ import annotations

import re
from dataclasses import replace

import gdb

from ...errors import Unavailable
from ...failures.faults import Access
from ...system import log
from ...tensors.array import DEVICE
from . import cuda, frames, kernels

_INSTRUCTION_BYTES = 16
_FURTHEST_AHEAD = 256  # A warp runs on for some instructions before its exception stops it.
# For example: "@!P0 LDG.E.64 R2, desc[UR4][R4.64+0x10]" or "STG.E [R2.64], R5".
_ACCESS = re.compile(
    r"(?:@(?P<guard>!?P\d) +)?(?P<opcode>LDG|STG|LD|ST|ATOMG|ATOM|REDG?)(?P<suffixes>\.\S+)? "
    r".*\[R(?P<register>\d+)(?:\.64)?(?:\+(?P<offset>-?0x\w+))?\]"
)
_WRITTEN = re.compile(r"(?:@\S+ +)?(?P<opcode>\S+) +(?:U?P\w, *)?R(?P<register>\d+)\b")
_BITS = re.compile(r"\.[USF]?(8|16|32|64|128|256)\b")
_JUMP = re.compile(r"\b(BRA|BRX|JMP|JMX|CALL|RET)\b")


def faulting_accesses() -> list[Access]:
    """The addresses that the focused warp's lanes gave to the instruction, and that are not mapped.

    The device does not keep them. They are read from the lanes' registers, which later instructions
    may have overwritten; `is_certain` says that none did.
    """
    with log.expected(gdb.error):
        return _read_accesses(int(gdb.parse_and_eval("$errorpc")))
    return []


def _read_accesses(pc: int) -> list[Access]:
    found = _ACCESS.match(" ".join(_disassemble(pc, 1)))
    if found is None:
        return []
    register, bits = int(found["register"]), _BITS.search(found["suffixes"] or "")
    access = Access(
        address=0,
        space=DEVICE,
        is_write=not found["opcode"].startswith("LD"),
        size=int(bits.group(1)) // 8 if bits else 4,
    )
    lanes, block = kernels.active_lanes(), kernels.dimensions("blockIdx")
    is_certain = bool(lanes) and not found["guard"] and _is_intact(register, pc, lanes[0].pc)
    accesses = []
    with frames.selection_kept():
        for lane in lanes:
            kernels.focus_on_lane(lane)
            low, high = (int(gdb.parse_and_eval(f"$R{register + n}")) % 2**32 for n in (0, 1))
            address = ((high << 32 | low) + int(found["offset"] or "0", 16)) % 2**64
            if address % access.size or not is_mapped(address):
                where = {"block": block, "thread": lane.thread, "is_certain": is_certain}
                accesses.append(replace(access, address=address, **where))  # type: ignore[arg-type]
    return accesses


def is_mapped(address: int) -> bool:
    try:
        cuda.read(address, 1)
    except Unavailable:
        return False
    return True


def _disassemble(pc: int, count: int) -> list[str]:
    """This needs nvdisasm and cuobjdump beside cuda-gdb. Without them the text is empty."""
    listing = gdb.execute(f"x/{count}i {pc:#x}", to_string=True)
    return [line.partition(":\t")[2].strip() for line in listing.splitlines() if ":\t" in line]


def _is_intact(register: int, start: int, end: int) -> bool:
    """Whether the instructions from `start` up to `end` leave this register and the next alone."""
    count = (end - start) // _INSTRUCTION_BYTES
    if not 0 <= count <= _FURTHEST_AHEAD:
        return False
    for instruction in _disassemble(start, count) if count else []:
        if _JUMP.search(instruction):
            return False
        written = _WRITTEN.match(instruction)
        if written:
            first, opcode = int(written["register"]), written["opcode"]
            width = 4 if ".128" in opcode else 2 if re.search(r"\.64|WIDE|^D|CS2R", opcode) else 1
            if first <= register + 1 and register < first + width:
                return False
    return True
