"""Tells which C++ exception became the Python one that ended the program.

Many throws can have the same text, and the latest need not be the fatal one. So the agent notes
each exception that torch translates. The text decides only where there is no such note.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Hashable, Iterator, NamedTuple, Sequence

from ..agent.operator_log import LoggedThrow, OperatorLog, Translation
from ..errors import Unavailable
from ..failures import cxx
from ..failures.failure import Failure
from ..failures.stacks import PYTHON, Frame
from ..program.interpreter import Interpreter
from ..program.program import Program
from ..system import log
from . import logged_calls

MAY_BE_ANOTHER = "several exceptions had this message, and this is only the latest of them"
IS_NOT_KEPT = "it began as a C++ exception, whose record has given way to later ones"

_MOST_CHAINED = 8


class Throw(NamedTuple):
    """A C++ exception that a debugger has seen or, under standby, that the agent has kept."""

    failure: Failure  # A debugger has explained it on the spot. The agent's has only its headline.
    exception: int = 0  # The address that its object had, if it was in this process.
    translations_before: int = 0  # How many C++ exceptions had become Python's by then.
    kept: LoggedThrow | None = None  # What the agent has, to explain it with later.
    is_brief: bool = False  # Whether the debugger had no time to gather all the evidence.
    is_passed: bool = False  # Whether the debugger has only noted it, and left it to the agent.
    has_lost_successors: bool = False  # Whether the record of a later throw has been dropped.

    def may_have_become(self, translation: Translation) -> bool:
        if self.has_lost_successors:  # One of those may have had the same address.
            return self.translations_before == translation.number
        return self.translations_before <= translation.number

    @property
    def text(self) -> str:
        """What Python repeats of it. A std::bad_alloc has no message but its name."""
        return self.failure.message or self.failure.type

    @property
    def details(self) -> Hashable:
        """Throws that agree in these have the same explanation."""
        if self.kept:
            return self.kept.number
        return tuple(each.message for each in self.failure.findings if each.severity == "error")


class Match(NamedTuple):
    throw: Throw | None = None
    is_guess: bool = False
    is_lost: bool = False  # Whether the throw is known to be none of them.


def kept_in(source: OperatorLog) -> list[Throw]:
    """The latest that the agent has kept, oldest first."""
    throws = []
    for kept in source.throws():
        headline = Failure("exception", "a C++ exception", kept.message.strip())
        throws.append(Throw(headline, kept.exception, kept.translations_before, kept))
    return throws


def seen_now(program: Program, failure: Failure, exception: int) -> Throw:
    """For a debugger that has stopped the program as it throws the object at this address."""
    with log.expected(Unavailable):
        if source := logged_calls.open_log(program):
            return Throw(failure, exception, source.translation_count)
    return Throw(failure, exception)


def behind_final_exception(program: Program, throws: Sequence[Throw]) -> Match:
    """`throws` are in the order of their time."""
    final = program.python.final_exception()
    text = final[1] if final else ""
    throws = [each for each in throws if not each.kept or each.kept.number > program.earlier_throws]
    fitting = [throw for throw in throws if cxx.is_quoted(throw.text, text)]
    translation = None
    with log.expected(Unavailable):
        if source := logged_calls.open_log(program):
            translation = _translation(program.python, source, text)
    if translation:
        earlier = [each for each in fitting if each.may_have_become(translation)]
        throw = latest_of(earlier, translation.thrown)
        return Match(throw, is_lost=bool(fitting) and throw is None)
    longest = max((len(throw.failure.message) for throw in fitting), default=0)
    best = [throw for throw in fitting if len(throw.failure.message) == longest]
    if not best:
        return Match()
    rivals = [throw for throw in best[:-1] if not throw.is_passed]
    return Match(best[-1], is_guess=any(each.details != best[-1].details for each in rivals))


def latest_of(throws: Sequence[Throw], exception: int) -> Throw | None:
    """The latest throw of an object at this address."""
    return next((throw for throw in reversed(throws) if throw.exception == exception), None)


def recalled(failure: Failure, how: str) -> Failure:
    """That of an earlier throw. Its frames have gone, so their numbers are dropped."""
    return replace(failure, how=how, stack=[replace(frame, level=None) for frame in failure.stack])


def native_cause(program: Program) -> int:
    """The exception that the final one was raised `from`, if that began in C++. Otherwise 0."""
    python = program.python
    with log.expected(Unavailable):
        source, exception = logged_calls.open_log(program), python.failure()
        for _ in range(_MOST_CHAINED):
            exception = exception and python.cause_of(exception)
            if source and exception and _translation_into(exception, python, source):
                return exception
    return 0


def _translation(python: Interpreter, source: OperatorLog, text: str) -> Translation | None:
    """That of the final exception, or of one which it was raised over and whose text it repeats."""
    for exception in _chain(python) if source.translation_count else ():
        found = _translation_into(exception, python, source)
        if found and python.objects.exception(exception)[1] in text:
            return found
    return None


def _translation_into(
    exception: int, python: Interpreter, source: OperatorLog
) -> Translation | None:
    found = next((each for each in source.translations() if each.raised == exception), None)
    if found is None:
        return None
    # An exception that Python has raised may only have got the address of an earlier one.
    innermost = python.traceback_of(exception)[:1]
    raised_at = [Frame(PYTHON, *python.frames.place_of_entry(each)) for each in innermost]
    return found if raised_at == list(source.frames_at([found.position])) else None


def _chain(python: Interpreter) -> Iterator[int]:
    exception = python.failure()
    for _ in range(_MOST_CHAINED):
        if not exception:
            return
        yield exception
        exception = python.cause_of(exception) or python.context_of(exception)
