"""The checks of `gdb-torch doctor`. Each one tries the thing that it speaks of."""

from __future__ import annotations

import json

from ..system import pythons
from . import cuda, debugging, egl, extension, installation, loading
from .report import Report


def examine(python: str, module: str | None, with_egl: bool) -> Report:
    """Run every check for that Python and, if one is named, for the module or the .so file."""
    report = Report()
    torch = json.loads(pythons.run(python, "describe", "computing"))
    found = loading.find(python, module) if module else None
    debuggers = debugging.check(report)
    installation.check(report, python, torch)
    cuda.check(report, torch, debuggers.get("cuda-gdb"))
    if with_egl:
        egl.check(report, python)
    if module and found:
        loading.check(report, python, module, found)
        extension.check(report, found, torch)
    return report
