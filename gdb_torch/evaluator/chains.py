"""Compiles the user's code so that a chain such as `model.fc.weight.shape` copies only its end.

Python would evaluate each link in turn, and so copy all of `batch` for `batch["ids"]`. Each chain
becomes one call instead, which is given the start and all the steps.
"""

from __future__ import annotations

import ast
from types import CodeType
from typing import Any, Container

FOLLOW = "__follow__"  # It takes a start, and then a pair for each step.
REACH = "__reach__"  # The same, but it may leave the end uncopied.
FIND = "__find__"  # It takes a name, and gives a start that has not been copied.
CALLEE = "__callee__"  # It takes the name of a function that is called.
INDEX = "__key__"  # Its item is whatever stands between the brackets.
ATTRIBUTE, ITEM, LENGTH = "attribute", "item", "length"
FILE = "<expression>"


def compiled(tree: Any, mode: str, own_names: Container[str]) -> CodeType:
    """`own_names` are variables of the prompt, which hide the program's."""
    is_chain = isinstance(tree.body, (ast.Attribute, ast.Subscript))
    rewritten = _Rewriter(own_names, _bound_names(tree)).visit(tree)
    if mode == "eval" and is_chain:
        rewritten.body.func.id = REACH
    code: CodeType = compile(ast.fix_missing_locations(rewritten), FILE, mode)
    return code


def _bound_names(tree: ast.AST) -> set[str]:
    """Those that the code gives a value itself, as in a comprehension. Python looks them up."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef, ast.ExceptHandler)):
            names.add(node.name or "")
    return names


def _call(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function, ast.Load()), list(arguments), [])


def _pair(kind: str, value: ast.expr) -> ast.Tuple:
    return ast.Tuple([ast.Constant(kind), value], ast.Load())


class _Rewriter(ast.NodeTransformer):
    def __init__(self, own_names: Container[str], bound_names: set[str]) -> None:
        self._own_names, self._bound_names = own_names, bound_names

    def _programs_name(self, node: ast.expr) -> str:
        """It is empty unless the node is a name that only the program could have given a value."""
        if not isinstance(node, ast.Name):
            return ""
        return "" if node.id in self._own_names or node.id in self._bound_names else node.id

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return self._chain(node) if isinstance(node.ctx, ast.Load) else self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        return self._chain(node) if isinstance(node.ctx, ast.Load) else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = self._programs_name(node.func)
        is_length = name == "len" and len(node.args) == 1 and not node.keywords
        if is_length and not isinstance(node.args[0], ast.Starred):
            return self._chain(node.args[0], _pair(LENGTH, ast.Constant(None)))
        self.generic_visit(node)
        if name:
            node.func = _call(CALLEE, ast.Constant(name))
        return node

    def _chain(self, node: ast.expr, *last_step: ast.Tuple) -> ast.Call:
        steps = list(last_step)
        while isinstance(node, (ast.Attribute, ast.Subscript)):
            if isinstance(node, ast.Attribute):
                steps.append(_pair(ATTRIBUTE, ast.Constant(node.attr)))
            else:
                index = ast.Name(INDEX, ast.Load())
                steps.append(_pair(ITEM, ast.Subscript(index, self.visit(node.slice), ast.Load())))
            node = node.value
        name = self._programs_name(node)
        start = _call(FIND, ast.Constant(name)) if name else self.visit(node)
        return _call(FOLLOW, start, *reversed(steps))
