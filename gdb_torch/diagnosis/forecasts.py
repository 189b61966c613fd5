"""Foresees what Python's handlers will do with a C++ exception that is being thrown.

This runs at each throw, so it reads little, and keeps what it has learnt of each place.
"""

from __future__ import annotations

import linecache
import re
from typing import Hashable, NamedTuple

from ..cpython.pyframes import Position
from ..cpython.pyhandlers import Handlers, Outcome, Raised
from ..failures import cxx, stacks
from ..failures.stacks import PYTHON, Frame
from ..program.program import Program

_MOST_PLACES = 4096
# The Python classes that these become. For any other, that depends on who translates it.
_PYTHON_CLASSES = {
    "c10::Error": ("RuntimeError",),
    "c10::IndexError": ("IndexError", "LookupError"),
    "c10::LinAlgError": ("LinAlgError", "RuntimeError"),
    "c10::NotImplementedError": ("NotImplementedError", "RuntimeError"),
    "c10::OutOfMemoryError": ("OutOfMemoryError", "RuntimeError"),
    "c10::TypeError": ("TypeError",),
    "c10::ValueError": ("ValueError",),
    "std::runtime_error": ("RuntimeError",),
}


class Forecast(NamedTuple):
    outcome: Outcome
    frames: list[Frame]  # Innermost first, up to the one that decides the outcome.
    site: Hashable  # Throws have the same if only the numbers in their messages differ.


class Forecaster:
    """It serves one process. Each method raises Unavailable if Python's frames cannot be read."""

    def __init__(self, program: Program) -> None:
        self._frames = program.python.frames
        self._runtime = program.symbol("_PyRuntime") or 0
        self._minor = program.python.minor_version
        self._places: dict[Position, tuple[Frame, Handlers]] = {}

    def forecast(self, thrown: cxx.Thrown, pthread: int) -> Forecast:
        raised = Raised(_PYTHON_CLASSES.get(thrown.classes[0], ()), thrown.message or "")
        outcome, frames = Outcome.GOES_ON, []
        for position in self._frames.positions(self._runtime, pthread, self._minor):
            frame, handlers = self._place(position)
            frames.append(frame)
            outcome = handlers.outcome(raised)
            if outcome is not Outcome.GOES_ON:
                break
        site = (thrown.classes[0], re.sub(r"\d+", "", raised.message), *frames)
        return Forecast(outcome, frames, site)

    def _place(self, position: Position) -> tuple[Frame, Handlers]:
        if len(self._places) == _MOST_PLACES:
            self._places.clear()
        if position not in self._places:
            frame = Frame(PYTHON, *self._frames.place_at(position, self._minor))
            lines, is_users = linecache.getlines(frame.file), stacks.is_users_python(frame.file)
            self._places[position] = frame, Handlers(lines, frame.line, frame.function, is_users)
        return self._places[position]
