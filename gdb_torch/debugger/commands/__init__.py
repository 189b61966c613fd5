"""The debugger's commands, one to a module. A new module here is found by itself."""

from __future__ import annotations

import importlib
import pkgutil

from ..command import Command


def register() -> None:
    for found in pkgutil.iter_modules(__path__):
        for value in vars(importlib.import_module(f"{__name__}.{found.name}")).values():
            if isinstance(value, Command):
                value.register()
