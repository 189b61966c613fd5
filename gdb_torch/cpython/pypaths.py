"""Follows a Python path, such as `model.layers[0].weight.grad`, without running any code.

Each step gives what Python would give, or is refused. Where a class has its own `__getattr__` or
`__getitem__`, the step is taken only if this module knows what that method does. The wrapper that
torch.compile puts around a module stands for that module, so a path need not have `_orig_mod`.
"""

from __future__ import annotations

import ast
import difflib
import re
from dataclasses import dataclass, replace
from typing import Any, Callable, Dict, NamedTuple, Tuple, Union

from ..errors import Error, Unavailable, escape_controls
from ..tensors import slicing
from ..tensors.tensor import Tensor
from . import pycontainers
from .pyclasses import NeedsCode, PyClasses
from .pycontainers import PyRef
from .pyobjects import PyObjects

MODULE = "torch.nn.modules.module.Module"
MODULES_DICTS = ("_parameters", "_buffers", "_modules")  # In the order that it searches them.
COMPILED_MODULE, WRAPPED = "torch._dynamo.eval_frame.OptimizedModule", "_orig_mod"
TENSOR_BASES = ("torch._C.TensorBase", "torch._C._TensorBase")
_CONTAINERS = "torch.nn.modules.container."
NUMBERED_MODULES = [_CONTAINERS + name for name in ("Sequential", "ModuleList", "ParameterList")]
_INDEXED = ("dict", *pycontainers.SEQUENCES)
_NAME = re.compile(r"[^\W\d]\w*")
_ATTRIBUTE = re.compile(r"\s*\.\s*([^\W\d]\w*)")
_MOST_SUGGESTIONS = 6

# An object, or what has none: a gradient, a tensor's shape or one of its sizes, None, a `__dict__`.
Value = Union[PyRef, Tensor, Tuple[int, ...], int, None, Dict[str, int]]


class Step(NamedTuple):
    is_attribute: bool
    text: str  # The attribute's name, or what stands between the brackets.

    def __str__(self) -> str:
        return f".{self.text}" if self.is_attribute else f"[{self.text}]"


@dataclass(frozen=True)
class Path:
    root: str
    steps: tuple[Step, ...] = ()

    def __str__(self) -> str:
        return self.root + "".join(map(str, self.steps))


def parse_start(text: str) -> tuple[Path, str] | None:
    """The longest path that the text begins with, and the rest of the text."""
    root = _NAME.match(text)
    if root is None:
        return None
    steps, rest = [], text[root.end() :]
    while True:
        if attribute := _ATTRIBUTE.match(rest):
            steps.append(Step(True, attribute.group(1)))
            rest = rest[attribute.end() :]
        elif end := slicing.end_of_brackets(rest):
            steps.append(Step(False, rest[1 : end - 1].strip()))
            rest = rest[end:]
        else:
            return Path(root.group(), tuple(steps)), rest


def parse(text: str) -> Path | None:
    """The path that the whole text is, if it is one."""
    start = parse_start(text.strip())
    return start[0] if start and not start[1] else None


def subscript_for(key: object) -> str:
    """The step to a dict's item, as in `["ids"]`."""
    is_simple = isinstance(key, str) and key.isprintable() and not re.search(r'["\\]', key)
    return f'["{key}"]' if is_simple else f"[{key!r}]"


def unwrapped(classes: PyClasses, objects: PyObjects, address: int) -> int:
    """The module that torch.compile has wrapped in this object, or else the object itself."""
    seen = set()
    while address not in seen and classes.is_instance(address, COMPILED_MODULE):
        seen.add(address)
        table = classes.instance_dict(address).get("_modules")
        address = objects.entries(table).get(WRAPPED, address) if table else address
    return address


@dataclass
class Program:
    """What following a path needs from the program, besides its Python objects."""

    tensor_at: Callable[[int], Tensor]  # It takes the address of a TensorImpl.
    grad_of: Callable[[Tensor], Tensor | None]
    key: Callable[[str], object]  # The value of a subscript that is not a literal.


