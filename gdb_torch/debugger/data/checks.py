"""What the agent's checks keep in the stopped program."""

from __future__ import annotations

from ...errors import Unavailable
from ...ipc import nan_account
from ...ipc.checked_memory import SYMBOL, CheckedMemory, Mistake
from ...system import log
from ..inferior import memory, process, symbols


def _has_agent() -> bool:
    return bool(process.has_host() and process.library("libgdb_torch_agent.so"))


def open_table() -> CheckedMemory | None:
    """None if the program does not run under the check."""
    if not _has_agent():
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


def first_nan() -> nan_account.NanAccount | None:
    """What the NaN check has stopped the program for, if it has."""
    with log.expected(Unavailable):
        if _has_agent():
            return nan_account.read(memory.objects, symbols.address_of(nan_account.SYMBOL) or 0)
    return None


def failed_check() -> str:
    """The name of the check that has stopped the program, if one has."""
    return "memory" if mistake() else "NaN" if first_nan() else ""
