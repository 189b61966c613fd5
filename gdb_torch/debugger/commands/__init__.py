"""The debugger's commands, one to a module. A new module here is found by itself."""

from __future__ import annotations

import importlib
import pkgutil

from ..gdbapi.command import Command


def found() -> list[Command]:
    """Every command that a module of this package defines, in the order of the modules' names."""
    commands = []
    for entry in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{entry.name}")
        commands += [value for value in vars(module).values() if isinstance(value, Command)]
    return commands


def register() -> None:
    for command in found():
        command.register()
