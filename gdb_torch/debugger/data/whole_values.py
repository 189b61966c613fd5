"""Describes the Python objects that need no further questions, such as numbers and libraries."""

from __future__ import annotations

import struct

from ...cpython import pycontainers
from ...cpython.pyclasses import PyClasses
from ...cpython.pycontainers import PyRef
from ...errors import Unavailable
from ...failures import stacks
from ...ipc import descriptions
from ...ipc.descriptions import Description
from ...program.interpreter import Interpreter

HEADER = 16  # The size of a bare Python object.
_BYTES_CONTENT = 32
_LONGEST_TEXT, _MOST_BYTES, _MOST_DIGITS = 1 << 26, 1 << 20, 400
_DEVICE_TYPES = {0: "cpu", 1: "cuda", 14: "meta"}
# These have modules, functions or classes that come from no file of Python.
_NATIVE_PACKAGES = ("torch", "builtins", "math", "itertools", "time")


class WholeValues:
    def __init__(self, python: Interpreter, classes: PyClasses) -> None:
        self._python, self._objects, self._classes = python, python.objects, classes

    def describe(self, address: int) -> Description | None:
        class_name = self._classes.lineage(address)[0].name
        if class_name in ("NoneType", "bool", "int", "float", "str"):
            return Description(descriptions.PLAIN, self.plain(address, class_name))
        if arguments := self._arguments(address, class_name):
            return Description(descriptions.BUILT_IN, [class_name, *arguments])
        if class_name == "torch.device":
            kind, index = struct.unpack("<bb", self._objects.memory.read(address + HEADER, 2))
            if kind in _DEVICE_TYPES:
                suffix = "" if index < 0 else f":{index}"
                return Description(descriptions.DEVICE, _DEVICE_TYPES[kind] + suffix)
        imported = self._import_of(address, class_name)
        return Description(descriptions.LIBRARY, imported) if imported else None

    def plain(self, address: int, class_name: str) -> object:
        """The value of an object whose class is, or derives from, the built-in one of this name."""
        if class_name == "NoneType":
            return None
        if class_name == "float":
            return struct.unpack("<d", self._objects.memory.read(address + HEADER, 8))[0]
        if class_name != "str":
            return self._objects.number(address, _MOST_DIGITS)
        if pycontainers.length(self._objects, address) > _LONGEST_TEXT:
            raise Unavailable(f"a string of over {_LONGEST_TEXT:,} characters is not copied")
        return self._objects.text(address, _LONGEST_TEXT)

    def _arguments(self, address: int, class_name: str) -> list[object]:
        """Those with which a built-in class makes an equal object. Most classes have none."""
        read = self._objects.memory.read
        if class_name == "complex":
            return list(struct.unpack("<dd", read(address + HEADER, 16)))
        if class_name == "bytes":
            length = pycontainers.length(self._objects, address)
            return [list(read(address + _BYTES_CONTENT, length))] if length <= _MOST_BYTES else []
        if class_name in ("range", "slice"):
            parts = struct.unpack("<3Q", read(address + HEADER, 24))
            bounds = [pycontainers.as_key(self._objects, each) for each in parts]
            return [] if any(isinstance(each, (PyRef, tuple)) for each in bounds) else bounds
        return []

    def _import_of(self, address: int, class_name: str) -> str:
        """What the evaluator can import. The user's own code is not, because that would run it."""
        memory = self._objects.memory
        if class_name == "torch.dtype":  # Its name follows its number, which is one byte.
            return f"torch:{memory.string(address + HEADER + 1)}"
        if class_name == "module":
            return self._installed(self._objects.module_globals(address))
        if class_name == "function":
            variables = memory.pointer(address + (16 if self._python.minor_version >= 10 else 24))
            module = self._installed(variables)
            entries = self._objects.entries(variables) if module else {}
            return next((f"{module}:{name}" for name, at in entries.items() if at == address), "")
        if class_name == "builtin_function_or_method":
            definition, owner = struct.unpack("<Q8xQ", memory.read(address + HEADER, 24))
            is_named = owner and self._objects.type_name(owner) == "str"
            module = self._objects.text(owner) if is_named else ""
            name = memory.string(memory.pointer(definition))
        elif self._classes.is_instance(address, "type"):
            module, _, name = self._classes.name_of_class(address).rpartition(".")
        else:
            return ""
        return f"{module}:{name}" if module.partition(".")[0] in _NATIVE_PACKAGES else ""

    def _installed(self, variables: int) -> str:
        """The name of the module that has these globals, unless it is the user's own."""
        entries = self._objects.entries(variables)
        name, file = (
            self._objects.text(at) if at and self._objects.type_name(at) == "str" else ""
            for at in (entries.get("__name__"), entries.get("__file__"))
        )
        is_installed = file and not stacks.is_users_python(file) and name != "__main__"
        return name if is_installed or name.partition(".")[0] in _NATIVE_PACKAGES else ""
