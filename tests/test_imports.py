"""The direction of imports between the packages."""

import ast
import re
import sys

import pytest
from harness import ROOT

PACKAGE = ROOT / "gdb_torch"
BASE = {path.stem for path in PACKAGE.glob("[!_]*.py")}
# For each package: the others that it may import, beside the modules of BASE; and its libraries.
ALLOWED = {
    "tensors": (set(), set()),
    "failures": ({"tensors"}, set()),
    "formats": ({"tensors"}, {"numpy"}),
    "analysis": ({"tensors", "formats"}, {"numpy", "PIL", "pygments", "pystack"}),
    "splats": ({"tensors", "formats", "analysis"}, {"numpy", "PIL"}),
    "debugger": ({"tensors", "failures", "formats", "splats"}, {"gdb"}),
    "target": ({"tensors", "formats", "splats"}, {"torch", "setuptools"}),
    "build": ({"target"}, {"torch", "setuptools", "elftools", "build"}),
    "doctor": ({"build", "splats"}, {"elftools"}),
    "cli": ({"tensors", "failures", "formats", "splats", "build", "doctor"}, {"elftools"}),
}
EXCEPTIONS = {("analysis/worker.py", "splats")}  # It hands each request to the one who serves it.


def imported(path):
    """The packages of gdb_torch, and the libraries, that a file imports anywhere in it."""
    folders, own, others = path.relative_to(PACKAGE).parts[:-1], set(), set()
    for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 8))):
        if isinstance(node, ast.Import):
            others.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            others.add(node.module.partition(".")[0])
        elif isinstance(node, ast.ImportFrom) and node.level > len(folders):
            own.update(
                [node.module.partition(".")[0]] if node.module else (a.name for a in node.names)
            )
    return own, others - set(sys.stdlib_module_names)


def test_every_package_has_its_rule():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == ALLOWED.keys()


@pytest.mark.parametrize("package", ALLOWED)
def test_imports_go_one_way(package):
    packages, libraries = ALLOWED[package]
    wrong = set()
    for path in (PACKAGE / package).rglob("*.py"):
        own, others = imported(path)
        extra = (own - packages - BASE - {package, "__version__"}) | (others - libraries)
        wrong.update((str(path.relative_to(PACKAGE)), name) for name in extra)
    assert not wrong - EXCEPTIONS


@pytest.mark.parametrize("module", sorted(BASE))
def test_the_base_needs_no_library(module):
    own, others = imported(PACKAGE / f"{module}.py")
    assert own <= BASE | {"tensors"} and not others


def test_threads_in_the_debugger_are_started_in_one_place():
    """Any other would take the SIGCHLD that the debugger waits for, and it would hang."""
    starting = re.compile(r"threading\.(Thread|Timer)|from threading|concurrent\.futures")
    files = (PACKAGE / "debugger").rglob("*.py")
    assert [path.name for path in files if starting.search(path.read_text())] == ["background.py"]
