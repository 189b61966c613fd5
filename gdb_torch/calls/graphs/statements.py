"""What the statement at which a frame is waiting does with the result of its call."""

from __future__ import annotations

import ast
import linecache
from types import FrameType
from typing import NamedTuple

from ...cpython import pystatements

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_FACTS = ("shape", "size", "dtype", "device", "ndim", "dim", "numel", "stride", "data_ptr")


class Assignment(NamedTuple):
    """One such as `y = run(x)`."""

    targets: list[str]
    callee: str  # It is the same for two calls that are written alike, whatever their arguments.
    read_later: dict[str, int]  # The line of each name that is read next, before it is assigned.


def assignment_in(frame: FrameType) -> Assignment | None:
    tree = pystatements.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    line = frame.f_lineno
    around = [each for each in ast.walk(tree) if pystatements.spans(each, line)] if tree else []
    statement = next((each for each in reversed(around) if isinstance(each, ast.Assign)), None)
    if tree is None or statement is None or not isinstance(statement.value, ast.Call):
        return None
    names = (each for target in statement.targets for each in ast.walk(target))
    targets = [each.id for each in names if isinstance(each, ast.Name) and _is_stored(each)]
    scope = next((each for each in reversed(around) if isinstance(each, _FUNCTIONS)), tree)
    later = _read_after(scope, statement.end_lineno or line)
    return Assignment(targets, ast.dump(statement.value.func), later)


def _is_stored(name: ast.Name) -> bool:
    return not isinstance(name.ctx, ast.Load)


def _read_after(scope: ast.AST, line: int) -> dict[str, int]:
    """It goes by the order of the text. Within a line, names are read before any is assigned."""
    names = [each for each in _own_nodes(scope) if isinstance(each, ast.Name)]
    first: dict[str, ast.Name] = {}
    for name in sorted(names, key=lambda each: (each.lineno, _is_stored(each))):
        if name.lineno > line:
            first.setdefault(name.id, name)
    return {text: name.lineno for text, name in first.items() if not _is_stored(name)}


def _reads_no_element(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr in _FACTS or node.attr.startswith(("new_", "is_"))
    if isinstance(node, ast.Compare):
        return all(isinstance(each, (ast.Is, ast.IsNot)) for each in node.ops)
    if isinstance(node, ast.Call):
        callee = getattr(node.func, "id", "") or getattr(node.func, "attr", "")
        return callee in ("len", "id", "type", "isinstance") or callee.endswith("_like")
    return False


def _own_nodes(scope: ast.AST) -> list[ast.AST]:
    found = []
    for child in ast.iter_child_nodes(scope):
        if not (isinstance(child, (*_FUNCTIONS, ast.ClassDef)) or _reads_no_element(child)):
            found += [child, *_own_nodes(child)]
    return found
