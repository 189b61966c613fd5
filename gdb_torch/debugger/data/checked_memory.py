"""The memory check's table in the stopped program."""

from __future__ import annotations

from ...errors import Unavailable
from ...ipc.checked_memory import SYMBOL, CheckedMemory, Mistake
from ...system import log
from ..inferior import memory, process, symbols


def open_table() -> CheckedMemory | None:
    """None if the program does not run under the check."""
    if not (process.has_host() and process.library("libgdb_torch_agent.so")):
        return None
    with log.expected(Unavailable):
        table = CheckedMemory(memory.objects, symbols.address_of(SYMBOL) or 0)
        return table if table.is_on else None
    return None


def mistake() -> Mistake | None:
    """What the check has stopped the program for, if it has."""
    table = open_table()
    with log.expected(Unavailable):
        return table.mistake() if table else None
    return None
