"""How the debugger describes one of the stop's values to the evaluator."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

# The kinds of value that a description holds whole. Each comment says what its `value` is.
PLAIN = "plain"  # None, a bool, an int, a float, a string, or a list of those.
BUILT_IN = "built-in"  # The name of a class such as `range`, and the arguments that make it.
DEVICE = "device"  # Its name.
LIBRARY = "library"  # "MODULE" or "MODULE:NAME", which the evaluator imports for itself.
MISSING = "missing"  # Why there is no such variable or attribute.

# The kinds of value that are copied only when they are needed.
TENSOR, NUMPY, NUMPY_NUMBER = "tensor", "numpy", "numpy number"  # The JSON of a Tensor.
CONTAINER, DICT = "container", "dict"  # Its length.
OBJECT = "object"  # A class's name, or the value of an object whose `base` is str, int or float.
POINTER, WEAK_REFERENCE = "pointer", "weak reference"

MOST_ITEMS = 100_000
# Without one of these, Python would give a stand-in a behaviour that the object does not have.
SPECIAL_METHODS = (
    *("__bool__", "__call__", "__contains__", "__eq__", "__ne__"),
    *("__getitem__", "__iter__", "__len__", "__str__", "__format__"),
)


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
    classes: list[str] = field(default_factory=list)  # The names of its class and of the bases.
    has_items: bool = False  # Whether the debugger can take an item of it.
    fields: list[str] = field(default_factory=list)  # Those of a named tuple.
    stored: list[str] = field(default_factory=list)  # The attributes that an object stores.
    members: list[str] = field(default_factory=list)  # Those of its `__dict__` and its own classes.

    @property
    def is_lazy(self) -> bool:
        return bool(self.handle)
