"""Pretty-printers. They read memory only, and never raise."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Iterator

import gdb
import gdb.printing

from ...errors import Error
from ...tensors.tensor import UnusableTensor
from ..gdbapi import output
from . import containers, scalars, tensor
from .kinds import Kind, View

_KINDS = [*tensor.KINDS, *containers.KINDS, *scalars.KINDS]
_LOSES_UNFINISHED_LINES = gdb.VERSION.startswith("12.")  # When a printer runs a command.


class _Line:
    def __init__(self, view: View) -> None:
        self._view = view

    def to_string(self) -> str | None:
        return self._view.text


class _Tree(_Line):
    def children(self) -> Iterator[tuple[str, Any]]:
        try:
            yield from self._view.children() if self._view.children else ()
        except Exception as error:
            yield "...", f"<unavailable: {output.explain(error)}>"

    def display_hint(self) -> str | None:
        return "array" if self._view.is_array else None


class _Printer(gdb.printing.SubPrettyPrinter):
    def __init__(self, kind: Kind) -> None:
        super().__init__(kind.name)
        self.kind = kind


class _Printers(gdb.printing.PrettyPrinter):
    def __init__(self) -> None:
        self._printers = [_Printer(kind) for kind in _KINDS]
        super().__init__("gdb-torch", list(self._printers))

    def __call__(self, value: gdb.Value) -> Any:
        for printer in self._printers:
            with suppress(gdb.error, Error):
                if printer.enabled and printer.kind.accepts(value.type):
                    view = _view(printer.kind, value)
                    return view and (_Tree if view.children else _Line)(view)
        return None


def _view(kind: Kind, value: gdb.Value) -> View | None:
    if _LOSES_UNFINISHED_LINES:
        gdb.flush()
    try:
        found = kind.show(value)
        return View(found) if isinstance(found, str) else found
    except UnusableTensor as error:
        return View(f"<{error}>")
    except Exception as error:
        return View(f"<unavailable: {output.explain(error)}>")


def register() -> None:
    printers = _Printers()
    gdb.printing.register_pretty_printer(None, printers, replace=True)

    def go_before_cpythons(_event: object) -> None:
        """A library's printers come before global ones, and CPython's takes every PyObject*."""
        for objfile in gdb.objfiles():
            theirs: list[Any] = objfile.pretty_printers
            is_cpythons = any(getattr(p, "__name__", "") == "pretty_printer_lookup" for p in theirs)
            if is_cpythons and printers not in theirs:
                theirs.insert(0, printers)

    gdb.events.stop.connect(go_before_cpythons)
