"""A folder of compiler wrappers, through which any build system makes a debug build.

Wrapping the compilers, rather than changing the project's flags, needs no edit to its files and
has the last word, whatever the project adds.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import threading
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..errors import Error
from ..system import log, paths
from . import helper
from .flags import Options

# It stands in for strip. With "-o COPY" it still makes the copy.
_NO_STRIP = """#!/bin/sh
copy=
while [ $# -gt 0 ]; do
  case $1 in -o) copy=$2; shift ;; -*) ;; *) file=$1 ;; esac
  shift
done
[ -z "$copy" ] || [ "$copy" -ef "$file" ] || cp -- "$file" "$copy"
"""


def prepare(options: Options, torch: dict[str, Any], with_helper: bool = True) -> dict[str, str]:
    """The environment variables that select the wrappers. The helper starts compiling meanwhile."""
    tools = {"cc": _compiler("CC", "cc"), "c++": _compiler("CXX", "c++")}
    home = Path(torch["cuda_home"] or "/nonexistent")
    if (home / "bin/nvcc").exists():
        tools["nvcc"] = shlex.split(os.environ.get("PYTORCH_NVCC", "")) or [f"{home}/bin/nvcc"]
    cache = paths.writable_cache("toolchains")
    recipe = helper.recipe(tools["c++"], torch, cache) if with_helper else None
    settings: dict[str, Any] = {"options": asdict(options), "tools": tools, "helper": recipe}
    if "nvcc" in tools and options.architectures:
        settings["nvcc_architectures"] = _architectures_of(tools["nvcc"])
    config = json.dumps(settings)
    # ninja rebuilds what was made by another command, so other options need another path.
    folder = cache / hashlib.sha256(f"{config}{sys.executable}".encode()).hexdigest()[:12]
    paths.write_atomically(folder / "config.json", config.encode())
    for tool in tools:
        call = [sys.executable, "-I", "-S", str(paths.LOADER), "build.wrapper", str(folder), tool]
        script = f'#!/bin/sh\nexec {shlex.join(call)} "$@"\n'
        paths.write_atomically(folder / "bin" / tool, script.encode(), mode=0o755)
    # CMake looks for strip beside the compiler, and other builds on PATH.
    for place in ("bin", "first-on-path"):
        paths.write_atomically(folder / place / "strip", _NO_STRIP.encode(), mode=0o755)
    if recipe:
        threading.Thread(target=_compile_helper, args=(recipe,), daemon=True).start()

    variables = {"CC": f"{folder}/bin/cc", "CXX": f"{folder}/bin/c++"}
    if "nvcc" in tools:
        # Old releases of torch find nvcc only under CUDA_HOME, so the folder mirrors the toolkit.
        for entry in (*home.iterdir(), *(home / "bin").iterdir()):
            with log.expected(FileExistsError):  # A wrapper, or an earlier build, has the name.
                (folder / entry.relative_to(home)).symlink_to(entry)
        nvcc = f"{folder}/bin/nvcc"
        variables.update(CUDA_HOME=str(folder), PYTORCH_NVCC=nvcc, CUDACXX=nvcc)
    # The ninja that came with gdb-torch, should the project's environment have none.
    variables["PATH"] = os.pathsep.join(
        [f"{folder}/first-on-path", *os.get_exec_path(), os.path.dirname(sys.executable)]
    )
    return variables


def _architectures_of(nvcc: list[str]) -> list[str]:
    """The architectures that nvcc builds for, such as "90". An old nvcc cannot list them."""
    listed = subprocess.run([*nvcc, "--list-gpu-code"], capture_output=True, text=True)
    return re.findall(r"^sm_(\d+)$", listed.stdout, re.MULTILINE)


def _compile_helper(recipe: dict[str, Any]) -> None:
    with log.expected(Error, OSError):  # The link step tries again, and reports it.
        helper.compiled(recipe)


def _compiler(variable: str, default: str) -> list[str]:
    command = shlex.split(os.environ.get(variable, "")) or [default]
    path = paths.executable(command[0])
    if path is None:
        raise Error(f"the compiler {command[0]} was not found; install it, or set {variable}")
    return [path, *command[1:]]


def is_active() -> bool:
    """Whether this process already builds through the wrappers."""
    compiler = Path(os.environ.get("CXX") or "/")
    return (compiler.parent.parent / "config.json").exists() and "toolchains" in compiler.parts
