"""Why a library that another one needs is not found, or is too old."""

from __future__ import annotations

import glob
import os
import re
from pathlib import Path

from ..failures.findings import Finding
from ..system import libraries
from . import pythons, torch_symbols, torches
from .libraries import Library
from .loader import Loader
from .wording import cause

TORCH_NOT_IMPORTED = "torch-not-imported-first"
NOT_ON_PATH = "library-not-on-the-search-path"
IMPORT_TORCH = 'put "import torch" before the line that loads it'

_TORCHS_CUDA = re.compile(r"lib(c10|torch)_cuda")
_CUDAS = re.compile(r"lib(cu(dart|blas|dnn|fft|rand|solver|sparse|pti)|nvrtc|nvJitLink|nccl)")
_PYTHONS = re.compile(r"libpython(\d\.\d+)")
_MOST_SHOWN = 3


def missing(name: str, root: Library | None, loader: Loader) -> Finding | None:
    """Why the library `name` was not found while `root`, if that is known, was being loaded."""
    torch = loader.torch
    absent = loader.dependencies(root).missing if root else {}
    user = absent.get(name, root)
    who = user.name if user else "the program"
    if torch and name in loader.brought_by_torch and not _is_on_path(name, user, loader):
        lines = [
            f"{who} needs {name}, which is not found because torch was not imported first",
            f"importing torch loads it from {os.path.dirname(loader.brought_by_torch[name].path)}",
        ]
        return cause(TORCH_NOT_IMPORTED, name, lines, IMPORT_TORCH)
    if loader.find(name, user, root):
        return None  # It is there now, so the files no longer show why it was not.
    for_cuda = [each for each in absent if _TORCHS_CUDA.match(each)]
    is_cudas = _TORCHS_CUDA.match(name) or _CUDAS.match(name)
    if torch and root and for_cuda and is_cudas and not torch.has_cuda:
        needed = ", ".join(dict.fromkeys([name, *for_cuda]))
        return torch_symbols.cuda_build(root, name, needed, torch)
    if libraries.is_torch(name) and not (torch and torch.has(name)):
        return _torchs(name, user, loader)
    release = _PYTHONS.match(name)
    if release and release.group(1) != loader.attempt.python:
        return pythons.other_python(who, release.group(1), loader, f"it needs {name}")
    copies = _copies(name, user, loader)
    for path in copies:
        if os.path.basename(path) == name:
            lines = [f"{who} needs {name}, which is in a folder that is not searched", path]
            fix = f"add {os.path.dirname(path)} to LD_LIBRARY_PATH, or to the rpath when linking"
            return cause(NOT_ON_PATH, name, lines, fix)
    return _nowhere(name, who, copies, loader)


def _is_on_path(name: str, user: Library | None, loader: Loader) -> bool:
    """Whether the loader would find it even if it were not loaded already."""
    folders = loader.search_folders(user)
    return any(loader.open(os.path.join(folder, name)) for folder in folders)


def _torchs(name: str, user: Library | None, loader: Loader) -> Finding:
    """One of torch's libraries is needed, and this environment does not have it."""
    who, torch = user.name if user else "the program", loader.torch
    if torch is None:
        lines = [f"{who} needs torch's {name}, and no torch was found in Python's search path"]
        return cause("missing-library", name, lines, "install torch in this environment")
    if user and libraries.is_torch(user.path):
        lines = [f"{who} needs {name}, which is missing from {torch.folder}"]
        return cause("missing-library", name, lines, "reinstall torch")
    if user and _TORCHS_CUDA.match(name) and not torch.has_cuda:
        return torch_symbols.cuda_build(user, name, name, torch)
    first = f"{who} was built for another torch: {torch}, {torch.build}, has no {name}"
    required = torches.required_by(user) if user else None
    return cause("built-for-another-torch", name, [first, required], torch_symbols.REBUILD)


def _nowhere(name: str, who: str, copies: list[str], loader: Loader) -> Finding:
    lines = [f"{who} needs {name}, which is in none of the folders that are searched"]
    lines += [f"there is another version: {path}" for path in copies[:_MOST_SHOWN]]
    fix = f"install {name} and add its folder to LD_LIBRARY_PATH, or rebuild what needs it"
    if name.startswith("libcuda.so"):
        fix = "it comes with NVIDIA's driver: install that, or start the container with a GPU"
    elif loader.torch and _CUDAS.match(name):
        lines.append(f"that is a library of CUDA, and {loader.torch} is {loader.torch.build}")
        fix = f"use a build of the extension that matches this torch, or install {name}"
    return cause("missing-library", name, lines, fix)


def _copies(name: str, user: Library | None, loader: Loader) -> list[str]:
    """The files of that library, in any version, in the places where people tend to have it."""
    folders = [*loader.search_folders(user), *glob.glob("/usr/local/cuda*/lib64"), "/usr/local/lib"]
    if user:
        home = Path(user.path).parent
        folders += map(str, [home, home / "lib", home.parent / "lib", home.parent])
    if loader.torch:
        folders.append(str(loader.torch.folder))
    if loader.program:
        folders.append(str(Path(loader.program.path).parent.parent / "lib"))
    for folder in loader.module_folders:
        folders += map(str, folder.glob("nvidia/*/lib"))
    stem = name.partition(".so")[0]
    paths = [path for path in loader.system_libraries if f"/{stem}.so" in path]
    for each in folders:
        paths += sorted(glob.glob(glob.escape(os.path.join(each, stem)) + ".so*"))
    return [path for path in dict.fromkeys(map(os.path.normpath, paths)) if loader.open(path)]


def too_old(version: str, provider: Library, user: Library, loader: Loader) -> Finding | None:
    """The cause if `provider` lacks a symbol version, such as GLIBCXX_3.4.32, that `user` needs."""
    if version in provider.offered_versions:
        return None
    family = version.rpartition("_")[0]
    same_family = [each for each in provider.offered_versions if each.rpartition("_")[0] == family]
    newest = max(same_family, key=_numbers, default=None)
    is_older = newest is not None and _numbers(newest) < _numbers(version)
    lack = f"goes only up to {newest}" if is_older else "does not have that version"
    lines = [f"{user.name} needs {version}, but {provider.path} {lack}"]
    fix = f"install a newer {provider.soname}, or rebuild {user.name} on this system"
    if provider.soname.startswith("libstdc++"):
        lines.append("it was built by a compiler that is newer than this C++ runtime")
        fix = (
            "install a newer libstdc++ (with conda: conda install -c conda-forge libstdcxx-ng), or "
            "rebuild it with an older compiler"
        )
    if family != "GLIBC":  # A process cannot be given another C library.
        for path in _copies(provider.soname, user, loader):
            other = loader.open(path)
            if other and version in other.offered_versions:
                lines.append(f"{path} has it, but is not the one that is loaded")
                fix = f"set LD_PRELOAD={path}, or update {provider.path}"
                break
    return cause("library-too-old" if is_older else "wrong-library-version", version, lines, fix)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
