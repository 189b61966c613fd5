"""The conditions of breakpoints on Python's lines, on operators and on modules."""

from __future__ import annotations

import ast
import re
from typing import Any, NamedTuple

import gdb

from ...agent import places
from ...errors import Error
from ..inferior import python
from . import describing, evaluation

# A part that has only these, and names of plain numbers, needs no evaluator.
_ARITHMETIC = (
    *(ast.Compare, ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Tuple, ast.List, ast.Constant),
    *(ast.Name, ast.cmpop, ast.boolop, ast.operator, ast.unaryop, ast.Load),
)
_MOST_STEPS_AHEAD = 100_000
_BARE_OPERAND = re.compile(r"(\$torch_\w+\()\s*([^\W\d][\w.\[\]]*)\s*(?=[,)])")
_NAME = re.compile(r"(?<![\w.$])(?P<name>[^\W\d]\w*)\b(?!\s*=[^=])")  # Not a keyword's.
_TEXT_OR_NAME = re.compile(rf""""[^"]*"|'[^']*'|{_NAME.pattern}""")


class Verdict(NamedTuple):
    holds: bool
    first_step: int = 0  # Before this step of the optimiser it cannot hold.


def judge(condition: str, is_at_call: bool) -> Verdict:
    """Raises Error or gdb.error if it cannot be evaluated at this stop."""
    is_debuggers = places.is_debuggers(condition)
    if is_debuggers:
        condition = _BARE_OPERAND.sub(r'\1"\2"', condition)
    if is_at_call:
        condition = _with_arguments_first(condition, is_debuggers)
    return Verdict(bool(gdb.parse_and_eval(condition))) if is_debuggers else _in_python(condition)


def _with_arguments_first(condition: str, is_debuggers: bool) -> str:
    """Inside a module's `forward`, the operator's `self` would otherwise be hidden."""
    variables = {name for each in python.namespaces() if each.is_users for name in each.variables}

    def qualified(word: re.Match[str]) -> str:
        name = word["name"]
        return f"call.{name}" if name in variables and name in given else word[0]

    if not any(word["name"] in variables for word in _NAME.finditer(condition)):
        return condition
    given = describing.argument_names()
    return (_NAME if is_debuggers else _TEXT_OR_NAME).sub(qualified, condition)


def _in_python(condition: str) -> Verdict:
    whole = ast.parse(condition, mode="eval").body
    is_conjunction = isinstance(whole, ast.BoolOp) and isinstance(whole.op, ast.And)
    for part in whole.values if isinstance(whole, ast.BoolOp) and is_conjunction else [whole]:
        source = f"bool({ast.get_source_segment(condition, part)})"
        numbers = _numbers_in(part)
        if numbers is None:
            if not evaluation.value_of(source).get("number"):
                return Verdict(False)
        elif not _is_true(source, numbers):
            return Verdict(False, _next_step(source) if list(numbers) == [describing.STEP] else 0)
    return Verdict(True)


def _numbers_in(part: ast.expr) -> dict[str, Any] | None:
    """The value of each name. None if the part is more than arithmetic on plain numbers."""
    nodes = list(ast.walk(part))
    if not all(isinstance(each, _ARITHMETIC) for each in nodes):
        return None
    names = {each.id for each in nodes if isinstance(each, ast.Name)}
    numbers = {name: describing.Describer().number(name) for name in names}
    return None if None in numbers.values() else numbers


def _is_true(source: Any, numbers: dict[str, Any]) -> bool:
    try:
        return bool(eval(source, numbers.copy()))
    except (ArithmeticError, TypeError) as error:
        raise Error(f"{type(error).__name__}: {error}") from None


def _next_step(source: str) -> int:
    """The first for which it holds. It is 0 if `step` may come to mean a variable of the user's."""
    count = describing.Describer().step_count()
    if not count:
        return 0
    code, last = compile(source, "<condition>", "eval"), count + _MOST_STEPS_AHEAD
    holding = (step for step in range(count, last) if _is_true(code, {describing.STEP: step}))
    return next(holding, last)
