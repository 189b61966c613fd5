"""Python's classes and the attributes of their instances, read from bytes, for 3.8 to 3.14."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from ..errors import Error
from .pyobjects import PyObjects

# These are offsets in a type.
_NAME, _BASIC_SIZE, _ITEM_SIZE, _GET_ATTRIBUTE, _FLAGS = 24, 32, 40, 144, 168
_DICT, _DESCRIPTOR_GET, _DESCRIPTOR_SET, _DICT_OFFSET, _BASES = 264, 272, 280, 288, 344
_INLINE_VALUES, _MANAGED_DICT, _HEAP_TYPE = 1 << 2, 1 << 4, 1 << 9  # These are bits of its flags.
_DESCRIPTORS_NAME, _MEMBER_DEFINITION, _FIELD_INDEX = 24, 40, 16
_OBJECT_MEMBERS = (6, 16)  # T_OBJECT and T_OBJECT_EX: members that point to an object.
_MOST_BASES, _MOST_FIELDS = 256, 1 << 16
_DESCRIPTORS_IN_WORDS = {
    "function": "a method",
    "method_descriptor": "a method",
    "getset_descriptor": "a property",
}


class NeedsCode(Error):
    """Only running the program would give the value. The message completes "NAME ..."."""


@dataclass(frozen=True)
class PyClass:
    address: int
    name: str  # With its module if that is known, such as "torch.Tensor" or "list".
    # The class's own attributes. From Python 3.12 a built-in keeps them elsewhere, and it is None.
    members: dict[str, int] | None


class PyClasses:
    """Reads classes and attributes. It remembers classes, so use it for only one stop."""

    def __init__(self, objects: PyObjects) -> None:
        self._objects, self._memory = objects, objects.memory
        self._classes: dict[int, PyClass] = {}
        self._lineages: dict[int, list[PyClass]] = {}
        self._slots: dict[int, dict[str, int]] = {}

    def lineage(self, instance: int) -> list[PyClass]:
        """The object's class and then its bases, in the order in which Python searches them."""
        return self._lineage_of_class(self._objects.type_of(instance))

    def _lineage_of_class(self, kind: int) -> list[PyClass]:
        if kind not in self._lineages:
            bases = self._objects.items(self._memory.pointer(kind + _BASES), _MOST_BASES)
            self._lineages[kind] = [self._class_at(base) for base in bases or [kind]]
        return self._lineages[kind]

    def _class_at(self, kind: int) -> PyClass:
        if kind not in self._classes:
            name = self._memory.string(self._memory.pointer(kind + _NAME))
            dictionary = self._memory.pointer(kind + _DICT)
            members = self._objects.entries(dictionary) if dictionary else None
            module = members.get("__module__") if members else None
            if module and "." not in name and self._objects.type_name(module) == "str":
                name = f"{self._objects.text(module)}.{name}"
            self._classes[kind] = PyClass(kind, name, members)
        return self._classes[kind]

    def name_of_class(self, kind: int) -> str:
        """That of the class which is itself at this address, with its module."""
        return self._class_at(kind).name

    def is_instance(self, instance: int, *class_names: str) -> bool:
        return any(base.name in class_names for base in self.lineage(instance))

    def definer(self, instance: int, name: str) -> PyClass | None:
        """The first of the object's classes that is known to define this name."""
        return _first_with(self.lineage(instance), name)

    def class_member(self, instance: int, name: str) -> int | None:
        """What the object's classes hold under this name, before any descriptor is applied."""
        return _member_of(self.lineage(instance), name)

    def members_of_class(self, kind: int) -> dict[str, int]:
        """Those of the class that is itself at this address, with what it inherits."""
        members: dict[str, int] = {}
        for base in reversed(self._lineage_of_class(kind)):
            members.update(base.members or {})
        return members

    def descriptor_name(self, address: int) -> str | None:
        """The name of a built-in method, such as "get" for `dict.get`. Other objects have none."""
        if self._objects.type_name(address) not in ("method_descriptor", "wrapper_descriptor"):
            return None
        return self._objects.text(self._memory.pointer(address + _DESCRIPTORS_NAME))

    def attribute(self, instance: int, name: str) -> int | None:
        """The object that `object.__getattribute__` would give, or None if it would find none.

        Raises NeedsCode for a property, a method, or a class that looks attributes up its own way.
        """
        self._refuse_own_lookup(instance)
        member = self.class_member(instance, name)
        if member and self._has_slot(member, _DESCRIPTOR_SET):
            return self._described(instance, member)
        if self.is_instance(instance, "type"):
            own = _member_of(self._lineage_of_class(instance), name)
            member = own or member
        else:
            own = self.instance_dict(instance).get(name)
            if own:
                return own
        if member and self._has_slot(member, _DESCRIPTOR_GET):
            raise self._refusal(member)
        return member

    def _refuse_own_lookup(self, instance: int) -> None:
        lineage = self.lineage(instance)
        usual = self._memory.pointer(lineage[-1].address + _GET_ATTRIBUTE)  # That of `object`.
        for base in lineage:
            if base.name in ("module", "type"):
                return
            may_define = base.members is None or "__getattribute__" in base.members
            if may_define and self._memory.pointer(base.address + _GET_ATTRIBUTE) != usual:
                raise NeedsCode(f"comes from {base.name}.__getattribute__")

    def _has_slot(self, address: int, slot: int) -> bool:
        return bool(self._memory.pointer(self._objects.type_of(address) + slot))

    def _refusal(self, descriptor: int) -> NeedsCode:
        kind = self._objects.type_name(descriptor)
        return NeedsCode(f"is {_DESCRIPTORS_IN_WORDS.get(kind, f'a {kind}')}")

    def _described(self, instance: int, descriptor: int) -> int | None:
        """The value of a slot or of a named tuple's field. Other descriptors need code."""
        if self._objects.type_name(descriptor) == "_tuplegetter":
            index = self._memory.pointer(descriptor + _FIELD_INDEX)
            fields = self._objects.items(instance, _MOST_FIELDS)
            return fields[index] if index < len(fields) else None
        offset = self._slot_offset(descriptor)
        if offset is None:
            raise self._refusal(descriptor)
        return self._memory.pointer(instance + offset) or None

    def _slot_offset(self, descriptor: int) -> int | None:
        """Where an instance points to the value that the descriptor stands for, if it does."""
        if self._objects.type_name(descriptor) != "member_descriptor":
            return None
        definition = self._memory.pointer(descriptor + _MEMBER_DEFINITION)
        kind, offset = struct.unpack("<8xi4xq", self._memory.read(definition, 24))
        return int(offset) if kind in _OBJECT_MEMBERS else None

    def stored(self, instance: int) -> dict[str, int]:
        """All that the object holds by name: in its `__slots__` and in its `__dict__`."""
        kind = self._objects.type_of(instance)
        if kind not in self._slots:
            self._slots[kind] = self._slot_offsets(self._lineage_of_class(kind))
        slots = {
            name: self._memory.pointer(instance + offset)
            for name, offset in self._slots[kind].items()
        }
        filled = {name: value for name, value in slots.items() if value}
        return {**self.instance_dict(instance), **filled}

    def _slot_offsets(self, lineage: list[PyClass]) -> dict[str, int]:
        offsets = {}
        for base in reversed(lineage):
            if base.members and "__slots__" in base.members:
                for name, member in base.members.items():
                    if offset := self._slot_offset(member):
                        offsets[name] = offset
        return offsets

    def instance_dict(self, instance: int) -> dict[str, int]:
        """What the object's `__dict__` holds, even if Python has not made that dict yet."""
        kind = self._objects.type_of(instance)
        flags = self._memory.pointer(kind + _FLAGS)
        if self._objects.version >= (3, 11) and flags & _MANAGED_DICT:
            dictionary, values = self._managed(instance, kind, flags)
        else:
            dictionary, values = self._dict_at_offset(instance, kind), 0
        if dictionary:
            return self._objects.entries(dictionary)
        if not (values and flags & _HEAP_TYPE):
            return {}
        shared_keys = self._memory.pointer(
            kind + (880 if self._objects.version >= (3, 12) else 872)
        )
        return self._objects.by_name(self._objects.pairs_in(shared_keys, values))

    def _managed(self, instance: int, kind: int, flags: int) -> tuple[int, int]:
        """The addresses of a managed dict, and of the bare values that may stand for it."""
        word = self._memory.pointer(instance - 24)
        if self._objects.version == (3, 11):
            return word, self._memory.pointer(instance - 32)
        if self._objects.version == (3, 12):  # An odd word is one less than the values' address.
            return (0, word + 1) if word & 1 else (word, 0)
        if not flags & _INLINE_VALUES:
            return word, 0
        values = instance + self._memory.pointer(kind + _BASIC_SIZE)
        is_valid = self._memory.number("B", values + 3)
        return word, values if is_valid else 0

    def _dict_at_offset(self, instance: int, kind: int) -> int:
        offset = self._memory.number("q", kind + _DICT_OFFSET)
        if offset < 0:  # It counts from the end of an object of varying size, such as a tuple.
            count = abs(self._memory.number("q", instance + 16))
            size = self._memory.pointer(kind + _BASIC_SIZE)
            size += count * self._memory.pointer(kind + _ITEM_SIZE)
            offset += (size + 7) // 8 * 8
        return self._memory.pointer(instance + offset) if offset else 0


def _first_with(lineage: list[PyClass], name: str) -> PyClass | None:
    return next((base for base in lineage if base.members and name in base.members), None)


def _member_of(lineage: list[PyClass], name: str) -> int | None:
    definer = _first_with(lineage, name)
    return definer.members[name] if definer and definer.members else None