class Follower:
    """Takes the steps of paths. Use it for only one stop."""

    def __init__(self, objects: PyObjects, program: Program) -> None:
        self.objects, self.classes, self._program = objects, PyClasses(objects), program

    def follow(self, root: int, path: Path) -> Value:
        """The value of the path, whose first name is the object at `root`. Raises Error if none."""
        value: Value = PyRef(root)
        name = path.root
        for step in path.steps:
            value = self.take(value, name, step)
            name += str(step)
        return value

    def take(self, value: Value, name: str, step: Step) -> Value:
        """The value after one more step. `name` is the path so far, for messages."""
        if isinstance(value, PyRef) and self.classes.is_instance(value.address, COMPILED_MODULE):
            value = PyRef(self.unwrapped(value.address))
            if step == Step(True, WRAPPED):
                return value
        try:
            if step.is_attribute:
                return self._attribute(value, name, step.text)
            return self._item(value, name, step.text)
        except NeedsCode as reason:
            raise NeedsCode(
                f"{name}{step} {reason}, so only running the program would give its value"
                f"{self._alternatives(value, name, step)}"
            ) from None

    def unwrapped(self, address: int) -> int:
        return unwrapped(self.classes, self.objects, address)

    def is_tensor(self, value: Value) -> bool:
        if isinstance(value, PyRef):
            return self.classes.is_instance(value.address, *TENSOR_BASES)
        return isinstance(value, Tensor)

    def tensor(self, value: Value) -> Tensor | None:
        """The value as a tensor, or None if it is something else."""
        if isinstance(value, PyRef) and self.is_tensor(value):
            return self._program.tensor_at(self.objects.tensor_impl(value.address))
        return value if isinstance(value, Tensor) else None

    def plain(self, value: Value) -> object:
        """A number, a string, None or a tuple of those as itself. Anything else is unchanged."""
        if isinstance(value, PyRef):
            return pycontainers.as_key(self.objects, value.address)
        return value

    def type_name(self, value: Value) -> str:
        if isinstance(value, PyRef):
            return self.objects.type_name(value.address)
        return type(value).__name__

    # Attributes.

    def _attribute(self, value: Value, name: str, attribute: str) -> Value:
        if isinstance(value, Tensor):
            return self._tensor_attribute(value, attribute)
        if self.type_name(value) == "NoneType":
            raise Error(f"{name} is None")
        if not isinstance(value, PyRef):
            raise Error(f"{name} has no attribute {attribute} that can be read from memory")
        if attribute == "__dict__" and not self.classes.is_instance(value.address, "type"):
            return self.classes.instance_dict(value.address)
        tensor = self.tensor(value) if self._is_tensors_own(value.address, attribute) else None
        if tensor:
            return self._tensor_attribute(tensor, attribute)
        found = self.classes.attribute(value.address, attribute)
        found = found or self._from_getattr(value.address, attribute)
        if not found:
            raise Error(
                f"{name} ({self.type_name(value)}) stores no attribute {attribute}"
                f"{self._alternatives(value, name, Step(True, attribute))}"
            )
        return PyRef(found)

    def _is_tensors_own(self, address: int, attribute: str) -> bool:
        """Whether torch itself provides the attribute, with no subclass stepping in."""
        definer = self.classes.definer(address, attribute)
        if definer is None or definer.name not in TENSOR_BASES:
            return False
        hook = self.classes.definer(address, "__torch_function__")
        if hook and hook.name != "torch.Tensor":
            function = self.classes.class_member(address, "__torch_function__") or 0
            if self.objects.type_name(function) != "builtin_function_or_method":  # It is disabled.
                raise NeedsCode(f"comes from {hook.name}.__torch_function__")
        return True

    def _tensor_attribute(self, tensor: Tensor, attribute: str) -> Value:
        if attribute in ("grad", "_grad"):
            return self._program.grad_of(tensor) if tensor.address else None
        if attribute == "data" and tensor.array:
            alone = replace(tensor, requires_grad=False, grad_fn=None, node=0, address=0)
            is_parameter = tensor.python_type == "Parameter"
            return replace(alone, python_type="Tensor") if is_parameter else alone
        if attribute == "shape":
            return tensor.sizes()
        if attribute == "ndim":
            return len(tensor.sizes())
        raise NeedsCode("is computed by torch")

    def _from_getattr(self, address: int, attribute: str) -> int | None:
        """What the class's `__getattr__` would give, if it has one."""
        definer = self.classes.definer(address, "__getattr__")
        if definer is None:
            return None
        if definer.name == MODULE:
            return self.registered(address).get(attribute)
        method = self.classes.class_member(address, "__getattr__") or 0
        is_item = self.classes.descriptor_name(method) in ("__getitem__", "get")
        if is_item and self.objects.is_dict(address):  # As in `__getattr__ = dict.get`.
            if hasattr(dict, attribute):
                raise NeedsCode("is a method")
            return self._dict_item(address, attribute)
        raise NeedsCode(f"comes from {definer.name}.__getattr__")

    def registered(self, module: int) -> dict[str, int]:
        """The parameters, buffers and submodules of an nn.Module."""
        stored = self.classes.instance_dict(self.unwrapped(module))
        found: dict[str, int] = {}
        for name in MODULES_DICTS:
            if name in stored and self.objects.is_dict(stored[name]):
                found = {**self.objects.entries(stored[name]), **found}
        return found

    def _alternatives(self, value: Value, name: str, step: Step) -> str:
        """The end of a message, with paths that can be read and resemble the one that cannot."""
        if not isinstance(value, PyRef):
            return ""
        stored = self.classes.stored(value.address)
        if self.classes.is_instance(value.address, MODULE):
            stored.update(self.registered(value.address))
        if step.is_attribute and step.text in stored:
            return f'. What it stores under that name is {name}.__dict__["{step.text}"]'
        if step.is_attribute:
            near = difflib.get_close_matches(step.text, stored, _MOST_SUGGESTIONS)
        else:
            near = [each for each in stored if not each.startswith("__")][:_MOST_SUGGESTIONS]
        listed = ", ".join(f"{name}.{each}" for each in near)
        return escape_controls(f". It stores {listed}") if near else ""

    # Items.

    def _item(self, value: Value, name: str, text: str) -> Value:
        if self.is_tensor(value):
            raise NeedsCode("is a new tensor")
        key = self._key(text)
        if isinstance(value, tuple):
            return value[_position(key, len(value), name)]
        if isinstance(value, dict):
            found = value.get(key) if isinstance(key, str) else None
        elif isinstance(value, PyRef):
            found = self._object_item(value.address, name, key)
        else:
            raise Error(f"{name} ({self.type_name(value)}) has no items")
        if not found:
            raise Error(f"{name} has no key {text}")
        return PyRef(found)

    def _key(self, text: str) -> object:
        if len(slicing.split(text, ":")) > 1 and not re.fullmatch(r"\w+(::[^\W\d]\w*)+", text):
            raise NeedsCode("is a new container")
        try:
            return ast.literal_eval(text)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return self._program.key(text)

    def indexer(self, address: int) -> str | None:
        """The name of the class whose `__getitem__` the object has."""
        for base in self.classes.lineage(address):
            if base.name in _INDEXED or "__getitem__" in (base.members or ()):
                return base.name
        return None

    def _object_item(self, address: int, name: str, key: Any) -> int | None:
        indexer = self.indexer(address)
        if indexer is None:
            raise Error(f"{name} ({self.objects.type_name(address)}) has no items")
        if indexer == "dict":
            return self._dict_item(address, key)
        if indexer in pycontainers.SEQUENCES:
            at = _position(key, pycontainers.length(self.objects, address), name)
            items = pycontainers.sequence_items(self.objects, address, indexer, range(at, at + 1))
            if not items:
                raise Unavailable(f"the items of {name} cannot be read")
            return items[0]
        if indexer in ("collections.UserDict", "collections.UserList"):
            data = self.classes.attribute(address, "data") or 0
            if self.indexer(data) in _INDEXED:
                return self._object_item(data, name, key)
        if indexer.startswith(_CONTAINERS):
            return self._module_item(address, indexer[len(_CONTAINERS) :], name, key)
        raise NeedsCode(f"comes from {indexer}.__getitem__")

    def _dict_item(self, address: int, wanted: object) -> int | None:
        for key, value in self.objects.pairs(address, pycontainers.MOST_ITEMS):
            if pycontainers.as_key(self.objects, key) == wanted:
                return value
        if pycontainers.length(self.objects, address) > pycontainers.MOST_ITEMS:
            raise Unavailable(f"only a dict's first {pycontainers.MOST_ITEMS:,} keys are searched")
        return None

    def _module_item(self, address: int, container: str, name: str, key: Any) -> int | None:
        """An item of one of torch.nn's containers."""
        stored = self.classes.instance_dict(address)
        modules = stored.get("_modules", 0)
        if container == "Sequential":
            ordered = pycontainers.pairs_in_order(self.objects, modules)
            return ordered[_position(key, len(ordered), name)][1]
        if container == "ModuleList":
            count = pycontainers.length(self.objects, modules)
            return self._dict_item(modules, str(_position(key, count, name)))
        if container == "ModuleDict":
            return self._dict_item(modules, key)
        if container == "ParameterList":
            key = str(_position(key, int(self.objects.number(stored.get("_size", 0))), name))
        elif container != "ParameterDict":
            raise NeedsCode(f"comes from {container}.__getitem__")
        if not isinstance(key, str):
            return None
        return self.classes.attribute(address, key) or self._from_getattr(address, key)


def _position(key: object, length: int, name: str) -> int:
    """The index from the start of a sequence of that length."""
    if not isinstance(key, int):
        raise Error(f"an index of {name} must be one integer")
    if not -length <= key < length:
        raise Error(f"index {key} is out of range for {name}, whose length is {length}")
    return key % length
