"""Gathers what the memory check knows: its own account, or the tensors around a fault."""

from __future__ import annotations

import re
from typing import Any

import gdb

from ...errors import Unavailable
from ...failures import stacks
from ...failures.evidence import Evidence
from ...failures.faults import Fault
from ...failures.memory_mistakes import Buffer, MemoryMistake
from ...ipc.checked_memory import Allocation, CheckedMemory, Mistake, Sink, Site, View
from ...ipc.operator_log import OperatorLog
from ...system import log
from ...tensors import dtypes
from ...tensors.array import DEVICE, HOST, Array
from ..data import census, checked_memory, current_call, logged_calls
from ..inferior import layouts, memory

_SEARCH_SECONDS = 2
_LONGEST_NAME = 4096
_SINKS = {Sink.PYTHON: "Python", Sink.GRADIENT: "a gradient", Sink.LOSS: "the loss"}


def as_evidence(evidence: Evidence) -> dict[str, Any] | None:
    table = checked_memory.open_table()
    source = logged_calls.open_log() if table else None
    if table is None or source is None:
        return None
    mistake = table.mistake()
    if mistake and evidence.kind == "check":
        return _from_account(mistake, source).to_json()
    if "fault" not in evidence.extras:
        return None
    found = _around_fault(Fault.from_json(evidence.extras["fault"]), table, source)
    return found.to_json() if found.buffers else None


def _from_account(mistake: Mistake, source: OperatorLog) -> MemoryMistake:
    buffer = _buffer(mistake.allocation, source)
    buffer.is_output = mistake.is_result
    return MemoryMistake(
        mistake.kind,
        [buffer],
        mistake.address,
        mistake.amount,
        _array(mistake.view, buffer.device),
        mistake.is_by_running_call,
        mistake.was_input,
        _name_of_sink(mistake),
        [source.name_in(signature) for signature in mistake.hops],
        _kernel_name(mistake.kernel) if mistake.kernel else "",
        mistake.grid,
        mistake.block,
    )


def _kernel_name(address: int) -> str:
    name = memory.objects.text(address, _LONGEST_NAME)
    if re.fullmatch(r"_Z\w+", name):
        with log.expected(gdb.error):
            name = gdb.execute(f"demangle -l c++ {name}", to_string=True).strip()
    return stacks.short_name(name)


def _name_of_sink(mistake: Mistake) -> str:
    """A parameter's first gradient is the very tensor that autograd was given."""
    if mistake.sink is Sink.GRADIENT:
        with log.expected(Unavailable):
            for storage in census.from_variables(_SEARCH_SECONDS).storages.by_size():
                paths = [place.path for place in storage.places if place.path.endswith(".grad")]
                if paths and storage.address == mistake.sink_storage:
                    return paths[0]
    return _SINKS.get(mistake.sink, "")


def _around_fault(fault: Fault, table: CheckedMemory, source: OperatorLog) -> MemoryMistake:
    certain = [access.address for access in fault.accesses if access.is_certain]
    found = table.around(certain or fault.parameters)
    allocations = {each.address: each for each in found.values()}
    chain = current_call.find()
    made = [each.address for each in table.made_by_running_calls()]
    buffers = []
    for allocation in allocations.values():
        buffer = _buffer(allocation, source)
        buffer.is_output = made == [allocation.address]
        if chain.has_host_moved_on:
            # Since the launch the host may have freed it, and given its memory to another tensor.
            buffer.freed, buffer.is_made_by_call, buffer.is_output = "", False, False
            if allocation.sequence > chain.sequence:
                buffer.made, buffer.array = "", None
        buffers.append(buffer)
    return MemoryMistake("fault", buffers)


def _buffer(allocation: Allocation, source: OperatorLog) -> Buffer:
    is_own = allocation.is_maker_running
    return Buffer(
        allocation.address,
        allocation.size,
        allocation.device,
        _array(allocation.view, allocation.device),
        _describe(allocation.made, source, is_in_same_call=is_own and allocation.is_live),
        "" if allocation.is_live else _describe(allocation.freed, source, preposition="in"),
        is_made_by_call=is_own and allocation.is_live,
    )


def _array(view: View | None, device: str) -> Array | None:
    dtype = layouts.current().dtypes.get(view.dtype) if view else None
    if view is None or dtype is None:
        return None
    space = HOST if device == "cpu" else DEVICE
    return Array(view.address, space, dtypes.named(dtype), view.shape, view.strides, device)


def _describe(
    site: Site, source: OperatorLog, is_in_same_call: bool = False, preposition: str = "by"
) -> str:
    """Such as "by aten::empty, in my::scale, at train.py:7"."""
    parts = [f"{preposition} {source.name_in(site.call)}"] if site.call else []
    if is_in_same_call:
        return ", ".join([*parts, "in the same call"])
    if site.around:
        parts.append(f"in {source.name_in(site.around)}")
    frames = list(source.frames_at(site.frames))
    line = next((frame for frame in frames if frame.is_users), frames[0] if frames else None)
    if line:
        parts.append(f"at {line.place}")
    return ", ".join(parts) or "outside any operator and any Python"
