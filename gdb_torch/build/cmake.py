"""Builds a project that has only a CMakeLists.txt, in a folder of its own beside the sources."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from ..errors import Error
from . import progress

FOLDER = "build-gdb-torch"
_MARK = "gdb-torch-compiler"  # A file in that folder, which names the wrapper that built it.
_OTHER_FOLDERS = ("CMakeFiles", "_deps")


def make(
    project: Path, python: str, torch_prefix: str, variables: dict[str, str], log: Path
) -> list[Path]:
    """The programs and the libraries that it has built. $CMAKE_ARGS adds options for CMake."""
    search = os.pathsep.join([os.path.dirname(python), variables["PATH"]])
    cmake = shutil.which("cmake", path=search)
    if cmake is None:
        raise Error(f"this needs CMake; run: {python} -m pip install cmake")
    folder = _own_folder(project / FOLDER, variables["CXX"])
    prefixes = filter(None, [os.environ.get("CMAKE_PREFIX_PATH"), torch_prefix])
    environment = {"CMAKE_GENERATOR": "Ninja", **os.environ, **variables}
    environment["CMAKE_PREFIX_PATH"] = os.pathsep.join(prefixes)
    settings = [f"-D{name}_EXECUTABLE={python}" for name in ("Python", "Python3", "PYTHON")]
    settings += ["--no-warn-unused-cli", *shlex.split(os.environ.get("CMAKE_ARGS", ""))]
    try:
        for command in (
            ["-S", str(project), "-B", str(folder), *settings],
            ["--build", str(folder)],
        ):
            progress.run([cmake, *command], project, environment, log)
    except subprocess.CalledProcessError:
        raise Error(f"the build failed:{progress.causes(log)}") from None
    return sorted(path for path in folder.rglob("*") if _is_product(path.relative_to(folder), path))


def _own_folder(folder: Path, compiler: str) -> Path:
    """CMake keeps its first compiler, so the folder is made anew for other options."""
    mark = folder / _MARK
    if folder.exists() and not mark.is_file():
        raise Error(f"{folder} exists, and gdb-torch did not make it; move it away")
    if mark.is_file() and mark.read_text() != compiler:
        shutil.rmtree(folder)
    folder.mkdir(exist_ok=True)
    mark.write_text(compiler)
    (folder / ".gitignore").write_text("*\n")
    return folder


def _is_product(relative: Path, path: Path) -> bool:
    """CMake's own trials of the compiler are in the folder too, as are projects that it fetched."""
    if any(part in _OTHER_FOLDERS for part in relative.parts) or relative.name.startswith(
        "detect_"
    ):
        return False
    if path.is_symlink() or not path.is_file():
        return False
    with open(path, "rb") as file:
        start = file.read(17)
    return start.startswith(b"\x7fELF") and start[16] in (2, 3)  # A program, or a shared library.
