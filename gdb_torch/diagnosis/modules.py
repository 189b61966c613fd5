"""Names the program's modules and their tensors, each by the path from the whole model."""

from __future__ import annotations

import linecache
import math
import re
import time
from collections import deque
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Iterable, Iterator, NamedTuple

from ..cpython import pyloops, pypaths, pysearch
from ..cpython.pyclasses import PyClasses
from ..cpython.pycontainers import PyRef
from ..cpython.pyobjects import PyObjects
from ..cpython.pysearch import Member, Place
from ..errors import Error, Unavailable, escape_controls
from ..failures import context, stacks
from ..failures.context import Context, Parameter
from ..program.interpreter import Namespace
from ..program.program import Program
from ..system import log
from ..system.deadline import Deadline
from ..tensors.tensor import Tensor
from . import python_values

_SEARCH_SECONDS = 2
_NEAR_STEPS = 3  # A model is first looked for this near to a variable, as is `run.trainer.model`.
_MOST_ITEMS = 128  # A longer list is taken for data, and the rest of it is not looked at.
_RESTS = 20  # Until so many times its own duration has passed, a search's results are reused.
_COMPILERS_CLASSES = ("OptimizedModule", "GraphModule", "<lambda>")
_KINDS = {"_parameters": context.PARAMETER, "_buffers": context.BUFFER}


class Named(NamedTuple):
    path: str
    root: Place  # The variable that it begins with.
    unregistered: str = ""  # As in Parameter.
    is_passing: bool = False  # Whether its model is known only as `self`, or as a loop's variable.


@dataclass
class _Earlier:
    """What the latest search of a process has found. A program may throw thousands of times."""

    names: dict[int, Named] = field(default_factory=dict)
    missed: set[int] = field(default_factory=set)  # The classes of the modules that had no name.
    is_fresh_until: float = 0.0


@lru_cache(maxsize=1)
def _earlier(pid: int) -> _Earlier:
    return _Earlier()


@lru_cache(maxsize=1)
def of(program: Program) -> Modules:
    return Modules(program)


