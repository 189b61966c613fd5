"""Describes the program's Python objects to the evaluator."""

from __future__ import annotations

import struct
from itertools import takewhile
from typing import Hashable

from ...cpython import pycontainers, pypaths
from ...cpython.pyclasses import NeedsCode, PyClass
from ...cpython.pycontainers import PyRef
from ...cpython.pypaths import Step, Value
from ...diagnosis import python_values
from ...errors import Error, Unavailable
from ...failures import stacks
from ...ipc import descriptions
from ...ipc.descriptions import Description
from ...tensors.tensor import Tensor
from ..inferior import debugged
from .adapters import numpy_arrays
from .stop_values import Handles, StopValue, TensorValue

_HEADER = 16  # The size of a bare Python object.
_SETS_LENGTH = 24
_LONGEST_TEXT = 1 << 26
_LAYERS = "torch.nn.modules."
_DEVICE_TYPES = {0: "cpu", 1: "cuda", 9: "meta"}
_NUMBERS = ("int", "float", "bool", "numpy.float32", "numpy.float64", "numpy.int32", "numpy.int64")
_CONTAINERS = ("torch.Size", "dict", *pycontainers.SEQUENCES, *pycontainers.SETS)
# Without one of these, Python would give a stand-in a behaviour that the object does not have.
_SPECIAL_METHODS = (
    *("__bool__", "__call__", "__contains__", "__eq__", "__ne__"),
    *("__getitem__", "__iter__", "__len__"),
)


class PythonValues:
    """Use it for only one stop."""

    def __init__(self, handles: Handles) -> None:
        self.handles, self._program = handles, debugged.current()
        self.follower = python_values.follower(self._program, lambda text: PyRef(int(text[1:])))
        self.objects, self.classes = self.follower.objects, self.follower.classes

    def describe(self, value: Value, name: str) -> Description:
        if isinstance(value, Tensor):
            return TensorValue(name, self.handles, value).describe()
        if not isinstance(value, PyRef):
            if isinstance(value, dict):
                raise Error(f"{name} cannot be copied whole; take its attributes one by one")
            return Description(descriptions.PLAIN, value)
        address = self.follower.unwrapped(value.address)
        class_name = self.classes.lineage(address)[0].name
        return self._whole(address, class_name) or _PythonValue(name, self, address).describe()

    def _whole(self, address: int, class_name: str) -> Description | None:
        """That of a value which needs no further questions."""
        memory = self.objects.memory
        if class_name == "NoneType":
            return Description(descriptions.PLAIN)
        if class_name in _NUMBERS:
            return Description(descriptions.PLAIN, self.objects.number(address))
        if class_name == "str" and pycontainers.length(self.objects, address) <= _LONGEST_TEXT:
            return Description(descriptions.PLAIN, self.objects.text(address, _LONGEST_TEXT))
        if class_name == "complex":
            parts = struct.unpack("<dd", memory.read(address + _HEADER, 16))
            return Description(descriptions.COMPLEX, parts)
        if class_name == "torch.dtype":  # Its name follows its number, which is one byte.
            return Description(
                descriptions.LIBRARY, f"torch:{memory.string(address + _HEADER + 1)}"
            )
        if class_name == "torch.device":
            kind, index = struct.unpack("<bb", memory.read(address + _HEADER, 2))
            if kind in _DEVICE_TYPES:
                suffix = "" if index < 0 else f":{index}"
                return Description(descriptions.DEVICE, _DEVICE_TYPES[kind] + suffix)
        if class_name == "module":
            return self._library(address)
        if self.classes.is_instance(address, "type"):
            module, _, name = self.classes.name_of_class(address).rpartition(".")
            if module.partition(".")[0] == "torch":
                return Description(descriptions.LIBRARY, f"{module}:{name}")
        return None

    def _library(self, module: int) -> Description | None:
        """The user's own modules are never imported, because that would run them."""
        file = self._program.python.file_of(module)
        variables = self.objects.entries(self.objects.module_globals(module), 1)
        name = self.objects.text(variables["__name__"]) if "__name__" in variables else ""
        is_installed = file and not stacks.is_users_python(file)
        if is_installed or name.partition(".")[0] in ("torch", "math", "itertools", "time"):
            return Description(descriptions.LIBRARY, name) if name != "__main__" else None
        return None


