"""`%load_ext gdb_torch`: the cause under a failed cell, and after a restart that of the crash."""

from __future__ import annotations

import ast
import atexit
import linecache
import os
import sys
import time
import traceback
from functools import lru_cache
from typing import Any

from ..failures import stacks
from ..system import log
from . import kernels, presenting
from .host import Host

_NEEDS_RESTART = "CUDA is of no more use in this process, so restart it"


class _Extension(ast.NodeTransformer):
    """It changes no cell. But only a transformer is called between a cell's naming and its run."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._earlier_error = id(getattr(sys, "last_value", None))
        self._folder = kernels.KernelFolder.create(_marks_of(shell))
        atexit.register(self._folder.remove_own)
        self._host = Host(self._folder.inbox, prints_crash=not hasattr(shell, "kernel"))
        self._events = {"pre_run_cell": self._before_cell, "post_run_cell": self._after_cell}

    def load(self) -> None:
        self._shell.ast_transformers.append(self)
        for event, action in self._events.items():
            self._shell.events.register(event, action)
        self._keep_cells()

    def unload(self) -> None:
        self._shell.ast_transformers.remove(self)
        for event, action in self._events.items():
            self._shell.events.unregister(event, action)

    def visit(self, node: ast.AST) -> ast.AST:
        self._keep_cells()
        return node

    def _keep_cells(self) -> None:
        """Those from before the extension was loaded may have defined a function that fails."""
        with log.expected(AttributeError):  # An old IPython has no such names.
            for file in list(linecache.cache):
                _, name = self._shell.compile.format_code_name(file) or ("", "")
                if name and name != stacks.cell_names.get(file):
                    self._host.inbox.keep_cell(file, name)

    def _before_cell(self, cell: Any) -> None:
        if _is_inside_magic():
            return
        self._earlier_error = id(getattr(sys, "last_value", None))
        self._folder.note_running(cell.raw_cell)
        self._host.begin()

    def _after_cell(self, result: Any) -> None:
        if _is_inside_magic():
            return
        fault, of_children = self._host.end()
        error = result.error_in_exec if result else None
        shown = getattr(sys, "last_value", None)  # %run shows an error, and raises none.
        if error is None and id(shown) != self._earlier_error:
            error = shown
        if fault:
            _show(f"{presenting.render(fault)}\n\n{_NEEDS_RESTART}")
        elif error and (cause := self._host.cause_of(error)):
            _show(cause)
        for failure in of_children:
            _show(presenting.of_child(failure))
        self._folder.note_running("")


def _is_inside_magic() -> bool:
    """One such as %%capture runs a cell of its own, and may hide what is shown under that."""
    names = {frame.f_code.co_name for frame, _ in traceback.walk_stack(None)}
    return bool(names & {"run_cell_magic", "run_line_magic"})


def _marks_of(shell: Any) -> list[str]:
    """What a later kernel of the same notebook will have in common with this one.

    A restart keeps the connection file, and a new server keeps the notebook's path.
    """
    if not hasattr(shell, "kernel"):
        return []  # In a terminal, a crash is printed at once.
    connection = getattr(shell.kernel.parent, "connection_file", "")
    notebook = os.environ.get("JPY_SESSION_NAME") or shell.user_ns.get("__vsc_ipynb_file__")
    return [str(mark) for mark in (connection, notebook or os.getcwd()) if mark]


def _account_of(death: kernels.Death) -> str:
    when = time.strftime("%H:%M:%S on %Y-%m-%d", time.localtime(death.time))
    if death.failure:
        opening = f"an earlier kernel, process {death.pid}, died at {when}"
        return f"{opening}\n\n{presenting.render(death.failure)}"
    opening = f"an earlier kernel, process {death.pid}, ended in the cell that it began at {when}"
    return f"{opening}\n\n{presenting.excerpt(death.cell)}\n\n{presenting.UNSEEN_END}"


def _show(account: str) -> None:
    """It is a stream's plain text, so a front end takes nothing in it for markup."""
    print(f"{presenting.RULE}\n{account}", file=sys.stderr, flush=True)


@lru_cache(maxsize=None)  # Standby lasts as long as the process does.
def _extension_of(shell: Any) -> _Extension:
    return _Extension(shell)


def load(shell: Any) -> None:
    for death in kernels.take_deaths(_marks_of(shell)):
        _show(_account_of(death))
    _extension_of(shell).load()


def unload(shell: Any) -> None:
    _extension_of(shell).unload()
