"""Checks that a build is what was asked for."""

from __future__ import annotations

import os

from ..errors import Error
from ..system.binaries import Binary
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
        if chosen:
            contents.append(f"-G in {_files(chosen)}")
        if with_lines:
            contents.append(f"kernel line info in {_files(with_lines)}")
        contents.append(" ".join(sorted({str(entry) for entry in code})))
        for number in options.architectures:
            usable = [entry for entry in code if entry.runs_on(int(number))]
            if any(entry.native for entry in usable):
                continue
            # With -rdc the PTX is kept in a section of its own, which is not read here.
            if not usable and "__nv_relfatbin" not in library.sections:
                raise Error(f"{name} has no native code for this GPU, sm_{number}, nor PTX for it")
            contents.append(f"no native code for this sm_{number} (the driver must compile PTX)")
    contents.append("the helper" if library.has_helper else "no helper")
    return ", ".join(contents)


def _files(sources: set[str]) -> str:
    names = sorted(map(os.path.basename, sources))
    return " and ".join(names) if len(names) < 3 else f"{len(names)} files"
