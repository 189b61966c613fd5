"""The calls behind the current stop: those that run, or that launched the focused kernel."""

from __future__ import annotations

from typing import NamedTuple

import gdb

from ...errors import Unavailable
from ...failures import calls
from ...failures.calls import Call
from ...ipc.operator_log import LoggedTensor, OperatorLog, Record
from ...system import log
from ..inferior import cuda, frames, kernels, process
from . import logged_calls

_MOST_LISTED = 4


class Chain(NamedTuple):
    calls: list[Call]  # Each is inside the one before.
    note: str = ""  # How they were found if they were not simply running, or why there are none.


def is_host_at_launch() -> bool:
    """Whether the host's stack is that of the stop. After a launch it may have moved on."""
    if not cuda.focus():
        return True
    with log.expected(Unavailable):
        source = logged_calls.open_log() if process.has_host() else None
        if source:
            return source.launches_block
    return process.environment().get("CUDA_LAUNCH_BLOCKING") == "1"


def find() -> Chain:
    """Raises Unavailable if the log is damaged."""
    source = logged_calls.open_log() if process.has_host() else None
    if source is None:
        return Chain([])
    running = logged_calls.running()
    if not cuda.focus():
        return Chain(running)
    if not is_host_at_launch():
        return _by_parameters(source, [*source.recent(), source.captured()], [])
    if running and running[-1].kind == calls.GRAPH:
        return _by_parameters(source, [source.captured()], running)
    return Chain(running)


def _by_parameters(source: OperatorLog, rings: list[list[Record]], replay: list[Call]) -> Chain:
    """The call whose tensors are the kernel's parameters, if only one place in Python made such.

    Those tensors still hold what the kernel was given, as no later kernel of its stream has run.
    """
    parameters = set(kernels.parameters())
    *_, outermost = frames.outwards(gdb.newest_frame())
    is_torchs = "at::" in (outermost.name() or "")
    best: list[tuple[list[Record], int]] = []
    most = 1
    for ring in rings:
        for position, record in enumerate(ring):
            count = _matching_tensors(record, parameters)
            if count >= most and record.signature()[1].startswith("aten::") == is_torchs:
                if count > most:
                    best, most = [], count
                best.append((ring, position))
    places = {tuple(ring[at].frames()): ring[at] for ring, at in reversed(best)}
    if len(places) != 1:
        return Chain(replay, _candidates(source, list(places.values())))
    ring, position = max(best, key=lambda each: each[0][each[1]].header.sequence)
    found = [logged_calls.to_call(source, each, False) for each in _with_callers(ring, position)]
    if not found[-1].is_captured:
        return Chain(found, "it is the one recent call whose tensors are the kernel's parameters")
    note = "it was captured in a CUDA graph"
    number = replay[-1].argument("replay") if replay else None
    if number:
        note += f", and this is that graph's {_ordinal(number.value)} replay"
    return Chain(found, note)


def _matching_tensors(record: Record, parameters: set[int]) -> int:
    """How many CUDA tensors the call has, if all of them are among the parameters, and else 0."""
    if parameters.isdisjoint(word for word in record.words if word >> 32):
        return 0
    addresses = set()
    for _, value in record.arguments():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, LoggedTensor) and item.address and item.device.startswith("cuda"):
                addresses.add(item.address)
    return len(addresses) if addresses <= parameters else 0


def _with_callers(ring: list[Record], position: int) -> list[Record]:
    """A record and those around it that the same Python line made. The ring is newest first."""
    chain = [ring[position]]
    for record in ring[position + 1 :]:
        if not chain[0].header.depth or record.frames() != chain[0].frames():
            break
        if record.header.depth < chain[0].header.depth:
            chain.insert(0, record)
    return chain


def _candidates(source: OperatorLog, records: list[Record]) -> str:
    if not records:
        return "no call in the operator log has the kernel's parameters as its tensors"
    named = []
    for record in records[:_MOST_LISTED]:
        call = logged_calls.to_call(source, record, is_running=False)
        named.append(f"{call.name} at {call.called_at.place}" if call.called_at else call.name)
    if len(records) > _MOST_LISTED:
        named.append("...")
    return f"any of these calls may have launched the kernel: {', '.join(named)}"


def _ordinal(number: int) -> str:
    words = {1: "first", 2: "second", 3: "third"}
    is_teen = number % 100 in (11, 12, 13)
    suffix = "th" if is_teen else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return words.get(number, f"{number:,}{suffix}")
