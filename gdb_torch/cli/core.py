"""Open a core file, a GPU core, or both, and explain the failure.

Example: gdb-torch core core.4242 core_1700000000_host_4242.nvcudmp
"""

from __future__ import annotations

import argparse
import os
import struct
from dataclasses import replace

from ..errors import Error
from ..launcher import program
from ..launcher.debugger import exec_debugger
from ..system import debuggers, paths
from .options import add_debugger_options, plan_from

_CORE, _CUDA = 4, 190
_ENTRY_POINT = 9  # AT_ENTRY


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("core", metavar="CORE")
    parser.add_argument("gpu_core", metavar="GPU_CORE", nargs="?")
    parser.add_argument("--program", metavar="PATH", help="the executable, if it has moved")
    add_debugger_options(parser)


def execute(options: argparse.Namespace) -> int:
    files = {_is_of_gpu(file): file for file in filter(None, (options.core, options.gpu_core))}
    if options.gpu_core and len(files) == 1:
        raise Error("of two core files, one must be the host's and one the GPU's")
    host, gpu = files.get(False), files.get(True)
    executable = options.program or (_executable(host) if host else "")
    if executable and not os.path.isfile(executable):
        raise Error(f"the program {executable} is not here; name it with --program")
    debugger = _cuda_gdb() if gpu and not options.debugger else debuggers.choose(options.debugger)
    names = " ".join(_unquoted_name(file) for file in (host, gpu) if file)
    plan = replace(plan_from(options), opening=[f"target {'core' if host else 'cudacore'} {names}"])
    rest = ["-se", executable] if executable else []
    exec_debugger(
        debugger, plan, program.Program([executable]), program.original_environment(), rest
    )


def _cuda_gdb() -> str:
    usable = (path for path in debuggers.cuda_debuggers() if not debuggers.problem(path))
    found = next(usable, None)
    if found is None:
        raise Error(f"a GPU core needs cuda-gdb, though no GPU; {debuggers.CUDA_GDB_FIX}")
    return found


def _unquoted_name(file: str) -> str:
    """A name that needs no quoting, which each debugger does differently."""
    path = os.path.abspath(file)
    if all(c.isalnum() or c in "/._-+" for c in path):
        return path
    link = paths.writable_cache("cores") / f"{os.stat(path).st_ino}"
    link.unlink(missing_ok=True)
    link.symlink_to(path)
    return str(link)


def _is_of_gpu(file: str) -> bool:
    with open(file, "rb") as opened:
        header = opened.read(20).ljust(20)
    kind, machine = struct.unpack_from("<HH", header, 16)
    if not header.startswith(b"\x7fELF") or kind != _CORE:
        if file.endswith((".zst", ".xz", ".lz4", ".gz")):
            raise Error(f"{file} is not a core file; unpack it first")
        raise Error(f"{file} is not a core file")
    return bool(machine == _CUDA)


def _executable(core: str) -> str:
    """The mapped file that holds the entry point."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile
    from elftools.elf.segments import NoteSegment

    try:
        with open(core, "rb") as file:
            segments = (s for s in ELFFile(file).iter_segments() if isinstance(s, NoteSegment))
            notes = {note["n_type"]: note for part in segments for note in part.iter_notes()}
        entry = dict(struct.iter_unpack("<QQ", notes["NT_AUXV"]["n_descdata"]))[_ENTRY_POINT]
        mapped = notes["NT_FILE"]["n_desc"]
        for place, name in zip(mapped["Elf_Nt_File_Entry"], mapped["filename"]):
            if place["vm_start"] <= entry < place["vm_end"]:
                return os.fsdecode(name)
    except (ELFError, KeyError, struct.error, ValueError):
        pass
    raise Error(f"{core} does not name its program, so it may be truncated; give --program")
