"""The debugger's commands, one to a module. A new module here is found by itself."""

from __future__ import annotations

import importlib
import pkgutil

from ..gdbapi.command import Command


def found() -> list[Command]:
    modules = (
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    )
    return [
        each for module in modules for each in vars(module).values() if isinstance(each, Command)
    ]


def register() -> None:
    for command in found():
        command.register()
