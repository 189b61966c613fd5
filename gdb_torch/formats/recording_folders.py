"""The names in a recording's folder. Each process has a folder of its own there."""

from __future__ import annotations

import os
import socket

from ..errors import Error
from ..system import log, ranks

FORMAT = "gdb-torch-recording"
CALLS, DETAILS, NAMES = "calls", "details", "names.jsonl"


def prefix_in(folder: str, of_any_rank: bool = False) -> str:
    """How the path of this process's folder begins. `of_any_rank` is for one that has no rank."""
    with log.expected(Error):
        if rank := ranks.current():
            return os.path.join(folder, f"{socket.gethostname()}-rank-{rank.number}-")
    return os.path.join(folder, f"{socket.gethostname()}-rank-{'' if of_any_rank else '0-'}")


def saved_call_of(rank: int, process: str) -> str:
    """The name of the file with the tensors that `--record-call` has asked for."""
    name = "".join(each if each.isalnum() else "-" for each in process)
    return "-".join(filter(None, ["call", f"rank-{rank}" if rank else "", name])) + ".safetensors"


def key_of(names: list[str], argument: int | None, item: int, is_result: bool) -> str:
    """A tensor's name in that file. `argument` is None for one that the call has returned."""
    name = "result"
    if argument is not None:
        name = names[argument] if argument < len(names) and names[argument] else f"arg{argument}"
        name += "_after" if is_result else ""
    return f"{name}_{item}" if item else name
