"""An import that fails, under gdb-torch run and gdb-torch doctor, with the real torch."""

import json
import sys

import pytest
import torch

from tests.support.environment import GDB_TORCH, TORCH
from tests.support.linking import STRING, library, module_source
from tests.support.processes import debug, last_json, run
from tests.support.standing_by import why_with_no_debugger

OTHER_ABI = f"-D_GLIBCXX_USE_CXX11_ABI={int(not torch.compiled_with_cxx11_abi())}"
DEVICE = (
    STRING
    + """
namespace c10 { struct Device { Device(const std::string&); }; }
void use(const std::string& name) { c10::Device device(name); }
"""
)
WHY = ("-ex", "torch-why --json")


@pytest.fixture(scope="module")
def other_abi(tmp_path_factory):
    path = tmp_path_factory.mktemp("abi") / "ext.so"
    return library(
        path, DEVICE + module_source("ext"), flags=[OTHER_ABI, f"-L{TORCH}/lib", "-lc10"]
    )


def rules(record):
    return [finding["rule"] for finding in record["findings"]]


@pytest.fixture(params=["run", "standby"])
def explain(request):
    """It gives the failure's JSON, with the text. Standby has no debugger."""

    def under_the_debugger(**options):
        finished = debug(*WHY, **options)
        return {**last_json(finished.stdout), "text": finished.stdout}

    return under_the_debugger if request.param == "run" else why_with_no_debugger


def test_an_import_before_torch_gets_that_cause_and_the_next(other_abi, tmp_path):
    finished = debug(*WHY, "--report", tmp_path, script="import ext", cwd=other_abi.parent)
    assert finished.returncode == 1
    assert "error: torch not imported first\n  cause: ext.so needs libc10.so" in finished.stdout
    assert rules(last_json(finished.stdout)) == ["torch-not-imported-first", "C++-ABI-mismatch"]
    (report,) = tmp_path.glob("*.json")
    assert "torch-not-imported-first" in report.read_text()
    held = why_with_no_debugger(script="import ext", cwd=other_abi.parent)
    assert rules(held) == rules(last_json(finished.stdout))


def test_load_library_names_the_file_that_needs_a_missing_library(explain, tmp_path):
    runtime = library(tmp_path / "libcudart.so.7.5", "")
    library(tmp_path / "ops.so", "", flags=[runtime])
    runtime.unlink()
    report = explain(script="import torch; torch.ops.load_library('ops.so')", cwd=tmp_path)
    assert "error: missing library\n  cause: ops.so needs libcudart.so.7.5" in report["text"]


@pytest.mark.parametrize(
    ("handler", "expected"),
    [("raise RuntimeError('build it')", ["definition-left-out-of-the-link"]), ("1 / 0", [])],
)
def test_an_error_in_a_handler(explain, tmp_path, handler, expected):
    library(tmp_path / "ext.so", "void step(int); auto use = step;")
    script = f"try:\n    import ext\nexcept ImportError:\n    {handler}"
    assert rules(explain(script=script, cwd=tmp_path)) == expected


def test_a_module_that_is_not_installed_gets_no_cause(explain):
    report = explain(script="import no_such_module")
    assert (report["type"], rules(report)) == ("ModuleNotFoundError", [])


def test_doctor_takes_a_file(other_abi):
    finished = run(*GDB_TORCH, "doctor", "--json", "--python", sys.executable, other_abi)
    report = json.loads(finished.stdout)
    (error,) = [finding for finding in report["findings"] if finding["rule"] == "import"]
    assert (finished.returncode, error["cause"]) == (1, "C++-ABI-mismatch")
    assert "c10::Device::Device(std::string const&)" in error["message"]
