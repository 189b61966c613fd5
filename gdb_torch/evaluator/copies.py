"""The program's values, each of which is copied when it is first needed whole."""

from __future__ import annotations

import builtins
import collections
import importlib
import re
import reprlib
from types import ModuleType
from typing import Any

import torch

from ..errors import Error
from ..ipc import descriptions, protocol
from ..ipc.descriptions import Description
from ..ipc.workers import Asker
from ..system import log
from ..tensors.tensor import Tensor
from . import chains, stand_ins, tensor_copies
from .tensor_copies import UNKNOWN

_CONTAINERS: dict[str, Any] = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "collections.deque": collections.deque,
    "torch.Size": torch.Size,
}
_EMPTY_TUPLE = ()  # There is only one, so its id says nothing of where it came from.
_NOT_COPIED = (
    *("_base", "_cdata", "_is_view", "_version", "output_nr", "retains_grad", "names"),
    *("is_inference", "is_pinned", "is_set_to", "is_shared", "storage", "untyped_storage"),
)
_NOT_LOGGED = ("requires_grad", "grad", "grad_fn", "is_leaf", "data_ptr", "storage_offset")
_STATE_OF_PROCESS = re.compile(
    r"sys\.(argv|path|modules|getrefcount|gettrace)|gc\.get_\w+|threading\.(enumerate|\w+_\w+)"
    r"|(os|posix)\.(environ|getenv|getcwd|getp?pid)|(numpy\.)?random\.get_?state"
    r"|torch\.backends\.\w+\..+|torch(\.\w+)*\.("
    r"is_\w*(enabled|available|initialized|compiling|supported)|get_(?!device$)\w+|are_\w+"
    r"|initial_seed|default_generator|current_\w+|device_count|mem_get_info"
    r"|(max_)?memory_(?!format)\w+)"
)


