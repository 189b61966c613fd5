"""Debugging through a shell script or a shim, which starts the real program.

The debugger follows the script's children until one loads torch. That one's own children, such as
data loaders and compilers, are let go.
"""

from __future__ import annotations

import os
import shlex
from contextlib import suppress

import gdb

_wrapper = ""
_child_exited = False


def prepare(wrapper: str, follow_children: bool) -> None:
    global _wrapper
    _wrapper = wrapper
    gdb.execute(f"define hook-run\npython __import__('sys').modules['{__name__}'].rewind()\nend")
    if follow_children:
        gdb.execute("set detach-on-fork off")
        gdb.execute("set schedule-multiple on")
        gdb.events.new_objfile.connect(_loaded)
        gdb.events.exited.connect(_exited)


def rewind() -> None:
    """Before `run`: after an exec the debugger would give the script's arguments to Python."""
    first = gdb.inferiors()[0]
    if first.progspace.filename and len(gdb.inferiors()) == 1 and not _has_executed(first):
        return
    with gdb.with_parameter("confirm", False):
        for inferior in gdb.inferiors():
            if inferior.pid:
                gdb.execute(f"kill inferiors {inferior.num}", to_string=True)
        gdb.execute(f"inferior {first.num}", to_string=True)
        gdb.execute(f"file {shlex.quote(_wrapper)}", to_string=True)
    global _child_exited
    _child_exited = False


def _has_executed(inferior: gdb.Inferior) -> bool:
    return os.path.realpath(inferior.progspace.filename or "") != os.path.realpath(_wrapper)


def _loaded(event: gdb.NewObjFileEvent) -> None:
    if (event.new_objfile.filename or "").endswith("/libc10.so"):
        gdb.execute("set detach-on-fork on")


def _exited(event: gdb.ExitedEvent) -> None:
    global _child_exited
    gdb.execute("set detach-on-fork off")
    _child_exited = event.inferior.num != 1
    if _child_exited:
        gdb.post_event(pass_over_exits)  # For a `continue` typed at the prompt.


def pass_over_exits() -> None:
    """The debugger halts everything whenever any process exits. Go on until a real stop."""
    global _child_exited
    while _child_exited:
        _child_exited = False
        threads = [thread for inferior in gdb.inferiors() for thread in inferior.threads()]
        if threads and not any(thread.is_running() for thread in threads):
            threads[0].switch()
            with suppress(KeyboardInterrupt):
                gdb.execute("continue")
