"""The user's variables that have tensors on a GPU, as the program is now. None is kept alive."""

from __future__ import annotations

import ctypes
import inspect
import sys
from collections import deque
from functools import lru_cache
from itertools import islice
from types import FrameType, FunctionType, ModuleType
from typing import Any, Hashable, Iterator, NamedTuple

from ...agent.history_abi import GraphRole
from ...failures import stacks
from ...system import log

_MOST_ITEMS, _MOST_ATTRIBUTES = 16, 256
_is_users = lru_cache(maxsize=None)(stacks.is_users_python)


class Binding(NamedTuple):
    """A name that has a tensor: a variable, an attribute of one, or an item of a dict."""

    name: str
    role: GraphRole
    references: int  # How many Python has to the tensor.


class Variables(NamedTuple):
    bindings: dict[Hashable, Binding]  # A key stays the same while its name gets other tensors.
    lists: dict[Hashable, tuple[str, list[GraphRole]]]  # A name, and the last tensors in each.


def users_frames() -> list[FrameType]:
    """The innermost is first."""
    found, frame = [], inspect.currentframe()
    while frame:
        if _is_users(frame.f_code.co_filename):
            found.append(frame)
        frame = frame.f_back
    return found


def key_of(frame: FrameType, name: str) -> Hashable:
    code = frame.f_code
    is_local = name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    return code if is_local else id(frame.f_globals), name


def _locals_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13, the frame would keep this copy, and so each tensor in it."""
    code, variables = frame.f_code, frame.f_locals
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return {}
    found = dict(variables)
    is_needed = sys.gettrace() or sys.getprofile() or {"locals", "vars"} & set(code.co_names)
    if type(variables) is dict and not is_needed:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            variables.pop(name, None)
    return found


class Finder:
    """It runs none of the program's code, and calls no operator."""

    def __init__(self, library: ctypes.PyDLL, tensor_class: type, graph: int) -> None:
        self._library, self._tensor_class, self._graph = library, tensor_class, graph

    def variables_in(self, frames: list[FrameType]) -> Variables:
        found = Variables({}, {})
        for key, name, value in _everything_in(frames, self._tensor_class):
            if key in found.bindings:
                continue
            if role := self._role_of(value):
                found.bindings[key] = Binding(name, role, sys.getrefcount(value))
            elif type(value) in (list, deque, dict):
                roles = filter(None, map(self._role_of, _last_items(value)))
                found.lists.setdefault(key, (name, list(roles)))
        return found

    def _role_of(self, value: Any) -> GraphRole | None:
        if not issubclass(type(value), self._tensor_class):
            return None
        role = GraphRole()
        is_on_gpu = self._library.gdb_torch_role_in_graph(self._graph, value, ctypes.byref(role))
        return role if is_on_gpu else None


def _everything_in(frames: list[FrameType], leaf: type) -> Iterator[tuple[Hashable, str, Any]]:
    for frame in frames:
        for name, value in {**frame.f_globals, **_locals_of(frame)}.items():
            if not isinstance(name, str) or name.startswith("__"):
                continue
            yield key_of(frame, name), name, value
            if type(value) is dict:
                for key, item in list(islice(value.items(), _MOST_ITEMS)):
                    if type(key) in (str, int):
                        yield (id(value), key), f"{name}[{key!r}]", item
            elif not issubclass(type(value), (leaf, type, ModuleType, FunctionType)):
                for key, item in _attributes_of(value):
                    yield (id(value), key), f"{name}.{key}", item


def _attributes_of(value: Any) -> list[tuple[str, Any]]:
    attribute = inspect.getattr_static(type(value), "__dict__", None)
    if type(value).__dictoffset__ and not isinstance(attribute, property):
        with log.expected(AttributeError):
            attributes = object.__getattribute__(value, "__dict__")
            return list(islice(attributes.items(), _MOST_ATTRIBUTES))
    return []


def _last_items(container: Any) -> Iterator[Any]:
    """With those of each item that is a tuple, a list or a dict itself."""
    values = container.values() if type(container) is dict else container
    for item in list(islice(reversed(values), _MOST_ITEMS)):
        if type(item) in (tuple, list, dict):
            yield from list(islice(item.values() if type(item) is dict else item, _MOST_ITEMS))
        else:
            yield item
