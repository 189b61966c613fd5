"""The arguments of a class template, where a library keeps the sizes that never change."""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple

import gdb

from ...gdbapi import values
from ...inferior import cuda

_BASE = "__b_"  # In a kernel a base class is a member, named by this and its mangled type.


class Term(NamedTuple):
    """A type or a constant, without its namespace: `tuple<int, C<2>>` has two arguments."""

    name: str
    arguments: list[Term]

    def walk(self) -> Iterator[Term]:
        yield self
        for argument in self.arguments:
            yield from argument.walk()

    @property
    def number(self) -> int | None:
        found = re.fullmatch(r"(?:\(.*\))?(-?\d+)[ul]*", self.name, re.IGNORECASE)
        return int(found.group(1)) if found else None


def parse(text: str) -> Term:
    """In `layout_left::mapping<E>` only the last name is kept, unless it is just `mapping`."""
    stack = [Term("", [])]
    for word in filter(None, map(str.strip, re.split(r"([<>,])", text))):
        if word == "<":
            stack.append(stack[-1].arguments[-1])
        elif word == ">":
            stack.pop()
        elif word != ",":
            name = re.sub(r"::mapping$", "", word).rpartition("::")[2]
            stack[-1].arguments.append(Term(name, []))
    return stack[0].arguments[0]


def of_type(kind: gdb.Type) -> Term:
    """The class with its arguments or, in a kernel, its first base class, which has them too.

    nvcc names a kernel's types by their aliases, so that any argument may be just "type". Only the
    mangled names of base classes are whole.
    """
    kind = values.plain_type(kind)
    base = _first_mangled_base(kind) if cuda.is_cuda_gdb() else None
    if base is None:
        return parse(kind.tag or "?")
    text = gdb.execute(f"demangle -l c++ -- _ZTS{base}", to_string=True)
    return parse(text.partition("typeinfo name for ")[2])


def _first_mangled_base(kind: gdb.Type) -> str | None:
    fields = kind.fields() if kind.code == gdb.TYPE_CODE_STRUCT else []
    first = next((field for field in fields if hasattr(field, "bitpos")), None)
    if first is None or first.type is None:
        return None
    if (first.name or "").startswith(_BASE):
        return str(first.name)[len(_BASE) :]
    return _first_mangled_base(values.plain_type(first.type))
