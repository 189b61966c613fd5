"""The package and its tests avoid forms that are short but hard to read."""

import ast

import pytest

from tests.support.paths import ROOT


def is_boolean(node):
    if isinstance(node, ast.BoolOp):
        return any(map(is_boolean, node.values))
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in ("bool", "any", "all")
    return isinstance(node, ast.Compare)


def is_string_or_list(node):
    if isinstance(node, ast.Constant):
        return isinstance(node.value, (str, bytes))
    return isinstance(node, (ast.JoinedStr, ast.List, ast.ListComp, ast.Tuple))


def products_with_a_boolean(source):
    """The lines that multiply a string or a list by a boolean."""
    lines = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            operands = (node.left, node.right)
            if any(map(is_string_or_list, operands)) and any(map(is_boolean, operands)):
                lines.append(node.lineno)
    return lines


@pytest.mark.parametrize(
    "source", ['"s" * (n != 1)', 'f"{x}" * bool(x)', "[x] * (not y)", "(x and n > 0) * [x]"]
)
def test_a_product_with_a_boolean_is_found(source):
    assert products_with_a_boolean(source) == [1]


@pytest.mark.parametrize("source", ['"-" * width', "[0] * len(x)", "values * (values > 0)"])
def test_repetition_and_masking_are_allowed(source):
    assert products_with_a_boolean(source) == []


@pytest.mark.parametrize("folder", ["gdb_torch", "tests"])
def test_no_string_or_list_is_multiplied_by_a_boolean(folder):
    places = [
        f"{path.relative_to(ROOT)}:{line}"
        for path in sorted((ROOT / folder).rglob("*.py"))
        for line in products_with_a_boolean(path.read_text())
    ]
    assert not places, f"write an if statement at: {', '.join(places)}"
