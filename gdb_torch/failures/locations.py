"""Why a breakpoint's location was not reached, from the libraries loaded and those on disk."""

from __future__ import annotations

import difflib
import os
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from ..errors import Unavailable
from ..system import log
from ..system.binaries import Binary
from ..tensors.objects import name_parts

_MOST_FOLDERS = 3000
_DEEPEST, _DEEPEST_IN_PACKAGES = 4, 2
_CHILDREN = (
    "The program started child processes that no debugger held; "
    '"gdb-torch run" follows those that are Python or are linked with LibTorch'
)


@dataclass(frozen=True)
class Run:
    """What is known about a program that has ended."""

    loaded: list[Binary]  # The extensions in the process.
    folders: list[str]  # Where others may lie.
    in_cuda_gdb: bool
    started_children: bool

    @cached_property
    def on_disk(self) -> list[Binary]:
        """Extensions that were not loaded."""
        loaded = {os.path.realpath(binary.path) for binary in self.loaded}
        found = []
        for path in (path for folder in self.folders for path in _libraries(folder)):
            with log.expected(Unavailable):
                if os.path.realpath(path) not in loaded and (binary := Binary(path)).uses_torch:
                    found.append(binary)
        return found


def _libraries(top: str) -> list[str]:
    """The shared libraries near the top of a folder. Those in a build folder come last."""
    deepest = _DEEPEST_IN_PACKAGES if "-packages" in top else _DEEPEST
    found = []
    for folder, children, files in islice(os.walk(top), _MOST_FOLDERS):
        if folder.count(os.sep) - top.count(os.sep) >= deepest:
            children.clear()
        children[:] = [
            child
            for child in children
            if not child.startswith((".", "__")) and child not in ("torch", "functorch", "nvidia")
        ]
        found += [os.path.join(folder, file) for file in files if file.endswith(".so")]
    return sorted(found, key=lambda path: "/build/" in path)


def split(location: str) -> tuple[str, str]:
    """A breakpoint's source file, by its base name, and its function. One of the two is empty."""
    location = re.sub(r"\s+(if|thread)\s.*|^-(qualified|function) |['\"]|^\*&?", "", location)
    file = re.match(r"-source (\S+)|([^(]*\.\w+):[^:]", location)
    return (os.path.basename(file.group(1) or file.group(2)), "") if file else ("", location)


def explain(location: str, resolved: bool, run: Run) -> str | None:
    """The cause and its fix; None for a breakpoint that simply was not reached."""
    file, function = split(location)
    in_kernels = _kernel_problem(file, run)
    if in_kernels:
        return in_kernels
    if resolved:
        return _CHILDREN if run.started_children else None

    def holds(binary: Binary) -> bool:
        return file in binary.source_names() if file else binary.may_define(function)

    children = f". {_CHILDREN}" if run.started_children else ""
    if file and (holder := next(filter(holds, run.loaded), None)):
        return f"{holder.path} has {file}, but no code at that line or after it"
    if elsewhere := next(filter(holds, run.on_disk), None):
        for binary in run.loaded:
            if _module(binary) == _module(elsewhere):
                return (
                    f"it is in {elsewhere.path}, but the program imported another copy, "
                    f"{binary.path}. Remove that copy, or run from another folder"
                )
        return f"it is in {elsewhere.path}, which this process never imported{children}"

    causes = []
    near = _near_matches(file, function, run.loaded)
    if function and function in near:
        causes.append(
            f"an extension has {function}, but without debug info the debugger knows it only by "
            f'its whole name, as with template arguments; "rbreak {function}" finds that'
        )
    elif near:
        causes.append(
            f"no loaded extension has {file or function}; near matches: {', '.join(near)}"
        )
    for binary in run.loaded:
        if binary.is_stripped:
            causes.append(f'{binary.path} was stripped when it was linked. Run "gdb-torch build"')
        elif not binary.has_debug_info:
            causes.append(f'{binary.path} was built without -g. Run "gdb-torch build"')
    if not run.loaded:
        causes.append("this process imported no torch extension")
    return ("; ".join(causes) or f"no loaded extension has {file or function}") + children


def _module(binary: Binary) -> list[str]:
    """A library's package and module names."""
    *_, package, name = ["", *binary.path.split(os.sep)]
    name = name.partition(".")[0]
    return [package, name] if name.startswith("_") or name == "csrc" else [name]


def _kernel_problem(file: str, run: Run) -> str | None:
    """On the host a kernel's lines belong to its launch stub, so a breakpoint there seems fine."""
    if not file.endswith((".cu", ".cuh")):
        return None
    for binary in run.loaded:
        code = binary.device_code()
        if not code or file not in binary.source_names():
            continue
        if not run.in_cuda_gdb:
            return "if that line is in a kernel, only cuda-gdb can stop there"
        sources = {os.path.basename(entry.source) for entry in code if entry.source}
        if not sources or (file.endswith(".cu") and file not in sources):
            return (
                f"{binary.path} has no debug info for the kernels in {file}: it was built without "
                f'-G or -lineinfo. Run "gdb-torch build"'
            )
    return None


def _near_matches(file: str, function: str, binaries: list[Binary]) -> list[str]:
    names: set[str] = set()
    for binary in binaries:
        if file:
            names |= binary.source_names()
            continue
        for symbol in binary.content(".strtab").decode(errors="replace").split("\0"):
            if not symbol.startswith(("_ZNSt", "_ZNKSt", "_ZSt", "_ZN8pybind11", "_ZN9__gnu")):
                names.update(name_parts(symbol) if symbol.startswith("_Z") else [symbol])
    wanted = file or function.partition("(")[0].rpartition("::")[2]
    return difflib.get_close_matches(wanted, names, n=3, cutoff=0.75)