class _PythonValue(StopValue):
    def __init__(self, name: str, values: PythonValues, address: int) -> None:
        super().__init__(name, values.handles)
        self._values, self.address = values, address
        self._objects, self._classes = values.objects, values.classes
        self._tensor = values.follower.tensor(PyRef(address))

    @property
    def identity(self) -> Hashable:
        return self._tensor or self.address

    def describe(self) -> Description:
        if self._tensor:
            return self.lazy(descriptions.TENSOR, self._tensor.to_json())
        lineage = self._classes.lineage(self.address)
        if lineage[0].name == "numpy.ndarray":
            return self.lazy(descriptions.NUMPY, numpy_arrays.at_address(self.address).to_json())
        type_name = self._objects.type_name(self.address)
        base = self._container_class()
        if base:
            return self.lazy(
                descriptions.DICT if base == "dict" else descriptions.CONTAINER,
                self._length(base),
                type_name=type_name,
                base=base,
                has_items=base not in pycontainers.SETS,
                fields=self._fields(),
            )
        return self._object(lineage, type_name)

    def _container_class(self) -> str:
        """The built-in class that gives the object its items. It is empty if another does."""
        for each in self._classes.lineage(self.address):
            if each.name in _CONTAINERS:
                return each.name
            has_own_items = {"__getitem__", "__iter__"} & set(each.members or ())
            if has_own_items and not each.name.startswith("collections."):
                return ""
        return ""

    def _length(self, base: str) -> int:
        if base in pycontainers.SETS:
            return self._objects.memory.number("q", self.address + _SETS_LENGTH)
        return pycontainers.length(self._objects, self.address)

    def _fields(self) -> list[str]:
        """Those of a named tuple, or of one of torch's, such as the result of `max`."""
        for member in ("_fields", "__match_args__"):
            listed = self._classes.class_member(self.address, member)
            if listed and self._classes.is_instance(self.address, "tuple"):
                return [self._objects.text(each) for each in self._objects.items(listed, 256)]
        return []

    def _object(self, lineage: list[PyClass], type_name: str) -> Description:
        own = list(takewhile(lambda each: not each.name.startswith(_LAYERS), lineage[:-1]))
        is_module = self._classes.is_instance(self.address, pypaths.MODULE)
        stored = [name for name in self._classes.stored(self.address) if not name.startswith("__")]
        members = set(stored)
        if is_module:
            stored += self._values.follower.registered(self.address)
        for each in own:
            defined = _SPECIAL_METHODS if each.members is None else each.members
            members.update(n for n in defined if n in _SPECIAL_METHODS or not n.startswith("__"))
        return self.lazy(
            descriptions.OBJECT,
            type_name=type_name,
            base=lineage[len(own)].name if is_module else "",
            has_items=True,
            stored=stored,
            members=sorted(members),
        )

    def _take(self, step: Step, name: str) -> Description:
        found = self._values.follower.take(PyRef(self.address), self.name, step)
        return self._values.describe(found, name)

    def attribute(self, name: str) -> Description:
        if self._tensor and name == "grad":
            return TensorValue(self.name, self.handles, self._tensor).attribute(name)
        if name == "__call__":
            raise NeedsCode(f"{self.name} is the program's own code, which is not copied")
        try:
            return self._take(Step(True, name), f"{self.name}.{name}")
        except (NeedsCode, Unavailable):
            raise
        except Error as error:
            return Description(descriptions.MISSING, str(error))

    def item(self, key: str | StopValue) -> Description:
        if isinstance(key, str):
            return self._take(Step(False, key), f"{self.name}[{key}]")
        for address, value in self._objects.pairs(self.address, pycontainers.MOST_ITEMS):
            if _PythonValue("", self._values, address).identity == key.identity:
                return self._values.describe(PyRef(value), f"{self.name}[{key.name}]")
        raise Error(f"{self.name} has no key {key.name}")

    def items(self) -> list[Description]:
        base = self._container_class()
        count = self._length(base)
        if count > descriptions.MOST_ITEMS:
            raise Unavailable(descriptions.too_long(self.name, count))
        found = []
        if base == "dict":
            for key, value in pycontainers.pairs_in_order(self._objects, self.address):
                plain = pycontainers.as_key(self._objects, key)
                step = "[...]" if isinstance(plain, PyRef) else pypaths.subscript_for(plain)
                found.append(self._values.describe(PyRef(key), f"a key of {self.name}"))
                found.append(self._values.describe(PyRef(value), self.name + step))
            return found
        if base in pycontainers.SETS:
            addresses = pycontainers.set_items(self._objects, self.address)
        else:
            addresses = pycontainers.sequence_items(self._objects, self.address, base, range(count))
        for position, address in enumerate(addresses):
            found.append(self._values.describe(PyRef(address), f"{self.name}[{position}]"))
        return found
