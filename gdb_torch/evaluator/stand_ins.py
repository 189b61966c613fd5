"""Stands in for an object of the program's. Each attribute is copied when it is first used.

The program's own code is not copied. So whatever its classes define is asked of the debugger, which
refuses a method or a property. The layers of torch.nn get torch's own class, and can be run.
"""

from __future__ import annotations

import importlib
from typing import Any, Callable

from ..cpython.pypaths import MODULES_DICTS
from ..ipc.descriptions import Description

# It takes the name of an attribute. It raises AttributeError if the object has none.
Fetch = Callable[[str], Any]


class _Fetched:
    """An attribute that is copied when it is read, unless the user has given it a new value."""

    def __init__(self, name: str, fetch: Fetch) -> None:
        self._name, self._fetch = name, fetch

    def __get__(self, instance: Any, _owner: Any = None) -> Any:
        return self if instance is None else self._fetch(self._name)


class _WithAttributes:
    """It gives a stand-in room for the user's own attributes."""


def stand_in(described: Description, fetch: Fetch) -> Any:
    fetched: dict[str, Any] = {}

    def attribute(name: str) -> Any:
        """Once a module's table has been copied, methods such as `to` may have changed it."""
        for table in MODULES_DICTS if described.base else ():
            if name in fetched.get(table, ()):
                return fetched[table][name]
        if name not in fetched:
            fetched[name] = fetch(name)
        return fetched[name]

    in_dict = [name for name in described.stored if name in described.members]
    members: dict[str, Any] = {name: _Fetched(name, attribute) for name in described.members}
    members["__getattr__"] = lambda _, name: attribute(name)
    members["__dict__"] = property(lambda this: {name: getattr(this, name) for name in in_dict})
    members["__hash__"] = object.__hash__
    if described.base:
        module, _, class_name = described.base.rpartition(".")
        base = getattr(importlib.import_module(module), class_name)
    else:
        base = _WithAttributes
        members["__repr__"] = lambda _: _text(described)
    return object.__new__(type(described.type_name, (base,), members))


def _text(described: Description) -> str:
    stored = f" with {', '.join(described.stored)}" if described.stored else ""
    return f"<{described.type_name}{stored}>"
