"""The arguments of the running operator, as operands of the tensor commands."""

from __future__ import annotations

import re

import gdb

from ...diagnosis import current_call
from ...errors import Error, Unavailable
from ...failures.calls import FUNCTION, Argument, Call
from ...system import log
from ...tensors.tensor import Tensor, UndefinedTensor
from ..gdbapi import output
from ..inferior import debugged, python
from . import python_paths, tensors

_NAME = re.compile(r"(?P<prefix>call\.)?(?P<name>(?P<root>[A-Za-z_]\w*)(\[\d+\])?(\.\w+)?)")


def lookup(text: str) -> Tensor | None:
    """What `find` gives, as a tensor."""
    argument = find(text)
    return _as_tensor(argument) if argument else None


def find(text: str) -> Argument | None:
    """The argument that the text names, such as "indices" or "call.indices", or else None.

    A C++ variable of that name comes first, and so does a tensor or a number of the user's Python.
    """
    match = _NAME.fullmatch(text)
    if match is None or gdb.selected_thread() is None:
        return None
    root = "call" if match["prefix"] else match["root"]
    is_hidden = tensors.is_compiled_name(root) or python.is_in_selected_frame(root)
    argument = None if is_hidden else _named(match["name"])
    if argument is None:
        return None
    users = _users_value(text, root)
    if users is None:
        return argument
    if argument.tensor and users.is_tensor and users.tensor().array != argument.array:
        output.note(f"{text} is your Python's; the operator's argument is call.{text}")
    return None


def running_calls() -> list[Call]:
    """The innermost call that Python made comes first, then those inside it, then those around."""
    with log.expected(Unavailable):
        chain = current_call.find(debugged.current()).calls
        return sorted(chain, key=lambda each: each.python[:1] != chain[-1].python[:1])
    return []


def _named(name: str) -> Argument | None:
    for call in running_calls():
        argument = call.argument(name) or _by_position(call, name)
        if argument:
            return argument
    return None


def _by_position(call: Call, name: str) -> Argument | None:
    """A function's argument is also "arg0" and so on, unless a list has shifted their positions."""
    if call.kind != FUNCTION or not all(each.name.isidentifier() for each in call.arguments):
        return None
    return {f"arg{at}": each for at, each in enumerate(call.arguments)}.get(name)


def _users_value(text: str, root: str) -> python_paths.Found | None:
    with log.expected(Error):  # The user's variable may have no such attribute or item.
        if any(each.is_users and root in each.variables for each in python.namespaces()):
            found = tensors.in_python(text)
            if found and (found.is_tensor or found.number is not None):
                return found
    return None


def _as_tensor(argument: Argument) -> Tensor:
    if argument.tensor:
        return argument.tensor
    if argument.is_known and argument.value is None:
        raise UndefinedTensor(f"{argument.name} is None")
    if argument.is_known and isinstance(argument.value, (int, float)):
        return python_paths.from_number(argument.value, argument.name)
    raise Error(f"the argument {argument.name} is no tensor: {argument.value}")
