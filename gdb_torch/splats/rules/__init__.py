"""The rules that check Gaussians. A new module here, or a new function in one, is found by itself.

A rule is a function whose name begins with `check_`. It takes a Study and yields findings, and it
raises Unavailable if it cannot tell.

Later rules blame what earlier ones found, so a module may set `ORDER` to choose its place. Modules
run from the lowest number up, and those with none run last.
"""

from __future__ import annotations

import importlib
import pkgutil
from typing import Callable, Iterator

from ...failures.findings import Finding
from ..study import Study

Rule = Callable[[Study], Iterator[Finding]]

_LAST = 100


def _discover() -> list[Rule]:
    names = [listed.name for listed in pkgutil.iter_modules(__path__)]
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    modules.sort(key=lambda module: getattr(module, "ORDER", _LAST))
    return [
        function
        for module in modules
        for name, function in vars(module).items()
        if name.startswith("check_") and function.__module__ == module.__name__
    ]


RULES = _discover()
