"""Finds the tensors that Python's variables lead to, each with the path that leads there."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass
from typing import Iterable, Iterator, NamedTuple

from ..errors import Unavailable, escape_controls
from ..system import log
from ..system.deadline import Deadline
from . import pycontainers, pypaths
from .pyclasses import PyClasses
from .pycontainers import PyRef
from .pyobjects import PyObjects

# The kinds of place.
TENSOR, MODULE, COLLECTION, OBJECT = "tensor", "module", "collection", "object"
# The search does not look inside these. The user's own modules are among its starting points.
_OPAQUE = {"str", "bytes", "int", "float", "bool", "NoneType", "function", "module"}
_OPAQUE |= {"numpy.ndarray", "builtin_function_or_method", "logging.Logger"}
_COLLECTIONS = ("dict", *pycontainers.SEQUENCES, *pycontainers.SETS)
_DEEPEST, _LONGEST_KEY, _SAMPLE = 32, 60, 256
_DEEPEST_LIST = 3
_TORCHS_OWN_ATTRIBUTE = re.compile(r"_\w*_hooks\w*|_non_persistent_buffers_set")


class Member(NamedTuple):
    """A module or a tensor that a module holds."""

    step: str  # Such as ".fc" or ".layers[2]". A compiled module's wrapper adds none.
    address: int
    kind: str
    table: str  # The one that registers it, such as "_buffers", or nothing.


@dataclass(eq=False)
class Place:
    """A variable, or an attribute or item of the object at another place."""

    address: int  # That of the Python object, or 0 for a gradient.
    step: str  # The variable's name, or a step such as ".weight" or "[3]".
    scope: str  # The function or the module that has the variable.
    is_users: bool = True
    parent: Place | None = None
    kind: str = OBJECT
    type_name: str = ""
    length: int | None = None  # The number of items in a collection.

    @property
    def lineage(self) -> list[Place]:
        """The places along the path, from the variable to this one."""
        return [*self.parent.lineage, self] if self.parent else [self]

    @property
    def path(self) -> str:
        return escape_controls("".join(place.step for place in self.lineage), keep="")

    def child(self, address: int, step: str) -> Place:
        return Place(address, step, self.scope, self.is_users, parent=self)


class Search:
    """Searches breadth first, so an object is opened at its shortest path, and only there."""

    def __init__(
        self, objects: PyObjects, deadline: Deadline, most_items: int = pycontainers.MOST_ITEMS
    ) -> None:
        """Only the first `most_items` of each sequence or dict are looked at."""
        self._objects, self._classes, self._deadline = objects, PyClasses(objects), deadline
        self._most_items = most_items
        self._opened: set[int] = set()
        self._kinds: dict[int, tuple[str, str] | None] = {}

    def tensors(self, variables: Iterable[Place]) -> Iterator[tuple[Place, int]]:
        """Each place that holds a tensor, with the address of the TensorImpl."""
        for place in self.places(variables):
            if place.kind == TENSOR:
                with log.expected(Unavailable):
                    yield place, self._objects.tensor_impl(place.address)

    def places(self, variables: Iterable[Place], opens_modules: bool = True) -> Iterator[Place]:
        """Each place that holds a tensor, a module, a collection or some other object."""
        waiting = deque((variable, 0) for variable in variables)
        while waiting and not self._deadline.has_passed():
            place, depth = waiting.popleft()
            try:
                kind = self._kind(place.address)
                if kind is None:
                    continue
                place.kind, base = kind
                place.type_name = self._objects.type_name(place.address)
                yield place
                if place.kind == MODULE and not opens_modules:
                    continue
                if place.address not in self._opened and depth < _DEEPEST:
                    self._opened.add(place.address)
                    for step, address in self._children(place, base):
                        waiting.append((place.child(address, step), depth + 1))
            except Unavailable:  # The object is being made or destroyed, or is corrupt.
                continue

    def members(self, module: int) -> list[Member]:
        """The modules and tensors that a module has itself, or in its lists, tuples and dicts."""
        stored = self._classes.stored(module)
        found: list[Member] = []
        for table in pypaths.MODULES_DICTS:
            if table in stored:
                for step, address in self._registered(module, table, stored.pop(table)):
                    found += self._members_at(step, address, table, depth=0)
        for name, address in stored.items():
            if not _TORCHS_OWN_ATTRIBUTE.fullmatch(name):
                with log.expected(Unavailable):
                    found += self._members_at(_attribute_step(name), address, "", _DEEPEST_LIST)
        return found

    def _members_at(self, step: str, address: int, table: str, depth: int) -> Iterator[Member]:
        kind, base = self._kind(address) or (OBJECT, "")
        if kind in (MODULE, TENSOR):
            yield Member(step, address, kind, table)
        elif kind == COLLECTION and depth and base not in pycontainers.SETS:
            for inner, item in self._children(Place(address, step, ""), base):
                yield from self._members_at(step + inner, item, table, depth - 1)

    def _kind(self, address: int) -> tuple[str, str] | None:
        """The kind of place and the class that makes it so, or None if it is not worth opening."""
        python_type = self._objects.type_of(address)
        if python_type not in self._kinds:
            names = [base.name for base in self._classes.lineage(address)]
            self._kinds[python_type] = _kind_of(names)
        return self._kinds[python_type]

    def _children(self, place: Place, base: str) -> Iterator[tuple[str, int]]:
        address = place.address
        stored = self._classes.stored(address)
        if place.kind == MODULE:
            for table in pypaths.MODULES_DICTS:
                if table in stored:
                    yield from self._registered(address, table, stored.pop(table))
        elif base == "dict":
            place.length = pycontainers.length(self._objects, address)
            pairs = self._objects.pairs(address, self._most_items)
            for index in self._worth_opening([value for _, value in pairs]):
                yield self._subscript(pairs[index][0]), pairs[index][1]
        elif base in pycontainers.SETS:
            items = pycontainers.set_items(self._objects, address)
            place.length = len(items)
            yield from (("[<item>]", items[index]) for index in self._worth_opening(items))
        elif base in pycontainers.SEQUENCES:
            place.length = pycontainers.length(self._objects, address)
            wanted = range(self._most_items)
            items = pycontainers.sequence_items(self._objects, address, base, wanted)
            yield from ((f"[{index}]", items[index]) for index in self._worth_opening(items))
        for name, value in stored.items():
            if not (name.startswith("__") and name.endswith("__")):
                yield _attribute_step(name), value

    def _worth_opening(self, items: list[int]) -> Iterable[int]:
        """The positions to look at. If a sample has only the likes of strings, there are none."""
        sample = items[:: max(1, len(items) // _SAMPLE) | 1] + items[-1:]
        return range(len(items)) if any(self._kind(item) for item in sample if item) else ()

    def _registered(self, module: int, table: str, address: int) -> Iterator[tuple[str, int]]:
        is_numbered = self._classes.is_instance(module, *pypaths.NUMBERED_MODULES)
        is_wrapper = self._classes.is_instance(module, pypaths.COMPILED_MODULE)
        for position, (name, value) in enumerate(self._objects.entries(address).items()):
            if is_wrapper and name == pypaths.WRAPPED:
                yield "", value
            elif name.isidentifier():
                yield f".{name}", value
            elif is_numbered and name == str(position):
                yield f"[{name}]", value
            else:
                yield f".{table}{pypaths.subscript_for(name)}", value

    def _subscript(self, key: int) -> str:
        value = pycontainers.as_key(self._objects, key)
        text = pypaths.subscript_for(value)
        if PyRef.__name__ in text or len(text) > _LONGEST_KEY:
            return f"[<{self._objects.type_name(key)}>]"
        return text


def _kind_of(class_names: list[str]) -> tuple[str, str] | None:
    for name in class_names:
        if name in _OPAQUE:
            return None
        if name in pypaths.TENSOR_BASES:
            return TENSOR, name
        if name == pypaths.MODULE:
            return MODULE, name
        if name in _COLLECTIONS:
            return COLLECTION, name
    return OBJECT, ""


def _attribute_step(name: str) -> str:
    return f".{name}" if name.isidentifier() else f".__dict__{pypaths.subscript_for(name)}"
