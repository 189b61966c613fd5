"""Resolves the names in an expression as the stopped code would.

Left alone, the debugger takes a name from any loaded file: `T`, `result` and `step` are all symbols
of libc. So a name is C++'s only if the selected frame can see it. Otherwise Python's comes first.
"""

from __future__ import annotations

import ast
import re

import gdb

from ...cpython import pypaths
from ...errors import Error
from ...system import libraries
from ...tensors import slicing
from ..gdbapi import values
from ..inferior import python
from . import python_paths

_TEXT_OR_NAME = re.compile(
    r"""  "(?:[^"\\]|\\.)*" | '[^']*'
        | (?:\.|->|\$|@) \s* \w+                     # A member, a register or an address space.
        | \w* (?:::\w+)+ | \d[\w.]* | \w+ (?=\s*\()  # A qualified name, a number or a function.
        | (?P<name> \w+ )""",
    re.VERBOSE,
)
TYPE_WORDS = {
    *("bool", "char", "class", "const", "double", "float", "int", "long"),
    *("short", "signed", "struct", "unsigned", "void", "volatile"),
}
_KEYWORDS = {
    *TYPE_WORDS,
    *("false", "nullptr", "sizeof", "this", "true"),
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
    if python.is_in_selected_frame(name):
        return False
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
    """The expression's value, with Python's numbers for the paths that C++ does not have here."""
    done, at = "", 0
    while match := _TEXT_OR_NAME.search(expression, at):
        done += expression[at : match.start()]
        name, rest = match.group("name"), expression[match.start() :]
        path_and_rest = pypaths.parse_start(rest) if name and not is_in_scope(name) else None
        found = python_paths.lookup(path_and_rest[0], key) if path_and_rest else None
        if path_and_rest and found:
            done += _literal(found)
            at = len(expression) - len(path_and_rest[1])
            continue
        if path_and_rest:
            _refuse_system_symbol(name)
        done += match.group()
        at = match.end()
    return gdb.parse_and_eval(done + expression[at:])


def key(text: str) -> object:
    """The value of a subscript of a Python container: a Python path, or an integer expression."""
    items = slicing.tuple_items(text)
    if len(items) > 1:
        return tuple(_literal_or_key(item) for item in items)
    path = pypaths.parse(text)
    found = python_paths.lookup(path, key) if path and not is_in_scope(path.root) else None
    if found:
        return found.follower.plain(found.value)
    value = values.present(evaluate(text))
    if values.plain_type(value.type).code not in (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_ENUM):
        raise Error(f"a key must be an integer or Python's own, and {text} is a {value.type}")
    return int(value)


def _literal_or_key(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError):
        return key(text)


def _literal(found: python_paths.Found) -> str:
    """The value of a Python number, as C++ text."""
    if found.number is None:
        raise Error(f"the Python variable {found.name} is of type {found.type_name}, not a number")
    return f"({str(found.number).lower()})"


def _refuse_system_symbol(name: str) -> None:
    """Refuse a global of the system's libraries. The selected frame's own variables are fine."""
    symbol = gdb.lookup_symbol(name)[0]
    if symbol is None or symbol.needs_frame or not _is_from_system(symbol):
        return
    if symbol.addr_class != gdb.SYMBOL_LOC_TYPEDEF:
        raise UnknownName(name)
