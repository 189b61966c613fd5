"""Checks that a build is what was asked for."""

from __future__ import annotations

import os

from ..binaries import Binary
from ..errors import Error
from . import flags


def describe(library: Binary, name: str, options: flags.Options) -> str:
    """What the library has for a debugger. Raises Error if it lacks something."""
    if library.is_stripped or not library.has_debug_info:
        raise Error(
            f"{name} has no debug info: the project strips it after linking, or sets its own "
            "compilers rather than using $CC and $CXX"
        )
    contents = ["host debug info"]
    code = library.device_code()
    if code:
        chosen = {entry.source for entry in code if entry.debug}
        with_lines = {entry.source for entry in code if entry.source} - chosen
        if not chosen and not (with_lines and (options.only or options.mode == flags.LINES)):
            raise Error(f"{name} has no debug info for its kernels: the project's nvcc is its own")
        contents += [f"-G in {_files(chosen)}"] * bool(chosen)
        contents += [f"kernel line info in {_files(with_lines)}"] * bool(with_lines)
        contents.append(" ".join(sorted({str(entry) for entry in code})))
        for number in options.architectures:
            if not any(entry.native and entry.architecture == int(number) for entry in code):
                raise Error(f"{name} has no native code for this GPU, sm_{number}")
    contents.append("the helper" if library.has_helper else "no helper")
    return ", ".join(contents)


def _files(sources: set[str]) -> str:
    names = sorted(map(os.path.basename, sources))
    return " and ".join(names) if len(names) < 3 else f"{len(names)} files"
