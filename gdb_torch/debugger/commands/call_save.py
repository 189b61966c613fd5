from __future__ import annotations

import os
from typing import Sequence

from ...agent.operator_log import Record
from ...diagnosis import current_call, logged_calls
from ...errors import Error
from ...failures import calls
from ...system import paths
from ...tensors.summary import in_units
from ..gdbapi import filenames, output
from ..gdbapi.command import FORCE, JSON, Call, command
from ..inferior import debugged, layouts, memory, worker


@command("torch-call-save", "FILE", JSON, FORCE)
def torch_call_save(call: Call) -> None:
    """Save the call that the program is stopped in, with its arguments as they are now.

    "gdb-torch inspect" lists them, and "gdb-torch replay" makes the call again by itself.

    Example: torch-call-save /tmp/call.snapshot
    """
    from ...calls import from_log  # These would slow the debugger's start.
    from ...formats import saved_call

    _, name = filenames.split_last(f"call {call.text}", ())
    if not name:
        raise Error("name a file, as in: torch-call-save call.snapshot")
    program = debugged.current()
    source, chain = logged_calls.open_log(program), current_call.find(program)
    if source is None:
        raise Error('only "gdb-torch run" logs calls, in a Python program')
    if chain.calls and not chain.records:
        name = chain.calls[-1].name
        raise Error(f"{name} has returned, and its arguments may be gone; try run --watch={name}")
    record = _made_by_python(chain.records)
    with paths.saving(name, FORCE.flag in call.options) as draft, memory.reader() as read:
        saved = from_log.saved_call_of(record, layouts.current().dtypes, read)
        saved.line = source.line_of(record.frames())
        with output.counting(worker.fetching(read), "writing") as counted:
            saved_call.write(draft, saved, counted)
        size = draft.stat().st_size
    file = os.path.abspath(os.path.expanduser(name))
    answer = {"file": file, "bytes": size, "name": saved.name}
    call.answer(answer, f"wrote {file} ({in_units(size)}): a call of {saved.name}")


def _made_by_python(records: Sequence[Record]) -> Record:
    """The call that Python made last, and not one of the steps inside it."""
    kinds = (calls.OPERATOR, calls.FUNCTION, calls.TRITON)
    candidates = [each for each in records if each.signature()[0] in kinds]
    if not candidates:
        raise Error("the program is not stopped inside an operator or a function of an extension")
    last_line = candidates[-1].frames()[:1]
    return next(each for each in candidates if each.frames()[:1] == last_line)
