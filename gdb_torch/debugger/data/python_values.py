"""Describes the program's Python objects to the evaluator."""

from __future__ import annotations

from itertools import takewhile
from typing import Hashable

from ...cpython import pycontainers, pypaths
from ...cpython.pyclasses import NeedsCode, PyClass
from ...cpython.pycontainers import PyRef
from ...cpython.pypaths import Step, Value
from ...diagnosis import python_values
from ...errors import Error, Unavailable
from ...ipc import descriptions
from ...ipc.descriptions import SPECIAL_METHODS, Description
from ...system import log
from ...tensors import dtypes
from ...tensors.array import HOST, dense
from ...tensors.tensor import Tensor, from_array
from ..inferior import debugged
from .adapters import numpy_arrays
from .stop_values import Handles, StopValue, TensorValue
from .whole_values import HEADER, WholeValues

_SETS_LENGTH = 24
_CONTAINERS = ("torch.Size", "dict", *pycontainers.SEQUENCES, *pycontainers.SETS)
_WEAK_REFERENCES = ("weakref", "weakref.ReferenceType")
# A stand-in derives from the first of its classes that is one of these, or whose name begins so.
_VALUE_CLASSES = ("str", "int", "float")
_TORCHS_LAYERS = (
    "torch.nn.modules.",
    "torch.nn.utils.weight_norm.",
    "torch.nn.utils.spectral_norm.",
)


class PythonValues:
    """Use it for only one stop."""

    def __init__(self, handles: Handles) -> None:
        self.handles, self._program = handles, debugged.current()
        self.follower = python_values.follower(self._program, lambda text: PyRef(int(text[1:])))
        self.objects, self.classes = self.follower.objects, self.follower.classes
        self.whole = WholeValues(self._program.python, self.classes)

    def describe(self, value: Value, name: str) -> Description:
        if isinstance(value, Tensor):
            return TensorValue(name, self.handles, value).describe()
        if not isinstance(value, PyRef):
            if isinstance(value, dict):
                raise Error(f"{name} cannot be copied whole; take its attributes one by one")
            return Description(descriptions.PLAIN, value)
        address = self.follower.unwrapped(value.address)
        found = self.whole.describe(address) or _PythonValue(name, self, address).describe()
        if found.is_lazy:
            found.classes = [each.name for each in self.classes.lineage(address)]
        return found


def _is_base(class_name: str) -> bool:
    return class_name in _VALUE_CLASSES or class_name.startswith(_TORCHS_LAYERS)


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
        if lineage[0].name in _WEAK_REFERENCES:
            return self.lazy(descriptions.WEAK_REFERENCE)
        with log.expected(Unavailable):  # One that holds no numbers is an object like any other.
            if numbers := self._of_numpy(lineage[0].name):
                return numbers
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

    def _of_numpy(self, class_name: str) -> Description | None:
        if class_name == "numpy.ndarray":
            return self.lazy(descriptions.NUMPY, numpy_arrays.at_address(self.address).to_json())
        package, _, name = class_name.rstrip("_").partition(".")
        if package != "numpy" or name not in numpy_arrays.DTYPE_NAMES:
            return None
        number = from_array(dense(self.address + HEADER, HOST, dtypes.named(name), ()))
        return self.lazy(descriptions.NUMPY_NUMBER, number.to_json())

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
        own = list(takewhile(lambda each: not _is_base(each.name), lineage[:-1]))
        base = lineage[len(own)].name if len(own) < len(lineage) - 1 else ""
        is_module = self._classes.is_instance(self.address, pypaths.MODULE)
        value = self._values.whole.plain(self.address, base) if base in _VALUE_CLASSES else None
        if self._classes.is_instance(self.address, "type"):
            value = self._classes.name_of_class(self.address)
        stored = [name for name in self._classes.stored(self.address) if not name.startswith("__")]
        members = set(stored)
        if is_module:
            stored += self._values.follower.registered(self.address)
        # An enum that is also a string or a number has its Enum after that base.
        for each in own + [each for each in lineage if each.name == "enum.Enum"]:
            defined = SPECIAL_METHODS if each.members is None else each.members
            members.update(n for n in defined if n in SPECIAL_METHODS or not n.startswith("__"))
        return self.lazy(
            descriptions.OBJECT,
            value,
            type_name=type_name,
            base=base,
            has_items=base != "str",
            stored=stored,
            members=sorted(members),
        )

    def _take(self, step: Step, name: str) -> Description:
        found = self._values.follower.take(PyRef(self.address), self.name, step)
        return self._values.describe(found, name)

    def attribute(self, name: str) -> Description:
        if self._tensor and name == "grad":
            return TensorValue(self.name, self.handles, self._tensor).attribute(name)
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
        if self._classes.is_instance(self.address, *_WEAK_REFERENCES):
            target = self._objects.memory.pointer(self.address + HEADER)
            return [self._values.describe(PyRef(target), f"{self.name}()")]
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
