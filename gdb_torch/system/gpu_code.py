"""Works out what a register of a GPU's thread held some instructions ago, from its code."""

from __future__ import annotations

import re
from typing import Callable

from ..errors import Unavailable

JUMP = re.compile(r"\b(BRA|BRX|JMP|JMX|CALL|RET)\b")

_INSTRUCTION = re.compile(r"(?P<guard>@\S+ +)?(?P<opcode>\S+) +(?P<operands>[^;]*)")
_WRITTEN = re.compile(r"(?:@\S+ +)?(?P<opcode>\S+) +(?:U?P\w, *)?(?P<file>U?R)(?P<number>\d+)\b")
_PREDICATE = re.compile(r"!?U?P[\dT]")

# The low 32 bits of each instruction's result, from those of its sources.
_RESULTS: dict[str, Callable[[list[int]], int]] = {
    r"U?MOV|U?LDCU?(\.64|\.128)?|S2U?R|R2UR": lambda x: x[0],
    r"U?IMAD(\.WIDE|\.MOV|\.SHL|\.IADD)?(\.U32)?": lambda x: x[0] * x[1] + x[2],
    r"U?IADD3?(\.64)?|VIADD": sum,
    r"U?LEA": lambda x: (x[0] << sum(x[2:])) + x[1],
    r"U?SHF\.L\.U32": lambda x: x[0] << min(x[1], 32),
}


def written_registers(instruction: str) -> list[str]:
    found = _WRITTEN.match(instruction)
    if found is None:
        return []
    opcode, first = found["opcode"], int(found["number"])
    if re.search(r"\.256|MMA|LDSM|TEX|TLD", opcode):
        count = 8
    elif ".128" in opcode:
        count = 4
    else:
        count = 2 if re.search(r"64|WIDE|^D|CS2R", opcode) else 1
    return [f"{found['file']}{number}" for number in range(first, first + count)]


class Recomputer:
    """`code` has run from its first instruction to its last, with no jump.

    `look_up` gives what a register holds now, or a constant such as "c[0x0][0x210]" or "SR_TID.X".
    """

    def __init__(self, code: list[str], look_up: Callable[[str], int]) -> None:
        self._code, self._look_up = code, look_up
        self._written = [written_registers(instruction) for instruction in code]

    def value(self, operand: str, position: int) -> int:
        """As it was just before that instruction. Raises Unavailable if that cannot be told."""
        operand = operand.replace(".reuse", "")
        if operand.startswith("-"):
            return -self.value(operand[1:], position) % 2**32
        if operand in ("RZ", "URZ"):
            return 0
        if re.fullmatch(r"0x\w+", operand):
            return int(operand, 16)
        if not any(operand in written for written in self._written[position:]):
            return self._look_up(operand) % 2**32
        for earlier in reversed(range(position)):
            if operand in self._written[earlier]:
                return self._result(earlier, operand) % 2**32
        raise Unavailable(f"{operand} has been overwritten")

    def _result(self, position: int, register: str) -> int:
        found = _INSTRUCTION.match(self._code[position])
        if found and not found["guard"] and self._written[position][0] == register:
            operands = [each.strip() for each in found["operands"].split(",")]
            sources = [each for each in operands[1:] if not _PREDICATE.fullmatch(each)]
            for opcodes, compute in _RESULTS.items():
                if re.fullmatch(opcodes, found["opcode"]):
                    return compute([self.value(source, position) for source in sources])
        raise Unavailable(f"{register} has been overwritten")
