from __future__ import annotations

import os
import termios

import gdb

from ...errors import Error
from ...ipc import protocol
from ..data import evaluation, reprs
from ..gdbapi import output
from ..gdbapi.command import Call, command


@command("torch-python")
def torch_python(call: Call) -> None:
    """Open a Python prompt on copies of the stop's values.

    It has the names of torch-eval, with history and completion. Your variables and any changes
    to the copies last until you leave it, with Ctrl-D or exit().

    Example: torch-python
    """
    if output.has_front_end():
        raise Error("an editor has no prompt to lend; use torch-eval")
    if call.from_tty:
        output.note("these are copies, so the program stays as it is. Ctrl-D leaves")
    with evaluation.scope(is_prompt=True) as scope:
        lines: list[str] = []
        while (line := _read_line(scope, "... " if lines else ">>> ")) is not None:
            if line == protocol.INTERRUPTED:
                print("\nKeyboardInterrupt")
                lines = []
                continue
            lines.append(line)
            outcome = scope.run(protocol.Execute("\n".join(lines)))
            if outcome.get("is_exit"):
                return
            if not outcome.get("is_unfinished"):
                lines = []
                _show(outcome)
    print()


def _read_line(scope: evaluation.Scope, prompt: str) -> str | None:
    """The evaluator reads from a terminal itself, because it knows what to complete."""
    gdb.flush()
    if not (os.isatty(0) and os.isatty(1)):
        print(prompt, end="", flush=True)
        with open(0, "rb", buffering=0, closefd=False) as unbuffered:  # The rest is the debugger's.
            line = unbuffered.readline()
        return os.fsdecode(line).rstrip("\r\n") if line else None
    modes = termios.tcgetattr(0)
    try:
        return scope.ask(protocol.ReadLine(prompt, os.ttyname(0)))
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, modes)


def _show(outcome: protocol.Evaluated) -> None:
    try:
        if "error" in outcome:
            print(outcome["error"])
        elif "text" in outcome or "tensor" in outcome:
            print(reprs.of_outcome(outcome))
    except Error as error:
        print(error)
