"""Where in a source file a breakpoint can stop Python."""

from __future__ import annotations

import ast
import os
from pathlib import Path
from typing import Any, Iterator

from ..errors import Error

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def lines_of(file: str, place: str) -> tuple[int, int]:
    """The first and the last line of the statement at a line's number or in a function.

    A `def` or a `try` stands for the first statement in it. Raises Error if there is none.
    """
    name = os.path.basename(file)
    try:
        source = Path(file).read_bytes()
        tree = ast.parse(source)
    except OSError as error:
        raise Error(f"cannot read {file}: {error.strerror}") from None
    except (SyntaxError, ValueError):  # The program's Python may be newer than this one.
        if place.isdecimal():
            return int(place), int(place)
        raise Error(f"{name} cannot be parsed here, so give a line's number") from None
    if not place.isdecimal():
        return _lines_of(_first_in(_function_named(place, tree, name)))
    line, count = int(place), len(source.splitlines())
    if not 0 < line <= count:
        raise Error(f"{name} has {count} lines")
    statements: list[Any] = [each for each in ast.walk(tree) if _has_code(each)]
    there = [each for each in statements if _start_of(each) <= line <= _end_of_header(each)]
    if not there:
        later = min((each.lineno for each in statements if each.lineno > line), default=0)
        hint = f"; line {later} is the next that has" if later else ""
        raise Error(f"line {line} of {name} has no code{hint}")
    return _lines_of(_first_in(there[0]))


def assigns_call_to(file: str, name: str) -> bool:
    """Whether it has a statement such as `model = Net()` or `model, data = load()`."""
    try:
        nodes = ast.walk(ast.parse(Path(file).read_bytes()))
    except (OSError, SyntaxError, ValueError):
        return False
    for each in nodes:
        if isinstance(each, (ast.Assign, ast.AnnAssign)) and each.value:
            targets = each.targets if isinstance(each, ast.Assign) else [each.target]
            names = (part for target in targets for part in ast.walk(target))
            is_named = any(getattr(part, "id", "") == name for part in names)
            if is_named and any(isinstance(part, ast.Call) for part in ast.walk(each.value)):
                return True
    return False


def _function_named(wanted: str, tree: ast.AST, file: str) -> ast.stmt:
    """Of several with the same whole name, as for `typing.overload`, it is the last."""
    found = {name: each for name, each in _functions(tree, "") if name.endswith(f".{wanted}")}
    if not found:
        raise Error(f"{file} has no function {wanted}")
    if len(found) > 1 and f".{wanted}" not in found:
        names = ", ".join(name[1:] for name in found)
        raise Error(f"{file} has several functions of that name: {names}")
    return found.get(f".{wanted}") or next(iter(found.values()))


def _functions(node: ast.AST, prefix: str) -> Iterator[tuple[str, ast.stmt]]:
    for child in ast.iter_child_nodes(node):
        is_named = isinstance(child, (*_FUNCTIONS, ast.ClassDef))
        name = f"{prefix}.{child.name}" if is_named else prefix  # type: ignore[attr-defined]
        if isinstance(child, _FUNCTIONS):
            yield name, child
        yield from _functions(child, name)


def _has_code(node: ast.AST) -> bool:
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    is_annotation = isinstance(node, ast.AnnAssign) and node.value is None
    is_declaration = isinstance(node, (ast.Global, ast.Nonlocal)) or is_annotation
    return isinstance(node, (ast.stmt, ast.ExceptHandler)) and not (is_text or is_declaration)


def _first_in(node: ast.stmt) -> ast.stmt:
    if not isinstance(node, (*_FUNCTIONS, ast.Try)):
        return node
    first = next(filter(_has_code, node.body), None)
    if first is None:
        raise Error(f"the block at line {node.lineno} has no code")
    return first if isinstance(first, _FUNCTIONS) else _first_in(first)


def _start_of(node: ast.stmt) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _end_of_header(node: ast.stmt) -> int:
    """That is the end of the whole statement, if it has no others in it."""
    parts = [each for _, value in ast.iter_fields(node) for each in _as_list(value)]
    inner = [each for each in parts if type(each).__name__ in ("match_case", "ExceptHandler")]
    if not inner and not any(isinstance(each, ast.stmt) for each in parts):
        return node.end_lineno or node.lineno
    header = [each for each in parts if each not in inner and not isinstance(each, ast.stmt)]
    nodes = (each for part in header if isinstance(part, ast.AST) for each in ast.walk(part))
    return max([node.lineno, *(getattr(each, "end_lineno", 0) for each in nodes)])


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _lines_of(node: ast.stmt) -> tuple[int, int]:
    """Python comes back to a `with` as its block ends, so that block counts as part of it."""
    is_with = isinstance(node, (ast.With, ast.AsyncWith))
    return _start_of(node), (node.end_lineno or 0) if is_with else _end_of_header(node)
