"""gdb-torch doctor, in healthy and in broken environments."""

import json
import os
import sys

import pytest

from tests.support.environment import GDB_TORCH
from tests.support.processes import run


def doctor(*arguments, **options):
    finished = run(
        *GDB_TORCH, "doctor", "--json", "--python", sys.executable, *arguments, **options
    )
    report = json.loads(finished.stdout)
    assert finished.returncode == any(f["severity"] == "error" for f in report["findings"])
    assert all(f["fix"] for f in report["findings"] if f["severity"] != "note")
    return report, {check["name"]: check for check in report["checks"]}


@pytest.fixture(scope="module")
def healthy(rasterizer):
    return doctor("tiny_rasterizer", cwd=rasterizer)


def test_a_healthy_module(healthy, rasterizer):
    report, checks = healthy
    assert not [finding for finding in report["findings"] if finding["severity"] == "error"]
    for name in ("gdb", "ptrace", "torch", "import", "library", "debug info", "age"):
        assert checks[name]["status"] == "ok"
    assert f"{rasterizer}/tiny_rasterizer/_C." in checks["library"]["message"]
    assert report["facts"]["_C rasterizer"] == "inria"


def test_a_broken_environment_compared_with_a_working_one(healthy, tmp_path):
    """A torch source folder hides the installed torch, and cuda-gdb has no Python."""
    (tmp_path / "good.json").write_text(json.dumps(healthy[0]))
    (tmp_path / "torch/_C").mkdir(parents=True)
    (tmp_path / "torch/__init__.py").write_text("from torch._C import _initExtension\n")
    minimal = tmp_path / "cuda-gdb"
    minimal.write_text(
        "#!/bin/sh\necho 'Python scripting is not supported in this copy of GDB.' >&2\n"
    )
    minimal.chmod(0o755)
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    report, checks = doctor("--compare", "good.json", cwd=tmp_path, env=env)
    assert checks["torch"]["status"] == "error"
    assert f"importing {tmp_path}/torch fails" in checks["torch"]["message"]
    assert "hides the installed one" in checks["torch"]["message"]
    assert "scripting is not supported" in checks["cuda-gdb"]["message"]
    assert report["differences"]["torch"] == [None, healthy[0]["facts"]["torch"]]
    assert "python" not in report["differences"]


def test_pythons_named_by_relative_paths():
    folder, name = os.path.split(sys.executable)
    report, checks = doctor("--python", f"./{name}", "--compare", f"./{name}", cwd=folder)
    assert checks["torch"]["status"] == checks["ptrace"]["status"] == "ok"
    assert report["differences"] == {}


def test_egl_is_really_tried(tmp_path):
    (tmp_path / "vendors").mkdir()
    env = {**os.environ, "__EGL_VENDOR_LIBRARY_DIRS": str(tmp_path / "vendors")}
    env.pop("__EGL_VENDOR_LIBRARY_FILENAMES", None)
    assert doctor("--egl", env=env)[1]["egl"]["status"] == "error"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no_such_module"], "has no module no_such_module"),
        (["../x"], "is not a module's name"),
        (["--compare", __file__], "is neither a Python nor the output"),
    ],
)
def test_bad_input_gets_one_line(arguments, message):
    finished = run(*GDB_TORCH, "doctor", *arguments)
    assert (finished.returncode, finished.stdout.count("\n")) == (2, 1)
    assert message in finished.stdout
