"""Stands in for an object of the program's. Each attribute is copied when it is first used.

The program's own code is not copied. So whatever its classes define is asked of the debugger, which
refuses a method or a property. The layers of torch.nn get torch's own class, and can be run.
"""

from __future__ import annotations

import importlib
from typing import Any, Callable

from ..cpython.pypaths import MODULES_DICTS
from ..errors import Error
from ..ipc.descriptions import SPECIAL_METHODS, Description

# It takes the name of an attribute. It raises AttributeError if the object has none.
Fetch = Callable[[str], Any]

_VALUE_CLASSES = {"str": str, "int": int, "float": float}
_MOST_SHOWN = 24


class _Fetched:
    """An attribute that is copied when it is read, unless the user has given it a new value."""

    def __init__(self, name: str, fetch: Fetch) -> None:
        self._name, self._fetch = name, fetch

    def __get__(self, instance: Any, _owner: Any = None) -> Any:
        return self if instance is None else self._fetch(self._name)


def _refusing(owner: Description, method: str) -> Callable[..., Any]:
    """Python would ignore an error in looking such a method up, so the call raises it."""

    def refuse(*_arguments: Any, **_options: Any) -> Any:
        raise Error(
            f"that needs {owner.name}.{method}, and the code of its class, {owner.type_name}, "
            "is not copied"
        )

    return refuse


def stand_in(described: Description, fetch: Fetch, glance: Callable[[str], str]) -> Any:
    """`glance` gives an attribute's text without copying much."""
    fetched: dict[str, Any] = {}

    def attribute(name: str) -> Any:
        """Once a module's table has been copied, methods such as `to` may have changed it."""
        for table in MODULES_DICTS:
            if name in fetched.get(table, ()):
                return fetched[table][name]
        if name not in fetched:
            fetched[name] = fetch(name)
        return fetched[name]

    members: dict[str, Any] = {
        name: _refusing(described, name) if name in SPECIAL_METHODS else _Fetched(name, attribute)
        for name in described.members
    }
    in_dict = [name for name in described.stored if name in described.members]
    members["__getattr__"] = lambda _, name: attribute(name)
    members["__dict__"] = property(lambda this: {name: getattr(this, name) for name in in_dict})
    if "__eq__" in members:
        members["__hash__"] = _refusing(described, "__hash__")
    if "enum.Enum" in described.classes:
        members["name"] = _Fetched("_name_", attribute)
        members["value"] = _Fetched("_value_", attribute)
    if described.base.startswith("torch."):
        return _of_torchs_class(described, members)
    members["__repr__"] = lambda this: _text(this, described, glance)
    if described.base:
        value_class: Any = _VALUE_CLASSES[described.base]
        return value_class.__new__(
            type(described.type_name, (value_class,), members), described.value
        )
    return type(described.type_name, (_WithAttributes,), members)()


class _WithAttributes:
    """It gives a stand-in room for the user's own attributes."""


def _of_torchs_class(described: Description, members: dict[str, Any]) -> Any:
    module, _, class_name = described.base.rpartition(".")
    base = getattr(importlib.import_module(module), class_name)
    # Another instance, such as a slice of a Sequential, stands in for nothing.
    members["__new__"] = lambda _, *arguments, **options: base(*arguments, **options)
    return object.__new__(type(described.type_name, (base,), members))


def _text(this: Any, described: Description, glance: Callable[[str], str]) -> str:
    if "enum.Enum" in described.classes:
        return f"<{described.type_name}.{this.name}: {this.value!r}>"
    if "type" in described.classes:
        return f"<class {described.value!r}>"
    shown = [f"{name}={glance(name)}" for name in described.stored[:_MOST_SHOWN]]
    if described.base:
        shown.insert(0, repr(described.value))
    if len(described.stored) > _MOST_SHOWN:
        shown.append("...")
    return f"<{described.type_name} {', '.join(shown)}>" if shown else f"<{described.type_name}>"
