"""The calls behind the current stop: those that run, or that launched the focused kernel."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import gdb

from ...errors import Unavailable
from ...failures import calls, cxx, hints
from ...failures.calls import Call
from ...ipc.nan_account import NanAccount
from ...ipc.operator_log import LoggedTensor, LoggedThrow, OperatorLog, Record
from ...ipc.pending_calls import PendingCalls
from ...system import log
from ...tensors.tensor import Tensor
from ..gdbapi import caches
from ..inferior import cuda, frames, kernels, process, python
from . import checks, logged_calls


class Chain(NamedTuple):
    calls: list[Call]  # Each is inside the one before.
    note: str = ""  # How they were found if they were not simply running, or why there are none.
    has_host_moved_on: bool = False  # Whether its stack is known to be of no use for the failure.
    sequence: int = 0  # If it has, the innermost call's number in the log.
    is_long_past: bool = False  # Whether the stop's own stack has nothing to do with them.
    records: Sequence[Record] = ()  # The log's own, if their tensors are still in memory.

    @property
    def is_elsewhere(self) -> bool:
        """Whether the program is no longer where it made the calls."""
        return self.has_host_moved_on or self.is_long_past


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
        stands_by = process.library("libgdb_torch_standby.so") is not None
        return Chain([], has_host_moved_on=stands_by and not is_host_at_launch())
    if python.is_at_final_exception:
        return _behind_final_exception(source)
    mistake = checks.mistake()
    if mistake and mistake.record:
        record = source.record_at(mistake.record)
        return Chain(logged_calls.to_calls(source, [record], logged_calls.without_values))
    if account := checks.first_nan():
        return _behind_nan(source, account)
    records = logged_calls.running_records(source)
    running = logged_calls.to_running_calls(source, records)
    if not cuda.focus():
        return Chain(running, records=records)
    if not is_host_at_launch():
        return _by_parameters(source, [])
    if running and running[-1].kind == calls.GRAPH:
        return _by_parameters(source, running)
    return Chain(running, records=records)


def _behind_nan(source: OperatorLog, account: NanAccount) -> Chain:
    """In the backward pass, the node has the Python frames of the line that made it."""
    sighting = account.in_backward or account.origin
    record = source.record_at(sighting.record)
    found = logged_calls.to_calls(source, [record], logged_calls.without_values)
    if sighting.node:
        found[-1].python = found[-1].python or list(source.frames_at(sighting.backward.frames))
        forward = list(source.frames_at(sighting.forward.frames))
        found.insert(0, Call(source.name_in(sighting.node), calls.AUTOGRAD, python=forward))
    return Chain(found, is_long_past=True)


def final_throw() -> LoggedThrow | None:
    """The C++ exception whose message Python's last exception repeats, if the agent has kept it."""
    source, final = logged_calls.open_log(), python.final_exception()
    if source is None or final is None:
        return None
    fitting = [each for each in source.throws() if cxx.is_quoted(each.message.strip(), final[1])]
    return max(fitting, key=lambda each: (len(each.message), each.number), default=None)


def _behind_final_exception(source: OperatorLog) -> Chain:
    final = python.final_exception()
    if final and hints.follows_a_fault(final[1]) and not source.launches_block:
        pending = _pending_calls()
        return Chain([], pending.describe(pending.suspects()), has_host_moved_on=True)
    throw = final_throw()
    return Chain(logged_calls.of_throw(source, throw) if throw else [])


@caches.per_stop
def _pending_calls() -> PendingCalls:
    source = logged_calls.open_log()
    assert source
    return PendingCalls(source)


def _by_parameters(source: OperatorLog, replay: list[Call]) -> Chain:
    """The call whose tensors are the kernel's parameters, among those that the GPU had got to.

    Those tensors still hold what the kernel was given, as no later kernel of its stream has run.
    """
    *_, outermost = frames.outwards(gdb.newest_frame())
    pending = _pending_calls()
    parameters = set(kernels.parameters())
    launcher = pending.launcher_of(outermost.name() or "", parameters, bool(replay))
    if not launcher.chain:
        return Chain(replay, pending.describe(launcher.suspects), has_host_moved_on=not replay)
    running = {each.header.sequence for each in source.running(python.pthread())}
    has_returned = launcher.chain[-1].header.sequence not in running

    def find_tensor(logged: LoggedTensor) -> Tensor:
        """The stream's order does not protect a CPU tensor, which may have been freed since."""
        if has_returned and logged.device == "cpu" and logged.address not in parameters:
            return logged_calls.without_values(logged)
        return logged_calls.as_logged(logged)

    found = logged_calls.to_calls(source, launcher.chain, find_tensor)
    if not found[-1].is_captured:
        note = "it is the one recent call whose tensors are the kernel's parameters"
        if not launcher.by_parameters:
            note = "it is the call that the GPU had got to"
        on_host = any(each.device == "cpu" for each in launcher.chain[-1].tensors())
        records = [] if has_returned and on_host else launcher.chain
        sequence = launcher.chain[-1].header.sequence
        return Chain(found, note, has_returned, sequence, records=records)
    note = "it was captured in a CUDA graph"
    numbers = [each.header.ordinal for each in launcher.replays]
    if replay and (argument := replay[-1].argument("replay")):
        numbers = [argument.value]
    if len(numbers) == 1:
        note += f", and this is that graph's {_ordinal(numbers[0])} replay"
    return Chain(found, note, has_host_moved_on=not replay)


def _ordinal(number: int) -> str:
    words = {1: "first", 2: "second", 3: "third"}
    is_teen = number % 100 in (11, 12, 13)
    suffix = "th" if is_teen else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return words.get(number, f"{number:,}{suffix}")
