"""The checks of `gdb-torch doctor`. Each one tries the thing that it speaks of."""

from __future__ import annotations

import json

from ..system import pythons
from . import cuda, debugging, egl, extension, installation
from .report import Report


def examine(python: str, module: str | None, with_egl: bool) -> Report:
    """Run every check for that Python and, if one is named, for the extension module."""
    report = Report()
    torch = json.loads(pythons.run(python, "describe", "computing"))
    found = extension.find(python, module) if module else None
    debuggers = debugging.check(report)
    installation.check(report, python, torch)
    cuda.check(report, torch, debuggers.get("cuda-gdb"))
    if with_egl:
        egl.check(report, python)
    if module and found:
        extension.check(report, module, found, torch)
    return report
