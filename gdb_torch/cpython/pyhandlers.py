"""What a frame's handlers would do with an exception, as far as the source of its function says."""

from __future__ import annotations

import ast
import builtins
import linecache
import re
from enum import Enum, auto
from functools import lru_cache
from typing import Iterator, NamedTuple, Sequence

from . import pystatements

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_JUMPS = (ast.Continue, ast.Break, ast.Return, ast.Raise)
_SUPPRESSORS = ("suppress", "raises", "assertRaises")
_MAY_HANDLE = re.compile(rf"\btry\s*:|\b({'|'.join(_SUPPRESSORS)})\(")
_ANY_CLASS = frozenset(("Exception", "BaseException"))
_PRINTERS = ("print", "print_exc", "debug", "info", "warn", "warning", "error", "exception")
# These get at the exception with no name for it, or end the process over it.
_TAKERS = ("exc_info", "exception", "format_exc", "ExceptionWrapper", "exit", "_exit")


class Outcome(Enum):
    GOES_ON = auto()  # The frame's caller gets it, if anyone does.
    ENDS = auto()  # A handler takes it, and keeps neither it nor its text.
    MAY_BE_KEPT = auto()  # It, or its text, may be raised again at any time.


class Raised(NamedTuple):
    classes: tuple[str, ...]  # Its own and its bases below Exception. It is empty if unknown.
    message: str


class Handlers:
    """Those around one line of a running function. `is_users` says that it is no library's."""

    def __init__(self, lines: list[str], line: int, function: str, is_users: bool) -> None:
        self._is_users = is_users
        self._tree: ast.AST | None = None
        self._around: list[ast.AST] = []
        # With no source, as after `python -c`, the user's code may do anything.
        self._may_handle = _may_handle(lines[:line], function) if lines else is_users
        if self._may_handle and lines:
            self._tree = pystatements.parse("".join(lines))
        if self._tree:
            self._around = _statements_around(self._tree, line, function)

    def outcome(self, raised: Raised) -> Outcome:
        if self._may_handle and not self._tree:
            return Outcome.MAY_BE_KEPT
        for statement in self._around:
            if _suppresses(statement, raised):
                return Outcome.ENDS
            for handler in getattr(statement, "handlers", ()):
                names = _class_names([handler.type]) if handler.type else _ANY_CLASS
                if not _may_catch(names, raised):
                    continue
                outcome = self._outcome_in(handler, names, raised.message)
                is_sure = _surely_catches(names, raised)
                if outcome is Outcome.MAY_BE_KEPT or (is_sure and outcome is Outcome.ENDS):
                    return outcome
                if is_sure:
                    break
        return Outcome.GOES_ON

    def _outcome_in(
        self, handler: ast.ExceptHandler, names: frozenset[str], message: str
    ) -> Outcome:
        outcome = Outcome.ENDS
        # Such a handler is how threads, pools and test runners carry an error to another place.
        is_carrier = not self._is_users and bool(names & _ANY_CLASS)
        for node in _reached(handler.body, handler.name, message):
            if _raises_again(node, handler.name):
                outcome = Outcome.GOES_ON
            elif isinstance(node, (ast.Raise, ast.Assert)) or _is_name(node, handler.name):
                return Outcome.MAY_BE_KEPT
            elif isinstance(node, ast.Call):
                called = _last_name(node.func)
                if is_carrier or called in _TAKERS or called in _own_takers(self._tree):
                    return Outcome.MAY_BE_KEPT
        return outcome


def raises_kept(file: str, line: int) -> bool:
    """Whether the line is a `raise` outside any handler, so that its exception may be old."""
    if not linecache.getline(file, line).lstrip().startswith("raise "):
        return False
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
    except (SyntaxError, ValueError):
        return True
    handlers = (each for each in nodes if isinstance(each, ast.ExceptHandler))
    return not any(_has_line(each.body, line) for each in handlers)


def _may_handle(lines: list[str], function: str) -> bool:
    """`lines` end with the running one. This spares most of torch's long files a parse."""
    if function.startswith("<") and function != "<module>":  # It is only an expression.
        return False
    start = re.compile(rf"\s*(async +)?def +{re.escape(function)}\b")
    for text in reversed(lines):
        if _MAY_HANDLE.search(text):
            return True
        if start.match(text):
            break
    return False


def _statements_around(tree: ast.AST, line: int, function: str) -> list[ast.AST]:
    """Those of the function whose first block has the line, innermost first."""
    around: list[ast.AST] = []
    node: ast.AST | None = tree
    scope = "<module>"
    while node:
        if isinstance(node, _SCOPES) and _has_line(node.body, line):
            around, scope = [], node.name
        elif isinstance(node, ast.stmt) and _has_line(getattr(node, "body", ()), line):
            around.insert(0, node)
        node = next((each for each in _inner_statements(node) if _has_line([each], line)), None)
    return around if scope == function else []


