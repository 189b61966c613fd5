"""Stops that are not for the user, such as one to take stacks: do what they are for, and go on.

The debugger's event handlers cannot resume, so the work waits until it has halted.
"""

from __future__ import annotations

from typing import Callable

import gdb

_chores: list[Callable[[], None]] = []
_resume = "continue"
_is_settling = False

# The session's judge of a stop for a signal, which begins an interlude if it is not for the user.
judge_signal: Callable[[str], None] = lambda _: None  # noqa: E731


def begin(chore: Callable[[], None] = lambda: None, resume: str = "") -> None:
    """Call this as the debugger is about to halt. `resume` is a command in place of `continue`."""
    global _resume
    _chores.append(chore)
    _resume = resume or _resume


def pass_signal(name: str) -> None:
    """Go on at once, and give the program the signal that stopped it."""
    begin(resume=f"signal {name}")


def is_pending() -> bool:
    return bool(_chores)


def settle() -> None:
    """Go on until a real stop, or the end."""
    global _is_settling, _resume
    if _is_settling:
        return
    _is_settling = True
    try:
        while _chores:
            while _chores:
                _chores.pop(0)()
            command, _resume = _resume, "continue"
            if gdb.selected_inferior().pid:
                gdb.execute(command)
    finally:
        _is_settling = False


def _prompting(_event: object = None) -> None:
    """A command typed at the prompt may have ended in an interlude."""
    try:
        settle()
    except (KeyboardInterrupt, gdb.error) as error:
        gdb.write(f"{error}\n", gdb.STDERR)


def _stopped(event: gdb.StopEvent) -> None:
    if isinstance(event, gdb.SignalEvent):
        judge_signal(event.stop_signal)


def register() -> None:
    """Call this before anything else listens for stops or prompts."""
    gdb.events.stop.connect(_stopped)
    gdb.events.before_prompt.connect(_prompting)
