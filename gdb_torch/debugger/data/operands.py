"""What the tensor commands take. It is read in place if it can be, and is otherwise computed."""

from __future__ import annotations

import ast
import re
from typing import Callable, TypeVar

import gdb

from ...cpython.pyclasses import NeedsCode
from ...errors import Error, Unavailable
from ...system import log
from ...tensors.tensor import Tensor
from ..gdbapi import parameters, values
from ..gdbapi.command import Call, Option
from ..inferior.evaluator import NoTorch
from . import evaluation, in_place, names, python_paths

T = TypeVar("T")

SHAPE = Option("--shape", "the sizes of raw memory, such as P,3; they may be expressions", "SIZES")
DTYPE = Option("--dtype", "read the bytes as this type", "DTYPE")

_REFUSED_CALL = "May not call functions"
_CALL_OF_TEMPLATE = re.compile(r"\w<[\w, ]+>\(")  # Python would take it for two comparisons.
# An index with one of these is no integer and no slice.
_COMPUTED_INDICES = (ast.List, ast.ListComp, ast.Compare, ast.Invert, ast.Call)


def from_call(call: Call, text: str | None = None) -> Tensor:
    """Resolve a command's operand, or `text` instead, with the command's --shape and --dtype."""
    text = call.operand if text is None else text
    return resolve(text, call.options.get(SHAPE.flag), call.options.get(DTYPE.flag))


def from_value(value: gdb.Value, length: int | None = None) -> Tensor:
    """The tensor for a convenience function's argument, which may be an expression in a string."""
    text = values.string_literal(value)
    if text is None:
        return in_place.from_value(value, length)
    return resolve(text, None if length is None else str(length))


def resolve(text: str, shape: str | None = None, dtype: str | None = None) -> Tensor:
    def compute(source: str) -> Tensor:
        found = evaluation.tensor_or_int_of(source)
        if isinstance(found, Tensor):
            return in_place.reshaped(found, shape, dtype)
        if shape or dtype:  # It is an address, as from data_ptr().
            return in_place.resolve(str(found), shape, dtype)
        return python_paths.from_number(found, source)

    return read_or_compute(text, lambda: in_place.resolve(text, shape, dtype), compute)


def read_or_compute(text: str, read: Callable[[], T], compute: Callable[[str], T]) -> T:
    """`compute` is given the text if that is Python which `read` cannot do without running code.

    A function of the program's is called only if the text means nothing as Python.
    """
    source = in_place.unquoted(text)
    tree = _as_python(source)
    if tree is None or isinstance(tree, ast.Name):
        return read()
    try:
        with parameters.changed("may-call-functions", False):
            return read()
    except (Error, gdb.error) as error:
        refusal = error
    needs_call = _REFUSED_CALL in str(refusal)
    if not _is_for_python(source, tree, refusal):
        if needs_call:
            return read()
        raise refusal
    try:
        return compute(source)
    except (evaluation.UnknownToPython, NoTorch) as error:
        if not needs_call:
            raise _either(error, refusal, source) from None
    return read()


def _as_python(source: str) -> ast.expr | None:
    if _CALL_OF_TEMPLATE.search(source):
        return None
    with log.expected(SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.parse(source, mode="eval").body
    return None


def _either(of_python: Error, of_reading: Exception, source: str) -> Error:
    if isinstance(of_reading, gdb.error) and names.are_in_scope(source):
        return Error(f"As C++: {of_reading}\nAs Python: {of_python}")
    return of_python


def _is_for_python(source: str, node: ast.expr, refusal: Exception) -> bool:
    """A mistake in a path or in a slice gets its own message, with no wait for torch."""
    is_of_value = isinstance(refusal, (Unavailable, values.WrongType))
    if is_of_value and names.are_in_scope(source):  # The debugger has understood it as C++.
        return False
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        if isinstance(node, ast.Attribute):
            is_missing = not isinstance(refusal, (NeedsCode, gdb.error))
            if not is_missing and _is_tensor(source, node.value):
                return True
        elif _is_computed_index(source, node.slice) or _slices_container(node, refusal):
            return True
        node = node.value
    return not isinstance(node, (ast.Name, ast.Constant))


def _slices_container(node: ast.Subscript, refusal: Exception) -> bool:
    return isinstance(node.slice, ast.Slice) and isinstance(refusal, NeedsCode)


def _is_computed_index(source: str, index: ast.AST) -> bool:
    if any(isinstance(each, _COMPUTED_INDICES) for each in ast.walk(index)):
        return True
    index = getattr(index, "value", index) if type(index).__name__ == "Index" else index
    items = index.elts if isinstance(index, ast.Tuple) else getattr(index, "dims", [index])
    computed = (each for each in items if not isinstance(each, ast.Constant))
    return any(isinstance(each, ast.Tuple) or _is_tensor(source, each) for each in computed)


def _is_tensor(source: str, node: ast.AST) -> bool:
    text = ast.get_source_segment(source, node)
    with log.expected(Error, gdb.error), parameters.changed("may-call-functions", False):
        return bool(text) and not python_paths.is_number(in_place.resolve(text or ""))
    return False