def _inner_statements(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif not isinstance(child, ast.expr):  # It may be a handler, or a case of a `match`.
            yield from _inner_statements(child)


def _has_line(block: Sequence[ast.stmt], line: int) -> bool:
    return bool(block) and block[0].lineno <= line <= (block[-1].end_lineno or 0)


def _suppresses(statement: ast.AST, raised: Raised) -> bool:
    for item in statement.items if isinstance(statement, ast.With) else ():
        call = item.context_expr
        if isinstance(call, ast.Call) and _last_name(call.func) in _SUPPRESSORS:
            is_plain = not (call.keywords or item.optional_vars)
            return is_plain and _surely_catches(_class_names(call.args), raised)
    return False


def _class_names(nodes: Sequence[ast.expr]) -> frozenset[str]:
    groups = (node.elts if isinstance(node, ast.Tuple) else [node] for node in nodes)
    return frozenset(_last_name(each) for group in groups for each in group)


def _surely_catches(names: frozenset[str], raised: Raised) -> bool:
    return bool(names & _ANY_CLASS.union(raised.classes))


def _may_catch(names: frozenset[str], raised: Raised) -> bool:
    """A name that is not built in may stand for any class."""
    if _surely_catches(names, raised) or not all(hasattr(builtins, name) for name in names):
        return True
    return not raised.classes and bool(names - {"KeyboardInterrupt", "SystemExit"})


def _reached(block: Sequence[ast.stmt], name: str | None, message: str) -> list[ast.AST]:
    """The nodes of a handler's block that may run, apart from those that only print or test."""
    nodes: list[ast.AST] = []
    for statement in block:
        if isinstance(statement, ast.If):
            truth = _truth(statement.test, name, message)
            if truth is None:
                tested = ast.walk(statement.test)
                nodes += [each for each in tested if not _is_name(each, name)]
                nodes += _reached(statement.body, name, message)
                nodes += _reached(statement.orelse, name, message)
                continue
            branch = statement.body if truth else statement.orelse
            nodes += _reached(branch, name, message)
            if branch and isinstance(branch[-1], _JUMPS):
                break
        elif _raises_again(statement, name):
            nodes.append(statement)
        elif not _prints(statement):
            nodes += ast.walk(statement)
    return nodes


def _truth(test: ast.expr, name: str | None, message: str) -> bool | None:
    """That of a test such as `"out of memory" in str(error)`, or None if it is not known.

    torch adds to some messages, so a text that is missing from this one proves nothing.
    """
    if isinstance(test, ast.BoolOp):
        deciding = isinstance(test.op, ast.Or)
        truths = [_truth(each, name, message) for each in test.values]
        if deciding in truths:
            return deciding
        return None if None in truths else not deciding
    if not (isinstance(test, ast.Compare) and isinstance(test.left, ast.Constant)):
        return None
    part, whole = test.left.value, _text(test.comparators[0], name, message)
    if len(test.ops) == 1 and isinstance(part, str) and whole and part in whole:
        return {ast.In: True, ast.NotIn: False}.get(type(test.ops[0]))
    return None


def _text(node: ast.expr, name: str | None, message: str) -> str:
    """The value of `str(error)` or `str(error).lower()`, and otherwise nothing."""
    if not isinstance(node, ast.Call):
        return ""
    if isinstance(node.func, ast.Attribute) and node.func.attr == "lower":
        return _text(node.func.value, name, message).lower()
    is_text = _is_name(node.func, "str") and node.args and _is_name(node.args[0], name)
    return message if is_text else ""


def _prints(statement: ast.stmt) -> bool:
    """A parser's `error` ends the process, and a logger's does not."""
    if not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)):
        return False
    called = statement.value.func
    if isinstance(called, ast.Attribute) and called.attr in ("error", "exception"):
        return "log" in _last_name(called.value).lower()
    return _last_name(called) in _PRINTERS


def _raises_again(node: ast.AST, name: str | None) -> bool:
    return isinstance(node, ast.Raise) and (node.exc is None or _is_name(node.exc, name))


@lru_cache(maxsize=8)
def _own_takers(tree: ast.AST) -> frozenset[str]:
    """The file's functions that may raise or keep the exception which their caller handles."""

    def takes(node: ast.AST) -> bool:
        is_taker = isinstance(node, ast.Call) and _last_name(node.func) in _TAKERS
        return is_taker or _raises_again(node, None)

    found, waiting = set(), [tree]
    while waiting:
        node = waiting.pop()
        if not isinstance(node, ast.FunctionDef):
            waiting += _inner_statements(node)
        elif any(map(takes, ast.walk(node))):
            found.add(node.name)
    return frozenset(found)


def _is_name(node: ast.AST, name: str | None) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def _last_name(node: ast.expr) -> str:
    """`c` for `a.b.c`. It is empty for any other kind of expression."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""
