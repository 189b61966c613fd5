"""Has the evaluator run the user's Python, on copies of the stop's values."""

from __future__ import annotations

from contextlib import contextmanager
from dataclasses import replace
from typing import Iterator, TypeVar

import gdb

from ...errors import Error
from ...ipc import protocol
from ...ipc.protocol import Evaluated
from ...tensors.array import Array
from ...tensors.tensor import Tensor, from_array
from ..gdbapi import output
from ..inferior import evaluator, memory, process

Answer = TypeVar("Answer")


class UnknownToPython(Error):
    """The expression has a name or an attribute that does not exist. It may be meant as C++."""


class Scope:
    """The copies and the variables of one command."""

    def __init__(self, is_prompt: bool) -> None:
        from .describing import Describer  # It would slow the debugger's start.

        self._describer, self._is_prompt = Describer(), is_prompt
        self._has_told_of_gpu = False

    def ask(self, request: protocol.Request[Answer]) -> Answer:
        return evaluator.ask(request, self._describer.answer, self._is_prompt)

    def run(self, request: protocol.Request[Evaluated]) -> Evaluated:
        """What the code prints goes to standard error, so that JSON stays alone."""
        outcome = self.ask(request)
        gdb.write(outcome["printed"], gdb.STDOUT if self._is_prompt else gdb.STDERR)
        if outcome["has_copied_from_gpu"] and self._is_worth_telling(outcome):
            self._has_told_of_gpu = True
            output.note("this was computed on the CPU, from copies of the GPU's tensors")
        return outcome

    def _is_worth_telling(self, outcome: Evaluated) -> bool:
        return not (self._has_told_of_gpu or "error" in outcome or process.is_deciding_to_stop())


@contextmanager
def scope(is_prompt: bool = False) -> Iterator[Scope]:
    """The copies are freed as it ends. So no command sees what an earlier one has changed."""
    new = Scope(is_prompt)
    try:
        yield new
    finally:
        if evaluator.is_running():
            new.ask(protocol.NewScope())


def _checked(outcome: Evaluated) -> Evaluated:
    if "error" in outcome:
        raise (UnknownToPython if outcome.get("is_unknown") else Error)(outcome["error"])
    return outcome


def value_of(source: str) -> Evaluated:
    """It has a `text` and perhaps a `number`, or else a `tensor`."""
    with scope() as own:
        return _checked(own.run(protocol.Evaluate(source, as_tensor=False)))


def tensor_or_int_of(source: str) -> Tensor | int:
    with scope() as own:
        outcome = _checked(own.run(protocol.Evaluate(source, as_tensor=True)))
        if "tensor" in outcome:
            return Tensor.from_json(outcome["tensor"])
        if "number" in outcome:
            return int(outcome["number"])
        space = memory.space_of_result(own.ask(protocol.TakeBytes()))
    return from_array(replace(Array.from_json(outcome["array"]), space=space))
