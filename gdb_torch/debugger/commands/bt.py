from __future__ import annotations

from ...failures import stacks as model
from ...failures import threads
from ..diagnosis import stacks
from ..gdbapi import output
from ..gdbapi.command import JSON, Call, Option, command
from ..inferior import debugged, frames

_ALL = Option("--all", "every thread, grouped by stack, and who holds the GIL")
_FULL = Option("--full", "fold nothing")


@command("torch-bt", "", JSON, _ALL, _FULL)
def torch_bt(call: Call) -> None:
    """Print the CUDA, C++ and Python frames as one stack.

    Frames of the dispatcher, pybind11, the interpreter and the C++ runtime are folded. The numbers
    are those that "frame" takes; from a kernel, a host frame's is for its own thread. After
    an uncaught Python exception it prints that exception's frames.

    Example: torch-bt --all
    """
    frames.selected()
    notes: list[str] = []
    fold = _FULL.flag not in call.options
    if _ALL.flag in call.options:
        found = stacks.all_threads(notes)
        text = threads.text(found, fold)
        answer = {
            "threads": [thread.to_json() for thread in found],
            "groups": [[thread.number for thread in group] for group in threads.groups(found)],
            "gil_holder": next((thread.number for thread in found if thread.holds_gil), None),
        }
        if notes:  # The GIL's holder is unknown, so the paragraph about it is dropped.
            text = text.partition("\n\n")[2]
    else:
        program = debugged.current()
        stack = stacks.of_exception() if program.is_at_final_exception else stacks.whole(notes)
        if any(model.is_generated(frame.library or frame.file) for frame in stack):
            from ...diagnosis import generated_code  # It would slow the debugger's start.

            stack = generated_code.with_users_frames(program, stack)
        text = "\n".join(model.lines(stack, fold))
        answer = {"frames": [{**frame.to_json(), "folded": frame.plumbing} for frame in stack]}
    call.answer({**answer, "notes": notes}, text)
    for note in notes:
        output.note(note)
