"""The files and names that users' own files point at, and what loading defines in gdb."""

import re

import pytest

from .product import GDB, LOADER, RELEASED, ROOT, STORED, answers, gdb_torch, labelled, python, run

BEGIN, END = "# >>> gdb-torch >>>", "# <<< gdb-torch <<<"
SETTINGS = {
    "python": "automatic",
    "may-call": "on",
    "layout": "automatic",
    "lazy-symbols": "on",
    "safe-path": "on",
    "why": "on",
    "record-throws": "on",
    "traceback": "off",
}
PRINTERS = """
    ArrayRef Device DispatchKeySet Error IValue List PyObject Scalar ScalarType SmallVector Storage
    SymInt Tensor TensorAccessor TensorOptions TensorPart TensorVector TypeMeta number optional
"""
NAMES_IN_CSRC = {
    "gdb_torch.h": [
        "const char* gdb_torch_tensor_repr(const void* tensor)",
        "const char* gdb_torch_impl_repr(const void* impl)",
        "const char* gdb_torch_impl_parts(const void* impl)",
        "namespace gdb_torch",
        "const char* tensor_repr(const at::Tensor& tensor)",
        "const char* tensor_repr(const at::Tensor* tensor)",
        "const char* tensor_repr(const at::TensorBase& tensor)",
        "const char* tensor_repr(const at::TensorBase* tensor)",
        "const char* tensor_repr(const c10::optional<at::Tensor>& tensor)",
        "const char* tensor_repr(const c10::TensorImpl* impl)",
    ],
    "gdb_torch.cmake": ["function(gdb_torch_debug target)", "LINE_INFO"],
    "gdb_torch.cpp": ['#include "gdb_torch.h"'],
    "autoload.h": ["GDB_TORCH_LOADER", "gdb-torch.autoload"],
    "layout.h": ["gdb_torch_layout"],
    "repr.h": ["gdb_torch_tensor_repr"],
    "uncaught.h": ["set_terminate"],
}


def released_block():
    return (STORED / "init-block.txt").read_text().replace("/tmp/job/gdb-torch", str(ROOT))


def plain_gdb(home, script, commands):
    """gdb alone must find the package, so Python's path does not have it."""
    arguments = ["-nx", "-batch", "-ex", f"source {script}", *labelled(commands)]
    return answers(run(home, GDB, *arguments, PYTHONPATH=""))


def assert_loads(home, script):
    commands = {
        "file": "python import gdb_torch; print(gdb_torch.__file__)",
        "why": "show torch why",
    }
    printed = plain_gdb(home, script, commands)
    assert printed == {"file": str(ROOT / "gdb_torch/__init__.py"), "why": "torch why is on."}


@pytest.fixture(scope="module")
def defined(tmp_path_factory):
    commands = {name: f"complete {name} --" for name in RELEASED["debugger options"]}
    commands.update({name: f"show torch {name}" for name in SETTINGS})
    commands["printers"] = "info pretty-printer global gdb-torch"
    return plain_gdb(tmp_path_factory.mktemp("loading"), ROOT / ".gdbinit", commands)


@pytest.mark.parametrize("command", RELEASED["debugger options"])
def test_a_debugger_command_keeps_its_options(defined, command):
    assert {command, *RELEASED["debugger options"][command].split()} <= {*defined[command].split()}


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_setting_keeps_its_default(defined, setting):
    assert defined[setting] == f"torch {setting} is {SETTINGS[setting]}."


def test_the_pretty_printers_keep_their_names(defined):
    assert {"gdb-torch", *PRINTERS.split()} <= set(defined["printers"].split())


@pytest.mark.parametrize("script", [LOADER, ROOT / ".gdbinit"], ids=lambda path: path.name)
def test_plain_gdb_sources_it(tmp_path, script):
    assert_loads(tmp_path, script)


def test_the_block_that_the_release_wrote_still_loads(tmp_path):
    (tmp_path / "block").write_text(released_block())
    assert_loads(tmp_path, tmp_path / "block")


def test_init_prints_a_marked_block_that_loads(tmp_path):
    block = gdb_torch(tmp_path, "init", "--print")
    assert block.startswith(BEGIN) and block.endswith(END + "\n")
    (tmp_path / "block").write_text(block)
    assert_loads(tmp_path, tmp_path / "block")


def test_init_replaces_and_removes_the_block_that_the_release_wrote(tmp_path):
    file = tmp_path / ".gdbinit"
    file.write_text(f"set height 0\n{released_block()}set width 0\n")
    gdb_torch(tmp_path, "init")
    assert file.read_text().count(BEGIN) == 1
    assert "/tmp/job/env" not in file.read_text()
    gdb_torch(tmp_path, "init", "--remove")
    assert file.read_text() == "set height 0\nset width 0\n"


@pytest.mark.parametrize("file", NAMES_IN_CSRC)
def test_the_helper_keeps_its_files_and_names(file):
    source = (ROOT / "csrc" / file).read_text()
    assert [name for name in NAMES_IN_CSRC[file] if name not in source] == []


def test_the_path_file_adds_the_startup_folder(tmp_path):
    (file,) = (ROOT / "gdb_torch").rglob("gdb_torch.pth")
    assert "gdb_torch.pth" in (ROOT / "setup.py").read_text()
    (tmp_path / file.name).write_text(file.read_text())
    script = "import site, sys; site.addsitedir('.'); print(sys.path[0])"
    assert python(tmp_path, "-S", "-c", script, GDB_TORCH_STARTUP="/startup") == "/startup\n"


def test_the_installed_command_keeps_its_entry_point():
    project = (ROOT / "pyproject.toml").read_text()
    assert re.search(r'^gdb-torch = "gdb_torch.cli.main:main"$', project, re.MULTILINE)
