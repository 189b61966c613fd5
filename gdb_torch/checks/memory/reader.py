"""Gathers what the memory check knows: its own account, or the tensors around a fault."""

from __future__ import annotations

from typing import Any

from ...agent.operator_log import OperatorLog
from ...diagnosis import check_words, current_call, kernel_names, logged_calls
from ...diagnosis.chains import Chain
from ...failures.evidence import Evidence
from ...failures.faults import Fault
from ...program.program import Program
from . import records
from .checked_memory import Allocation, CheckedMemory, Mistake
from .evidence import Buffer, MemoryMistake


def _open_table(program: Program) -> CheckedMemory | None:
    """None if the program does not run under the check."""
    address = program.agent_symbol(records.SYMBOL, "memory")
    table = CheckedMemory(program.objects, address) if address else None
    return table if table and table.is_on else None


def _mistake(program: Program) -> Mistake | None:
    table = _open_table(program)
    return table.mistake() if table else None


def has_stopped(program: Program) -> bool:
    return _mistake(program) is not None


def chain(program: Program, source: OperatorLog) -> Chain | None:
    """Unwritten elements are blamed on the call that left them."""
    mistake = _mistake(program)
    if not (mistake and mistake.record):
        return None
    record = source.record_at(mistake.record)
    return Chain(logged_calls.to_calls(program, source, [record], logged_calls.without_values))


def seen(program: Program, evidence: Evidence) -> dict[str, Any] | None:
    table = _open_table(program)
    source = logged_calls.open_log(program) if table else None
    if table is None or source is None:
        return None
    mistake = table.mistake()
    if mistake and evidence.kind == "check":
        return _from_account(program, mistake, source).to_json()
    if "fault" not in evidence.extras:
        return None
    found = _around_fault(program, Fault.from_json(evidence.extras["fault"]), table, source)
    return found.to_json() if found.buffers else None


def _from_account(program: Program, mistake: Mistake, source: OperatorLog) -> MemoryMistake:
    buffer = _buffer(program, mistake.allocation, source)
    buffer.is_output = mistake.is_result
    return MemoryMistake(
        mistake.kind,
        [buffer],
        mistake.address,
        mistake.amount,
        check_words.to_array(program, mistake.view, buffer.device),
        mistake.is_by_running_call,
        mistake.was_input,
        check_words.name_of_sink(program, mistake.sink, mistake.sink_storage),
        [source.name_in(signature) for signature in mistake.hops],
        kernel_names.at(program, mistake.kernel) if mistake.kernel else "",
        mistake.grid,
        mistake.block,
    )


def _around_fault(
    program: Program, fault: Fault, table: CheckedMemory, source: OperatorLog
) -> MemoryMistake:
    certain = [access.address for access in fault.accesses if access.is_certain]
    found = table.around(certain or fault.parameters)
    allocations = {each.address: each for each in found.values()}
    behind = current_call.find(program)
    made = [each.address for each in table.made_by_running_calls()]
    buffers = []
    for allocation in allocations.values():
        buffer = _buffer(program, allocation, source)
        buffer.is_output = made == [allocation.address]
        if behind.has_host_moved_on:
            # Since the launch the host may have freed it, and given its memory to another tensor.
            buffer.freed, buffer.is_made_by_call, buffer.is_output = "", False, False
            if allocation.sequence > behind.sequence:
                buffer.made, buffer.array = "", None
        buffers.append(buffer)
    return MemoryMistake("fault", buffers)


def _buffer(program: Program, allocation: Allocation, source: OperatorLog) -> Buffer:
    is_own = allocation.is_maker_running
    return Buffer(
        allocation.address,
        allocation.size,
        allocation.device,
        check_words.to_array(program, allocation.view, allocation.device),
        check_words.describe(
            allocation.made, source, is_in_same_call=is_own and allocation.is_live
        ),
        ""
        if allocation.is_live
        else check_words.describe(allocation.freed, source, preposition="in"),
        is_made_by_call=is_own and allocation.is_live,
    )