class Modules:
    """Use it for only one stop."""

    def __init__(self, program: Program) -> None:
        self._program, self._earlier = program, _earlier(program.pid)
        self._names: dict[int, Named] = {}
        self._members: dict[int, list[Member]] = {}
        self._registered: dict[int, dict[str, int]] = {}
        self._rounds = self._search()

    def name_of(self, module: int) -> str:
        """It is empty if no variable leads to the module."""
        with log.expected(Unavailable):
            earlier, kind = self._earlier, self._objects.type_of(module)
            if module not in self._names and time.monotonic() < earlier.is_fresh_until:
                if module not in earlier.names and kind in earlier.missed:
                    return ""
                if module in earlier.names and self._still_leads(earlier.names[module], module):
                    return earlier.names[module].path
            while not self._has_lasting_name(module) and self._search_further():
                pass
            if module in self._names:
                return self._names[module].path
            earlier.missed.add(kind)
        return ""

    def placed_in(self, found: Context, module: int, class_name: str) -> Context:
        """The context with this module, which is 0 if it has been freed.

        What torch.compile has made to run a region is no part of the user's model.
        """
        name = self.name_of(module) if module else ""
        with log.expected(Unavailable):
            if module:
                inner = pypaths.unwrapped(self._classes, self._objects, module)
                class_name = self._objects.type_name(inner)
        if class_name in _COMPILERS_CLASSES and not name:
            return found
        return replace(found, module=name, module_class=class_name)

    @cached_property
    def _classes(self) -> PyClasses:
        return PyClasses(self._objects)

    def _has_lasting_name(self, module: int) -> bool:
        return module in self._names and not self._names[module].is_passing

    def parameter_of(self, tensor: Tensor, running: str = "") -> Parameter | None:
        """What it is to the module that holds it. Of tied ones, that named `running` is chosen."""
        found = None
        with log.expected(Unavailable):
            holders = self._tensors.get(tensor.storage or tensor.address, [])
            sharing = {impl for _, _, impl in holders}
            holders = sorted(holders, key=lambda each: self._names[each[0]].path != running)
            for module, member, impl in holders:
                held = python_values.tensor_at(self._program, impl)
                if tensor.array is None and len(sharing) == 1:  # Its call returned long ago.
                    held = replace(held, array=None, needed_bytes=tensor.needed_bytes)
                if impl == tensor.address or _layout_of(held) == _layout_of(tensor):
                    return self._parameter(module, member, is_view=False)
                if found is None and _extent_of(held) == _extent_of(tensor):
                    found = self._parameter(module, member, is_view=True)
        return found

    def of_class(self, name: str) -> list[int]:
        """The modules of that class among those that the nearest variables lead to."""
        known = self._names_after_one_round()
        return [each for each in known if self._objects.type_name(each) == name]

    def whole_models(self) -> dict[str, int]:
        """By its name, each module that the nearest variables lead to and that no other has."""
        known = self._names_after_one_round()
        held = {member.address for module in known for member in self._members.get(module, ())}
        return {named.path: module for module, named in known.items() if module not in held}

    def below(self, module: int, keys: Iterable[str]) -> int:
        """The module that these keys of registered modules lead to, or 0."""
        for key in keys:
            if module not in self._registered:
                table = self._classes.stored(module).get("_modules") if module else None
                self._registered[module] = self._objects.entries(table) if table else {}
            module = self._registered[module].get(key, 0)
        return module

    def holders_of(self, impl: int) -> set[int]:
        """The modules that have the tensor with this TensorImpl."""
        return {module for module, _, held in self._tensors.get(impl, ()) if held == impl}

    def held_tensors(self) -> Iterator[tuple[int, Parameter, str]]:
        """The TensorImpl of each that a module holds, what it is to that, and the whole model."""
        models = {named.path for named in self._names_after_one_round().values()}
        for key, holders in self._tensors.items():
            module, member, impl = holders[0]
            if key == impl:
                path = self._names[module].path
                starts = (path[: found.start()] for found in re.finditer(r"[.[]|$", path))
                model = next(each for each in starts if each in models)
                yield impl, self._parameter(module, member, is_view=False), model

    def _names_after_one_round(self) -> dict[int, Named]:
        if not self._names:
            self._search_further()
        return self._names

    def _parameter(self, module: int, member: Member, is_view: bool) -> Parameter:
        named = self._names[module]
        return Parameter(
            named.path + escape_controls(member.step, keep=""),
            _KINDS.get(member.table, context.ATTRIBUTE),
            named.path,
            self._objects.type_name(module),
            named.unregistered,
            is_view,
        )

    @cached_property
    def _tensors(self) -> dict[int, list[tuple[int, Member, int]]]:
        """Each one's module, place in it and TensorImpl. By its storage, and by its TensorImpl."""
        held = [
            (module, member)
            for module in self._names_after_one_round()
            for member in self._members.get(module, ())
            if member.kind == pysearch.TENSOR
        ]
        found: dict[int, list[tuple[int, Member, int]]] = {}
        deadline = Deadline(_SEARCH_SECONDS)
        for module, member in sorted(held, key=lambda each: not each[1].table):
            if deadline.has_passed():
                break
            with log.expected(Unavailable):
                impl = self._objects.tensor_impl(member.address)
                storage_at = impl + self._program.layout().offsets.storage
                for key in {impl, self._objects.memory.pointer(storage_at)} - {0}:
                    found.setdefault(key, []).append((module, member, impl))
        return found

    @cached_property
    def _objects(self) -> PyObjects:
        return self._program.python.caching_objects()

    def _still_leads(self, named: Named, module: int) -> bool:
        root, path = named.root, pypaths.parse(named.path)
        with log.expected(Error):
            for each in self._program.python.namespaces():
                is_its_own = each.variables.get(root.step) == root.address
                if path and is_its_own and each.title == root.scope:
                    follower = python_values.follower(self._program, _refuse_key)
                    found = follower.follow(root.address, path)
                    wanted = follower.unwrapped(module)
                    return isinstance(found, PyRef) and follower.unwrapped(found.address) == wanted
        return False

    def _search_further(self) -> bool:
        """Returns False if there is nowhere left to look."""
        began = time.monotonic()
        with log.expected(Unavailable):
            if next(self._rounds, False):
                ended, earlier = time.monotonic(), self._earlier
                if began > earlier.is_fresh_until:
                    earlier.missed = set()
                rest = max(earlier.is_fresh_until - began, 0) + _RESTS * (ended - began)
                earlier.names, earlier.is_fresh_until = self._names, ended + rest
                return True
        return False

    def _search(self) -> Iterator[bool]:
        """Each round adds to the names. Nearly every module has its name after the first."""
        python = self._program.python
        namespaces = list(python.namespaces_of_frames())
        users = [each for each in namespaces if each.is_users]
        # What torch's own frames call a module, such as `self`, says nothing.
        libraries = [
            each
            for each in namespaces
            if not (each.is_users or each.is_module or stacks.is_torchs_python(each.file))
        ]
        self._add_models(users, _NEAR_STEPS)
        if not self._names:
            self._add_models(libraries, _NEAR_STEPS)
        yield True
        self._add_models([*users, *python.users_modules()], None)
        yield True
        self._add_models(libraries, _NEAR_STEPS)
        yield True

    def _add_models(self, namespaces: list[Namespace], most_steps: int | None) -> None:
        """With no limit on the steps, this also looks into the other objects that modules hold."""
        search = pysearch.Search(self._objects, Deadline(_SEARCH_SECONDS), _MOST_ITEMS)
        models = []
        for place in search.places(variables(namespaces), opens_modules=most_steps is None):
            if most_steps is not None and len(place.lineage) > most_steps:
                break
            if place.kind == pysearch.MODULE and not self._has_lasting_name(place.address):
                models.append(place)
        deadline = Deadline(_SEARCH_SECONDS)
        files = {each.file for each in namespaces if each.is_users and each.file and models}
        is_users = any(each.is_users for each in namespaces)
        passing = {"self"}.union(*(_passing_names(file) for file in files))
        roots = [Named(each.path, each.lineage[0], "", each.path in passing) for each in models]
        trees = [
            self._tree(search, each.address, root, deadline) for each, root in zip(models, roots)
        ]

        def rank(tree: dict[int, Named]) -> tuple[int, bool]:
            """A wrapper such as DDP adds no layer. Among equals the outermost variable is first."""
            layers = sum(1 for module in tree if not self._submodules(search, module, deadline))
            return -layers, next(iter(tree.values())).root.step in passing

        found: dict[int, Named] = {}
        for tree in sorted(trees, key=rank):
            for module, named in tree.items():
                found.setdefault(module, named)
        for module, named in found.items():
            is_better = not (self._has_lasting_name(module) or named.root.step in passing)
            if module not in self._names or (is_better and is_users):
                self._names[module] = named

    def _tree(
        self, search: pysearch.Search, model: int, root: Named, deadline: Deadline
    ) -> dict[int, Named]:
        """A module that is both registered and in a plain list counts as registered."""
        tree: dict[int, Named] = {}
        registered = deque([(model, root)])
        others: deque[tuple[int, Named]] = deque()
        while registered or others:
            module, named = (registered or others).popleft()
            if module in tree:
                continue
            tree[module] = named
            for member in self._submodules(search, module, deadline):
                path = named.path + escape_controls(member.step, keep="")
                if member.table:
                    registered.append((member.address, named._replace(path=path)))
                else:
                    inner = named._replace(path=path, unregistered=named.unregistered or path)
                    others.append((member.address, inner))
        return tree

    def _submodules(self, search: pysearch.Search, module: int, deadline: Deadline) -> list[Member]:
        if module not in self._members and not deadline.has_passed():
            with log.expected(Unavailable):
                self._members[module] = search.members(module)
        return [each for each in self._members.get(module, ()) if each.kind == pysearch.MODULE]


def variables(namespaces: Iterable[Namespace]) -> list[Place]:
    found: dict[tuple[str, int], Place] = {}
    for namespace in namespaces:
        for name, address in namespace.variables.items():
            if address and name.isidentifier() and not name.startswith("__"):
                found.setdefault((name, address), Place(address, name, namespace.title))
    return list(found.values())


def _passing_names(file: str) -> frozenset[str]:
    return pyloops.passing_names("".join(linecache.getlines(file)))


def _refuse_key(text: str) -> object:
    raise Error(f"{text} is not a literal")


def _layout_of(tensor: Tensor) -> object:
    return _extent_of(tensor), tensor.shape, tensor.array.strides if tensor.array else None


def _extent_of(tensor: Tensor) -> object:
    """Several parameters may lie in one storage."""
    count = math.prod(tensor.shape or ())
    return tensor.storage_address, tensor.needed_bytes, tensor.dtype, count
