"""`gdb-torch build` on projects of scikit-build-core and of plain CMake."""

import os
import shutil

import torch

from gdb_torch.build import progress
from tests.support.debugger import TRANSPOSED
from tests.support.environment import GDB, GDB_TORCH
from tests.support.paths import PROGRAMS
from tests.support.processes import ex_options, new_environment, run, succeed

MATRIX = "torch.arange(12.0).view(3, 4).t()"


def test_it_is_built_with_no_edit_and_its_arrays_are_read(tmp_path):
    project, python = (
        shutil.copytree(PROGRAMS / "arrays", tmp_path / "a"),
        new_environment(tmp_path / "env"),
    )
    assert "import arrays finds this build" in succeed(
        *GDB_TORCH, "build", "--python", python, project
    )
    assert len(list(project.iterdir())) == 3
    commands = ex_options("print matrix", "print absent", "torch-tensor-repr view[1:]")
    script = f"import arrays, torch; arrays.corner({MATRIX})"
    options = ["--batch", "--debugger", GDB, "-b", "arrays.cpp:8", *commands]
    output = succeed(*GDB_TORCH, "run", *options, "--", python, "-c", script, cwd=tmp_path)
    assert "= ndarray float32[4, 3] cpu {0, 4, 8, 1, 5, 9, ...}" in output
    assert "= <undefined tensor>" in output and repr(eval(MATRIX, {"torch": torch})[1:]) in output


TRAINER = """
cmake_minimum_required(VERSION 3.18)
project(trainer CXX)
set(CMAKE_BUILD_TYPE Release)
find_package(Torch REQUIRED)
add_executable(trainer probe.cpp)
target_compile_definitions(trainer PRIVATE PROBE_MAIN)
target_compile_features(trainer PRIVATE cxx_std_20)
target_link_libraries(trainer ${TORCH_LIBRARIES})
add_custom_command(TARGET trainer POST_BUILD COMMAND strip $<TARGET_FILE:trainer>)
"""


def test_a_libtorch_program_with_only_cmake(tmp_path):
    shutil.copy(PROGRAMS / "probe.cpp", tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(TRAINER)
    (tmp_path / "pyproject.toml").write_text("[tool.ruff]\n")
    trainer = tmp_path / "build-gdb-torch/trainer"
    assert f"{trainer}: host debug info, the helper" in succeed(*GDB_TORCH, "build", tmp_path)
    options = [
        "--batch",
        "--debugger",
        GDB,
        "-b",
        "stop_here",
        *ex_options("up", "torch-tensor-repr t"),
    ]
    assert TRANSPOSED in succeed(*GDB_TORCH, "run", *options, "--", trainer)


def test_cmakes_own_error_is_shown(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text('project(a NONE)\nmessage(FATAL_ERROR "no luck")\n')
    finished = run(*GDB_TORCH, "build", "--no-helper", tmp_path)
    assert finished.returncode == 2 and "no luck" in finished.stdout


def test_a_missing_backend_is_named_with_the_other_requirements(tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[build-system]\nrequires = ["no-such>=2", "ninja"]\nbuild-backend = "no_such.build"\n'
    )
    finished = run(*GDB_TORCH, "build", "--no-helper", tmp_path)
    assert finished.returncode == 2 and "which needs: ninja, no-such>=2" in finished.stdout


def test_the_step_that_makes_an_archive_is_named_by_it(tmp_path, capsys):
    line = "[31/35] : && /usr/bin/ar qc libcore.a a.o && /usr/bin/ranlib libcore.a && :"
    progress.run(["echo", line], tmp_path, dict(os.environ), tmp_path / "log")
    assert capsys.readouterr().out.split() == ["[31/35]", "libcore.a"]
