"""Resolves the names in an expression as the stopped code would.

Left alone, the debugger takes a name from any loaded file: `T`, `result` and `step` are all symbols
of libc. So a name is C++'s only if the selected frame can see it. Otherwise Python's comes first.
"""

from __future__ import annotations

import re

import gdb

from ...errors import Error, Unavailable
from ...system import libraries
from ..inferior import python

_TEXT_OR_NAME = re.compile(
    r"""  "(?:[^"\\]|\\.)*" | '[^']*'
        | (?:\.|->|\$|@) \s* \w+                     # A member, a register or an address space.
        | \w* (?:::\w+)+ | \d[\w.]* | \w+ (?=\s*\()  # A qualified name, a number or a function.
        | (?P<name> \w+ )""",
    re.VERBOSE,
)
_KEYWORDS = {
    *("bool", "char", "class", "const", "double", "false", "float", "int", "long", "nullptr"),
    *("short", "signed", "sizeof", "struct", "this", "true", "unsigned", "void", "volatile"),
    *("blockDim", "blockIdx", "gridDim", "threadIdx", "warpSize"),
}


class UnknownName(Error):
    """A name means nothing here. The message is the debugger's own."""

    def __init__(self, name: str) -> None:
        super().__init__(f'No symbol "{name}" in current context.')


def are_in_scope(expression: str) -> bool:
    """Whether the selected frame's own code could use every name in the expression."""
    names = (match.group("name") for match in _TEXT_OR_NAME.finditer(expression))
    return all(is_in_scope(name) for name in names if name)


def is_in_scope(name: str) -> bool:
    """Whether the selected frame's own code could use the name, and is not the system's code."""
    if name in _KEYWORDS or gdb.selected_thread() is None:
        return True
    frame = gdb.selected_frame()
    function = frame.function()
    if function is None or _is_from_system(function):
        return False
    symbol, is_member = gdb.lookup_symbol(name)
    if is_member:
        return True
    if symbol is None or symbol.is_function or _is_from_system(symbol):
        return False
    return symbol.needs_frame or _is_global(symbol) or _is_in_unit_of(symbol, frame)


def _is_global(symbol: gdb.Symbol) -> bool:
    return gdb.lookup_global_symbol(symbol.name) is not None


def _is_in_unit_of(symbol: gdb.Symbol, frame: gdb.Frame) -> bool:
    if symbol.symtab is None:  # A built-in type.
        return True
    theirs, own = symbol.symtab.static_block(), frame.block().static_block
    return own is not None and (theirs.start, theirs.end) == (own.start, own.end)


def _is_from_system(symbol: gdb.Symbol) -> bool:
    if symbol.symtab is None:
        return False
    objfile = symbol.symtab.objfile
    return libraries.is_system((objfile.owner or objfile).filename or "")


def evaluate(expression: str) -> gdb.Value:
    """The expression's value, with Python's numbers for the names that C++ does not have here."""

    def replacement(match: re.Match[str]) -> str:
        name = match.group("name")
        if not name or is_in_scope(name):
            return match.group()
        variable = python.variable(name)
        if variable is not None:
            return _literal(name, variable)
        _refuse_system_symbol(name)
        return name

    return gdb.parse_and_eval(_TEXT_OR_NAME.sub(replacement, expression))


def _literal(name: str, address: int) -> str:
    """The value of a Python number, as C++ text."""
    objects = python.objects()
    try:
        number = objects.number(address)
    except Unavailable:
        kind = objects.type_name(address)
        raise Error(f"the Python variable {name} is of type {kind}, not a number") from None
    return f"({str(number).lower()})"


def _refuse_system_symbol(name: str) -> None:
    """Refuse a global of the system's libraries. The selected frame's own variables are fine."""
    symbol = gdb.lookup_symbol(name)[0]
    if symbol is None or symbol.needs_frame or not _is_from_system(symbol):
        return
    if symbol.addr_class != gdb.SYMBOL_LOC_TYPEDEF:
        raise UnknownName(name)
