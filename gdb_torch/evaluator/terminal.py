"""Reads the prompt's lines from the debugger's terminal, with history and completion."""

from __future__ import annotations

import builtins
import keyword
import os
import re
import readline
import sys
from contextlib import contextmanager
from typing import Iterator

import torch

from ..ipc import descriptions
from ..ipc.descriptions import Description
from .scope import LIBRARIES, Scope

_WORD_ENDS = " \t\n`~!@#%^&*()-=+[{]}\\|;:'\",<>/?"
_PATH = re.compile(
    r"\w[\w.]*(\[[^\[\]()]*\][\w.]*)*$"
)  # It has no call, so it is safe to evaluate.


def read_line(prompt: str, terminal: str, scope: Scope) -> str | None:
    offered: list[str] = []

    def complete(word: str, number: int) -> str | None:
        if not number:
            path = _PATH.search(readline.get_line_buffer()[: readline.get_endidx()])
            offered.clear()
            if not word:
                offered.append("    ")
            elif path:
                before = len(path.group()) - len(word)
                offered.extend(each[before:] for each in completions(path.group(), scope))
        return offered[number] if number < len(offered) else None

    with _on_terminal(terminal):
        readline.set_completer_delims(_WORD_ENDS)
        readline.set_completer(complete)
        is_editline = "libedit" in (readline.__doc__ or "")
        readline.parse_and_bind("bind ^I rl_complete" if is_editline else "tab: complete")
        try:
            return input(prompt)
        except EOFError:
            return None


@contextmanager
def _on_terminal(path: str) -> Iterator[None]:
    """Python edits a line only on its standard input and output."""
    before = [os.dup(0), os.dup(1)]
    terminal = os.open(path, os.O_RDWR | os.O_NOCTTY)
    try:
        for descriptor in (0, 1):
            os.dup2(terminal, descriptor)
        yield
    finally:
        sys.stdout.flush()
        for descriptor, saved in enumerate(before):
            os.dup2(saved, descriptor)
        for descriptor in (terminal, *before):
            os.close(descriptor)


def completions(word: str, scope: Scope) -> list[str]:
    owner, dot, start = word.rpartition(".")
    if dot:
        names = _attributes(scope.evaluate(owner), scope)
    else:
        names = [*scope, *scope.copies.names(), *LIBRARIES, *dir(builtins), *keyword.kwlist]
    hidden = "__" if start.startswith("_") else "_"
    fitting = {name for name in names if name.startswith(start) and not name.startswith(hidden)}
    return [f"{owner}{dot}{name}" for name in sorted(fitting)]


def _attributes(value: object, scope: Scope) -> list[str]:
    """No tensor is copied to find them."""
    original = scope.copies.original_of(value)
    if original and original.kind == descriptions.TENSOR:
        return dir(torch.Tensor)
    if original and original.kind == descriptions.OBJECT:
        return [*original.stored, *dir(type(scope.copies.whole(value)))]
    if isinstance(value, Description) and value.kind in (descriptions.CONTAINER, descriptions.DICT):
        return [*value.fields, *dir(getattr(builtins, value.base, list))]
    return dir(scope.copies.whole(value))
