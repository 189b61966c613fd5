"""Looking into gdb values whose exact types vary between compilers and torch releases."""

from __future__ import annotations

from typing import Callable, Iterator

import gdb

from ...errors import Error, Unavailable
from ...tensors.tensor import UnusableTensor
from . import parameters

REFERENCES = (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF)
RECORDS = (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION)


class WrongType(Error):
    """A value is not of the type that was asked for."""

    def __init__(self, value: gdb.Value, wanted: str) -> None:
        super().__init__(f"that is a value of type {value.type}, not {wanted}")


def plain_type(kind: gdb.Type) -> gdb.Type:
    """The type behind typedefs, references and qualifiers."""
    kind = kind.strip_typedefs()
    if kind.code in REFERENCES:
        kind = kind.target().strip_typedefs()
    return kind.unqualified()


def template_name(kind: gdb.Type) -> str:
    """A class's name without template arguments or inline namespaces, such as `std::optional`."""
    return (plain_type(kind).tag or "").partition("<")[0].replace("::__1::", "::")


def is_template(kind: gdb.Type) -> bool:
    """Whether it is a template's own class, and not one that is declared inside it."""
    return (plain_type(kind).tag or "").endswith(">")


def type_named(*names: str) -> Callable[[gdb.Type], bool]:
    """A test of whether a type is one of these classes or templates."""
    return lambda kind: template_name(kind) in names


def derives_from(kind: gdb.Type, names: tuple[str, ...]) -> bool:
    """Whether the type is one of the named classes, or has one of them among its bases."""
    kind = plain_type(kind)
    if kind.code != gdb.TYPE_CODE_STRUCT:
        return False
    bases = (field.type for field in kind.fields() if field.is_base_class and field.type)
    return kind.tag in names or any(derives_from(base, names) for base in bases)


def location(value: gdb.Value) -> gdb.Value | None:
    """`value.address`, with no effect on the program.

    Asked for the address of an array that has none, such as a string in quotes, the debugger would
    call the program's malloc and copy the array there.
    """
    if value.type.strip_typedefs().code != gdb.TYPE_CODE_ARRAY:
        return value.address
    with parameters.changed("may-call-functions", False):
        return value.address


def string_literal(value: gdb.Value) -> str | None:
    """The text of a string that the user wrote, as opposed to an array in the program."""
    kind = value.type.strip_typedefs()
    is_text = kind.code == gdb.TYPE_CODE_ARRAY and kind.target().name == "char"
    return value.string() if is_text and location(value) is None else None


def present(value: gdb.Value) -> gdb.Value:
    """The value behind any reference. Raises UnusableTensor if it is optimised out."""
    if value.type.strip_typedefs().code in REFERENCES:
        if value.is_optimized_out:
            raise UnusableTensor("optimised out")
        value = value.referenced_value()
    # An object in memory is not asked, because `is_optimized_out` would read all of it.
    if location(value) is None and value.is_optimized_out:
        raise UnusableTensor("optimised out")
    return value


def pointee(value: gdb.Value) -> gdb.Value:
    """The object behind any references and pointers."""
    value = present(value)
    while value.type.strip_typedefs().code == gdb.TYPE_CODE_PTR:
        value = present(value.dereference())
    return value


def member(value: gdb.Value, *names: str) -> gdb.Value | None:
    """The shallowest member with one of `names`, searching bases and nested records."""
    level = [value]
    while level:
        deeper = []
        for record in level:
            for field in plain_type(record.type).fields():
                if not hasattr(field, "bitpos") or field.type is None:  # A static member.
                    continue
                if field.name in names and not field.is_base_class:
                    return record[field]
                if field.type.strip_typedefs().code in RECORDS:
                    deeper.append(record[field])
        level = deeper
    return None


def leaves(value: gdb.Value) -> Iterator[gdb.Value]:
    """The numbers, pointers and arrays in an object, in the order of their declarations.

    Libraries name their members differently in each release, but this order stays the same.
    """
    if plain_type(value.type).code not in RECORDS:
        yield value
        return
    for field in plain_type(value.type).fields():
        if hasattr(field, "bitpos") and field.type is not None:
            yield from leaves(value[field])


def address(value: gdb.Value) -> int:
    """A pointer or an integer as an unsigned 64-bit number."""
    return int(value) % (1 << 64)


def signed(word: int, bits: int = 64) -> int:
    """The low `bits` bits of a word, read as a signed number."""
    low = word % (1 << bits)
    return low - (1 << bits) if low >> (bits - 1) else low


def required(value: gdb.Value, *names: str) -> gdb.Value:
    """Like `member`, but raises Unavailable if there is no such member."""
    found = member(present(value), *names)
    if found is None:
        raise Unavailable(f"the debug info does not describe {value.type}")
    return found
