"""What the agent's checks keep in the stopped program."""

from __future__ import annotations

from ...errors import Unavailable
from ...ipc import nan_account
from ...ipc.checked_memory import SYMBOL, CheckedMemory, Mistake
from ...system import log
from ..inferior import memory, process
from . import logged_calls


def _address_of(symbol: str) -> int | None:
    return logged_calls.address_in_agent(symbol) if process.has_host() else None


def open_table() -> CheckedMemory | None:
    """None if the program does not run under the check."""
    address = _address_of(SYMBOL)
    if not address:
        return None
    with log.expected(Unavailable):
        table = CheckedMemory(memory.objects, address)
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
        if address := _address_of(nan_account.SYMBOL):
            return nan_account.read(memory.objects, address)
    return None


def failed_check() -> str:
    """The name of the check that has stopped the program, if one has."""
    return "memory" if mistake() else "NaN" if first_nan() else ""
