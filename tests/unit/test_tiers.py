"""The tests keep to their folders, so that a folder tells what its tests cost."""

import ast
import re

from tests.support.paths import ROOT

TESTS = ROOT / "tests"
# These fixtures of conftest.py start a debugger or a compiler.
COSTLY_FIXTURES = {
    *("gdb", "cuda_gdb", "shared_session", "types", "types_program", "libtorch_program"),
    *("rasterizer", "tiny", "probe", "probe_objects", "failing"),
}


def test_no_test_module_is_imported():
    importing = re.compile(r"^\s*(from|import) .*\btest_\w+", re.MULTILINE)
    assert [path for path in TESTS.rglob("*.py") if importing.search(path.read_text())] == []


def test_no_unit_test_asks_for_a_debugger_or_a_compiler():
    for path in (TESTS / "unit").rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text()))
        parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
        assert not parameters & COSTLY_FIXTURES, path
