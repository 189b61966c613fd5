"""Answers the evaluator's questions about the stop's values. Nothing here runs in the program."""

from __future__ import annotations

from dataclasses import asdict
from functools import cached_property
from typing import Any

import gdb

from ...cpython.pycontainers import PyRef
from ...diagnosis import past
from ...errors import Error, Unavailable
from ...failures.calls import Argument
from ...ipc import descriptions, protocol
from ...ipc.descriptions import Description
from ...system import log
from ..gdbapi import parameters
from ..inferior import debugged, frames, python
from . import arguments, names, tensors
from .compiled_values import CompiledValue
from .python_values import PythonValues
from .stop_values import Handles, StopValue, TensorValue

_CALL, STEP = "call", "step"
_MOST_LOGGED_ITEMS = 16


class Describer:
    """Use it for only one command."""

    def __init__(self) -> None:
        self._handles = Handles()

    @cached_property
    def _python(self) -> PythonValues:
        return PythonValues(self._handles)

    def answer(self, question: protocol.Question) -> Any:
        if isinstance(question, protocol.ListNames):
            return _variable_names()
        try:
            with parameters.changed("may-call-functions", False):
                if isinstance(question, protocol.ListItems):
                    return [asdict(each) for each in self._handles[question.handle].items()]
                return asdict(self._look_up(question))
        except gdb.error as error:
            raise Error(str(error)) from None

    def number(self, name: str) -> float | None:
        """The value of the name, if that is a plain number."""
        found = self._variable(name, in_libraries=False)
        is_plain = found and found.kind == descriptions.PLAIN
        return found.value if found and is_plain and isinstance(found.value, (int, float)) else None

    def step_count(self) -> int | None:
        """The optimiser's completed steps, unless `step` is a variable or an argument here."""
        is_users = any(each.is_users and STEP in each.variables for each in python.namespaces())
        if is_users or tensors.is_compiled_name(STEP) or arguments.find(STEP):
            return None
        known = past.of(debugged.current())
        return None if not known or known.history.root.is_step_unknown else known.history.root.step

    def _look_up(self, question: protocol.Question) -> Description:
        if isinstance(question, protocol.LookUpName):
            found = self._variable(question.name, question.in_libraries)
            return found or Description(descriptions.MISSING)
        if isinstance(question, protocol.LookUpAttribute):
            return self._handles[question.handle].attribute(question.name)
        assert isinstance(question, protocol.LookUpItem)
        key = self._handles[question.key_handle] if question.key_handle else question.text
        return self._handles[question.handle].item(key)

    def _variable(self, name: str, in_libraries: bool) -> Description | None:
        """The order is that of the tensor commands, but any variable of the user's counts."""
        if gdb.selected_thread() is None:
            return None
        if name not in names.TYPE_WORDS and tensors.is_compiled_name(name):
            with log.expected(gdb.error):  # It may be the name of a type or of a namespace.
                return CompiledValue(name, self._handles).describe()
        if name == STEP and (count := self.step_count()) is not None:
            return Description(descriptions.PLAIN, count)
        address = python.variable(name, is_path=in_libraries)
        is_users = address and any(
            each.is_users and name in each.variables for each in python.namespaces()
        )
        if argument := None if is_users else _argument_named(name, self._handles):
            return argument
        if address:
            return self._python.describe(PyRef(address), name)
        if name == _CALL and arguments.running_calls():
            return _RunningCall(name, self._handles).describe()
        return None


class _RunningCall(StopValue):
    """Its attributes are the arguments of the running operator."""

    def describe(self) -> Description:
        stored = argument_names()
        return self.lazy(descriptions.OBJECT, type_name="call", stored=stored, members=stored)

    def attribute(self, name: str) -> Description:
        missing = Description(descriptions.MISSING, f"the call has no argument {name}")
        return _argument_named(f"{_CALL}.{name}", self.handles) or missing


class _ListOfTensors(StopValue):
    """A call has each of its items as an argument."""

    def __init__(self, name: str, handles: Handles, items: list[Argument]) -> None:
        super().__init__(name, handles)
        self._items = items

    def items(self) -> list[Description]:
        return [_described(each, self.handles) for each in self._items]


def _argument_named(name: str, handles: Handles) -> Description | None:
    if argument := arguments.find(name):
        return _described(argument, handles)
    items: list[Argument] = []
    while item := arguments.find(f"{name}[{len(items)}]"):
        items.append(item)
    if not items:
        return None
    if len(items) > _MOST_LOGGED_ITEMS:  # The last stands for the rest.
        raise Error(f"the log keeps only the first {_MOST_LOGGED_ITEMS} items of {name}")
    whole = _ListOfTensors(name, handles, items)
    return whole.lazy(descriptions.CONTAINER, len(items), type_name="list", base="list")


def _described(argument: Argument, handles: Handles) -> Description:
    if argument.tensor:
        return TensorValue(argument.name, handles, argument.tensor).describe()
    if not argument.is_known:
        raise Error(f"the argument {argument.name} cannot be read: {argument.value}")
    return Description(descriptions.PLAIN, argument.value)


def argument_names() -> list[str]:
    found = (
        each.name.partition("[")[0] for call in arguments.running_calls() for each in call.arguments
    )
    return [name for name in dict.fromkeys(found) if name.isidentifier()]


def _variable_names() -> list[str]:
    found = argument_names()
    with log.expected(Error, gdb.error):
        found += [symbol.name for symbol in frames.symbols(frames.selected())]
    with log.expected(Unavailable):
        found += [name for each in python.namespaces() if each.is_users for name in each.variables]
    return found