class Copies:
    """Use it for only one command. A `Description` stands for a value that has not been copied."""

    def __init__(self, debugger: Asker) -> None:
        self._debugger = debugger
        self._by_handle: dict[int, Any] = {}
        self._originals: dict[int, Description] = {}  # By the id of each copy.
        self.has_copied_from_gpu = False

    def find(self, name: str, in_libraries: bool) -> Description | None:
        found = self._look(protocol.LookUpName(name, in_libraries))
        return None if found.kind == descriptions.MISSING else found

    def names(self) -> list[str]:
        names: list[str] = self._debugger.look(protocol.ListNames())
        return names

    def original_of(self, value: Any) -> Description | None:
        return value if isinstance(value, Description) else self._originals.get(id(value))

    def is_copied(self, described: Description) -> bool:
        return described.handle in self._by_handle

    def _look(self, question: protocol.Question) -> Description:
        return Description(**self._debugger.look(question))

    # Steps.

    def step(self, value: Any, kind: str, key: Any) -> Any:
        """An attribute, an item or the length. It may be a Description, and so may `value`."""
        if isinstance(value, Description) and (self.is_copied(value) or not value.is_lazy):
            value = self.whole(value)
        if kind == chains.ATTRIBUTE:
            return self._attribute(value, key)
        return self._item(value, key) if kind == chains.ITEM else self._length(value)

    def _length(self, value: Any) -> Any:
        if isinstance(value, Description):
            if value.kind in (descriptions.CONTAINER, descriptions.DICT):
                return value.value
            if value.kind == descriptions.TENSOR and value.value["shape"]:
                return value.value["shape"][0]
        return len(self.whole(value))

    def _attribute(self, value: Any, name: str) -> Any:
        original = self.original_of(value)
        if original is None:
            if isinstance(value, ModuleType):
                _refuse_state(f"{value.__name__}.{name}")
            return getattr(value, name)
        if original.kind == descriptions.TENSOR:
            return self._tensor_attribute(value, original, name)
        if original.kind == descriptions.OBJECT:
            is_stored = value is original and name in original.stored
            return self._stored(original, name) if is_stored else getattr(self.whole(value), name)
        if original.kind in (descriptions.CONTAINER, descriptions.DICT):
            usual = _CONTAINERS.get(original.base, dict)
            is_copied = (hasattr(usual, name) or original.fields) and name != "maxlen"
            if not is_copied:
                return self._stored(original, name)
        return getattr(self.whole(value), name)

    def _tensor_attribute(self, value: Any, original: Description, name: str) -> Any:
        tensor = Tensor.from_json(original.value)
        if tensor.is_from_log and name in _NOT_LOGGED:
            raise Error(f"the log of calls, which has {original.name}, does not keep its {name}")
        if name in _NOT_COPIED:
            raise Error(f"{original.name}.{name} is not copied, and that of the copy would mislead")
        fact = tensor_copies.fact_of_place(tensor, name)
        if fact is UNKNOWN and value is original:
            fact = tensor_copies.fact_of_layout(tensor, name)
        if fact is not UNKNOWN:
            return fact
        if value is original and name == "grad":
            return self._stored(original, name)
        if hasattr(torch.Tensor if value is original else value, name):
            return getattr(self.whole(value), name)
        return self._stored(original, name)

    def _stored(self, owner: Description, name: str) -> Description:
        found = self._look(protocol.LookUpAttribute(owner.handle, name))
        if found.kind == descriptions.MISSING:
            raise AttributeError(found.value)
        return found

    def _item(self, value: Any, key: Any) -> Any:
        original = self.original_of(value)
        if original and original.kind == descriptions.POINTER:
            return self._look(protocol.LookUpItem(original.handle, _index_text(key)))
        if original is None or not original.has_items or isinstance(key, slice):
            return self.whole(value)[key]
        if value is not original and original.kind != descriptions.OBJECT:  # It may have changed.
            return value[key]
        original_key = self.original_of(key)
        if original_key and original.kind == descriptions.DICT:
            return self._look(protocol.LookUpItem(original.handle, "", original_key.handle))
        if type(key) in (int, str):
            return self._look(protocol.LookUpItem(original.handle, repr(key)))
        return self.whole(value)[key]

    # Copying.

    def whole(self, value: Any) -> Any:
        """The copy of a value, if that is a Description, and otherwise the value itself."""
        if not isinstance(value, Description):
            return value
        if not value.is_lazy:
            return _plain(value)
        if not self.is_copied(value):
            try:
                self._keep(value, self._copy(value))
            except BaseException:
                self._by_handle.pop(value.handle, None)  # It may be a list that is half full.
                raise
        return self._by_handle[value.handle]

    def _keep(self, original: Description, copy: Any) -> None:
        self._by_handle[original.handle] = copy
        if copy is not _EMPTY_TUPLE:
            self._originals[id(copy)] = original

    def _copy(self, original: Description) -> Any:
        if original.kind == descriptions.POINTER:
            name = original.name
            raise Error(f"{name} is a pointer, which has no length: write {name}[:N]")
        if original.kind == descriptions.OBJECT:
            return stand_ins.stand_in(
                original,
                lambda name: self.whole(self._stored(original, name)),
                lambda name: self._glance(original, name),
            )
        if original.kind == descriptions.WEAK_REFERENCE:
            return lambda: self.whole(self._contents(original)[0])
        if original.kind == descriptions.TENSOR:
            return self._copy_tensor(original)
        if original.kind in (descriptions.NUMPY, descriptions.NUMPY_NUMBER):
            array = Tensor.from_json(original.value).elements()
            copy = tensor_copies.numpy_copy_of(array, self._debugger.read_counted)
            return copy if original.kind == descriptions.NUMPY else copy[()]
        return self._copy_container(original)

    def _glance(self, owner: Description, name: str) -> str:
        with log.expected(Error, AttributeError):
            found = self._stored(owner, name)
            if not found.is_lazy:
                return reprlib.repr(_plain(found))
        return "..."

    def _contents(self, original: Description) -> list[Description]:
        found = self._debugger.look(protocol.ListItems(original.handle))
        return [Description(**each) for each in found]

    def _copy_tensor(self, original: Description) -> Any:
        tensor = Tensor.from_json(original.value)
        copy = tensor_copies.copy_of(tensor, original.name, self._debugger.read_counted)
        self.has_copied_from_gpu |= tensor.device.startswith("cuda")
        if tensor.requires_grad:
            gradient = self.whole(self._stored(original, "grad"))
            if gradient is not None:
                copy.grad = gradient
        return copy

    def _copy_container(self, original: Description) -> Any:
        contents = self._contents(original)
        if original.kind == descriptions.DICT:
            table: dict[Any, Any] = {}
            self._keep(original, table)  # It may contain itself.
            for key, item in zip(contents[::2], contents[1::2]):
                table[self.whole(key)] = self.whole(item)
            return table
        items: list[Any] = []
        if original.base == "list":
            self._keep(original, items)
        items.extend(self.whole(each) for each in contents)
        if original.fields:
            named: Any = collections.namedtuple(original.type_name, original.fields, rename=True)  # type: ignore[misc]
            return named(*items)
        return items if original.base == "list" else _CONTAINERS[original.base](items)


def _refuse_state(name: str) -> None:
    if _STATE_OF_PROCESS.fullmatch(name):
        raise Error(f"{name} is not copied, and that of the evaluator's process would mislead")


def _plain(described: Description) -> Any:
    if described.kind == descriptions.LIBRARY:
        module, _, name = described.value.partition(":")
        _refuse_state(f"{module}.{name}")
        library = importlib.import_module(module)
        return getattr(library, name) if name else library
    if described.kind == descriptions.DEVICE:
        return torch.device(described.value)
    if described.kind == descriptions.BUILT_IN:
        class_name, *arguments = described.value
        return getattr(builtins, class_name)(*arguments)
    return described.value


def _index_text(key: Any) -> str:
    """An index as it is written between brackets."""
    if isinstance(key, tuple):
        return ", ".join(map(_index_text, key))
    if isinstance(key, slice):
        bounds = (key.start, key.stop, key.step)
        return ":".join("" if each is None else _index_text(each) for each in bounds)
    if key is ... or key is None:
        return "..." if key is ... else "None"
    return str(key.__index__())
