"""Attaches to a running process, and says when that is complete."""

from __future__ import annotations

import os
import threading
import time
from typing import Callable

import gdb

from ...ipc.plan import Plan
from ...system import procfs
from ..gdbapi import background, parameters
from ..inferior import cuda, lazy_symbols

_PATIENCE_SECONDS, _DYING_SECONDS, _POLL_SECONDS = 60, 1, 0.02
_ADVICE = 'In a container, add --cap-add=SYS_PTRACE; or start the program with "gdb-torch run"'

# The launcher gives cuda-gdb "attach" as a command of its own, and then has it call this.
after_command: Callable[[], None] = lambda: None  # noqa: E731


def attach(plan: Plan, on_done: Callable[[], None], on_failure: Callable[[str], None]) -> None:
    lazy_symbols.defer()
    if cuda.is_cuda_gdb():
        return _await(plan, on_done, on_failure)
    try:
        with parameters.changed("suppress-cli-notifications", plan.is_child):
            gdb.execute(f"attach {plan.attach}", to_string=plan.is_child)
    except gdb.error as error:
        return on_failure(_cause(plan, str(error)))
    on_done()


def has_died(pid: int) -> bool:
    """After an error. A process that is being killed takes a moment to show as ended."""
    deadline = time.monotonic() + _DYING_SECONDS
    while not procfs.has_ended(pid) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return procfs.has_ended(pid)


def _cause(plan: Plan, complaint: str) -> str:
    return "it has exited" if has_died(plan.attach) else f"{complaint} {_ADVICE}"


def _await(plan: Plan, on_done: Callable[[], None], on_failure: Callable[[str], None]) -> None:
    """cuda-gdb lets the process run until its driver has answered.

    That may be before its command returns, or just before the prompt. Any later, `continue` would
    not wait. In 13.1 neither comes if the process has no driver, so then the stop is the sign.
    """
    global after_command
    concluded = threading.Event()

    def conclude(action: Callable[[], None]) -> None:
        if not concluded.is_set():
            concluded.set()
            action()

    def look(_event: object = None) -> None:
        if concluded.is_set():
            return
        threads = gdb.selected_inferior().threads()
        if not threads:
            conclude(lambda: on_failure(_cause(plan, "the debugger was refused.")))
        elif not any(thread.is_running() for thread in threads):
            conclude(on_done)

    def stopped(_event: object) -> None:
        if not concluded.is_set():
            gdb.post_event(look)

    def command_returned() -> None:
        # Not before now: the debugger crashes if it quits while a posted event is waiting.
        look()
        gdb.events.stop.connect(stopped)

    def give_up() -> None:
        conclude(lambda: on_failure("its CUDA driver does not answer; try --debugger gdb"))

    def wait() -> None:
        if not concluded.wait(_PATIENCE_SECONDS):
            gdb.post_event(give_up)

    if plan.batch:  # cuda-gdb is not told: with -batch it would force a call into the process.
        os.dup2(os.pipe()[0], 0)
        for setting in ("prompt", "height 0", "width 0", "confirm off"):
            gdb.execute(f"set {setting}")
    background.start(wait)
    gdb.events.before_prompt.connect(look)
    after_command = command_returned
