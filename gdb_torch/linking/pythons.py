"""Modules that do not suit the interpreter: another Python's, or without their PyInit_ function."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..failures.findings import Finding
from .libraries import Library, containing
from .loader import Loader
from .wording import cause

_TAG = re.compile(r"\.cpython-(\d)(\d+)[a-z]*-[^.]*\.so$")


def release_in_name(file: str) -> str | None:
    """The release of Python that a module's file is named for, such as "3.10"."""
    tag = _TAG.search(file)
    return ".".join(tag.groups()) if tag else None


def other_python(file: str, release: str, loader: Loader, evidence: str | None = None) -> Finding:
    """The finding for a file that was built for that release."""
    ours = loader.attempt.python
    lines = [f"{file} was built for Python {release}, but this is Python {ours}", evidence]
    fix = f"rebuild or reinstall it with Python {ours}, or run it with Python {release}"
    return cause("built-for-another-Python", os.path.basename(file), lines, fix)


def missing_symbol(symbol: str, user: Library, loader: Loader) -> Finding | None:
    """The cause if the interpreter lacks a symbol of Python's C API."""
    parts = [each for each in (loader.program, *loader.loaded.values()) if each]
    interpreter = next((each for each in parts if each.exports("Py_Initialize")), None)
    if interpreter is None or interpreter.exports(symbol):
        return None
    ours = loader.attempt.python
    lines = [f"{user.name} was built for another Python: Python {ours} has no {symbol}"]
    fix = f"rebuild or reinstall it with Python {ours}"
    return cause("built-for-another-Python", symbol, lines, fix)


def overlooked_module(name: str, loader: Loader, folder: str | None = None) -> Finding | None:
    """The cause if a module was not found because its file is named for another Python.

    `folder` is that of its package, if the error tells.
    """
    *packages, leaf = name.split(".")
    folders = [each.joinpath(*packages) for each in loader.module_folders]
    if folder:
        folders = [Path(folder)]
    for place in folders:
        files = [str(path) for path in sorted(place.glob(f"{leaf}.*so"))]
        releases = [release_in_name(file) for file in files]
        if None in releases or loader.attempt.python in releases:
            return None  # There is one that Python would take, so this is not why it failed.
        if files:
            evidence = "Python does not look at a file whose name has another release's tag"
            return other_python(files[-1], str(releases[-1]), loader, evidence)
        if packages and os.path.isfile(place / "__init__.py"):
            return None  # This is the package, and Python looks no further.
    return None


def missing_init_function(name: str, library: Library) -> Finding | None:
    """The cause if the library cannot be imported under that name."""
    wanted = f"PyInit_{name}"
    if library.exports(wanted):
        return None
    mangled = [each for each in containing([wanted], library.defined) if each.leaf == wanted]
    if library.init_functions:
        fact = f"it has {', '.join(library.init_functions)}, so it was built under another name"
        fix = (
            "give PYBIND11_MODULE the file's name, as TORCH_EXTENSION_NAME does in torch's builds, "
            "or rename the file"
        )
    elif any(each.is_cxx for each in mangled):
        fact = 'it has a C++ function of that name, which lacks extern "C"'
        fix = "declare it with PyMODINIT_FUNC"
    elif mangled:
        fact = "it defines that function, but keeps it private"
        fix = "declare it with PyMODINIT_FUNC, and let any version script export it"
    elif library.mentions(b"_ZN5torch7Library", ".dynstr"):
        fact = "it has no PyInit_ function at all, and registers operators with TORCH_LIBRARY"
        fix = (
            "load it with torch.ops.load_library, or give is_python_module=False to "
            "cpp_extension.load"
        )
    else:
        fact = "it has no PyInit_ function at all"
        fix = "add the source file with PYBIND11_MODULE to the build"
    lines = [f"{library.name} does not export {wanted}, which Python calls to import it", fact]
    return cause("missing-PyInit-function", wanted, lines, fix)
