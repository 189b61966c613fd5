"""Pretty-printers. They read memory only, and never raise. A new module is found by itself."""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any, Iterator

import gdb
import gdb.printing

from ...system import log
from ...tensors.tensor import UnusableTensor
from ..gdbapi import output
from .kinds import Kind, View

# gdb 12 drops the start of the line that it is printing when a printer runs a command.
_LOSES_UNFINISHED_LINES = gdb.VERSION.startswith("12.")


def _find_kinds() -> list[Kind]:
    """The `KINDS` of every module of this package, in the order in which they are tried."""
    found: list[Kind] = []
    for entry in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{entry.name}")
        found += getattr(module, "KINDS", [])
    return sorted(found, key=lambda kind: kind.is_fallback)


class _Line:
    def __init__(self, view: View) -> None:
        self._view = view

    def to_string(self) -> str | None:
        return self._view.text


class _Tree(_Line):
    def children(self) -> Iterator[tuple[str, Any]]:
        try:
            if self._view.children:
                yield from self._view.children()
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
        self._printers = [_Printer(kind) for kind in _find_kinds()]
        super().__init__("gdb-torch", list(self._printers))

    def __call__(self, value: gdb.Value) -> Any:
        for printer in self._printers:
            if printer.enabled and _accepts(printer.kind, value):
                view = _view(printer.kind, value)
                if view is None:
                    return None
                return _Tree(view) if view.children else _Line(view)
        return None


def _accepts(kind: Kind, value: gdb.Value) -> bool:
    with log.expected(gdb.error):  # The debug info of the type may be incomplete.
        return kind.accepts(value.type)
    return False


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
