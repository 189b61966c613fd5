"""How the debugger describes one of the stop's values to the evaluator."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

# The kinds of value that a description holds whole. Each comment says what its `value` is.
PLAIN = "plain"  # None, a bool, an int, a float, a string, or a list of those.
COMPLEX = "complex"  # The two parts.
DEVICE = "device"  # Its name.
LIBRARY = "library"  # "MODULE" or "MODULE:NAME", which the evaluator imports for itself.
MISSING = "missing"  # Why there is no such variable or attribute.

# The kinds of value that are copied only when they are needed.
TENSOR, NUMPY = "tensor", "numpy"  # The JSON of a Tensor.
CONTAINER, DICT = "container", "dict"  # Its length.
OBJECT, POINTER = "object", "pointer"

MOST_ITEMS = 100_000


def too_long(name: str, length: int) -> str:
    return f"{name} has {length:,} items, and at most {MOST_ITEMS:,} are copied; take one of them"


@dataclass
class Description:
    kind: str
    value: Any = None
    handle: int = 0  # The debugger's number for a lazy value. One object has only one.
    name: str = ""  # An expression that reaches it.
    type_name: str = ""
    base: str = ""  # The class that its copy has or derives from, with that class's module.
    has_items: bool = False  # Whether the debugger can take an item of it.
    fields: list[str] = field(default_factory=list)  # Those of a named tuple.
    stored: list[str] = field(default_factory=list)  # The attributes that an object stores.
    members: list[str] = field(default_factory=list)  # Those of its `__dict__` and its own classes.

    @property
    def is_lazy(self) -> bool:
        return bool(self.handle)
