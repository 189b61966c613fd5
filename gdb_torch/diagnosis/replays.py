"""Ties a call that was captured in a CUDA graph to the replay in which it has run."""

from __future__ import annotations

from dataclasses import replace

from ..agent.operator_log import Record
from ..failures.calls import Call
from ..system.wording import ordinal


def note_on(number: int) -> str:
    """`number` is that of the replay, or 0 if that is not known."""
    which = f", and this is that graph's {ordinal(number)} replay" if number else ""
    return f"it was captured in a CUDA graph{which}"


def move_to_replay(captured: list[Call], innermost: Record, under_way: list[Record]) -> str:
    """Gives the calls the step and the compiled run of their replay. Returns a note on that."""
    graph = innermost.header.graph
    headers = [each.header for each in under_way if each.header.graph == graph]
    runs, replay = {each.run for each in headers}, headers[0] if len(headers) == 1 else None
    for call in captured:
        call.run = max(runs) if len(runs) == 1 else 0
        if call.past and call.past.context.step is not None:
            step = replay.step + innermost.header.captured - 1 if replay else None
            call.past = replace(call.past, context=replace(call.past.context, step=step))
    return note_on(replay.ordinal if replay else 0)
