"""Attaches to a running process, and says when that is complete."""

from __future__ import annotations

import os
import threading
from typing import Callable

import gdb

from ..plan import Plan
from . import cuda, lazy, parameters

_PATIENCE_SECONDS = 60
_ADVICE = 'In a container, add --cap-add=SYS_PTRACE; or start the program with "gdb-torch run"'

# The launcher gives cuda-gdb "attach" as a command of its own, and then has it call this.
after_command: Callable[[], None] = lambda: None  # noqa: E731


def attach(plan: Plan, on_done: Callable[[], None], on_failure: Callable[[str], None]) -> None:
    lazy.defer()
    if cuda.is_cuda_gdb():
        return _await(plan, on_done, on_failure)
    try:
        with parameters.changed("suppress-cli-notifications", plan.is_childs):
            gdb.execute(f"attach {plan.attach}", to_string=plan.is_childs)
    except gdb.error as error:
        return on_failure(f"{error} {_ADVICE}")
    on_done()


def _await(plan: Plan, on_done: Callable[[], None], on_failure: Callable[[str], None]) -> None:
    """cuda-gdb lets the process run until its driver has answered, which takes the event loop.

    In 13.1 its command never returns if the process has no driver, so the stop is the sign.
    """
    global after_command

    def conclude(action: Callable[[], None]) -> None:
        if not timer.finished.is_set():
            timer.cancel()
            gdb.events.stop.disconnect(stopped)
            action()

    def look() -> None:
        threads = gdb.selected_inferior().threads()
        if not threads:
            conclude(lambda: on_failure(f"the debugger was refused. {_ADVICE}"))
        elif not any(thread.is_running() for thread in threads):
            conclude(on_done)

    def stopped(_event: object = None) -> None:
        gdb.post_event(look)

    def give_up() -> None:
        gdb.post_event(lambda: on_failure("its CUDA driver does not answer; try --debugger gdb"))

    if plan.batch:  # cuda-gdb is not told: with -batch it would force a call into the process.
        os.dup2(os.pipe()[0], 0)
        for setting in ("prompt", "height 0", "width 0", "confirm off"):
            gdb.execute(f"set {setting}")
    timer = threading.Timer(_PATIENCE_SECONDS, give_up)
    timer.daemon = True
    timer.start()
    gdb.events.stop.connect(stopped)
    after_command = stopped
