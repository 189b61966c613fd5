"""One module's binaries: which file, which rasterizer, debug info, age, GPUs and CUB."""

from __future__ import annotations

import os
from typing import Any

from elftools.common.exceptions import DWARFError, ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from ..errors import Unavailable
from ..splats import profiles
from ..system import binaries, log
from ..system.binaries import Binary
from .loading import REBUILD
from .report import Report

_GNU_UNIQUE = "STB_LOOS"  # pyelftools' name for STB_GNU_UNIQUE.


def check(report: Report, found: dict[str, Any], torch: dict[str, Any]) -> None:
    """`found` is what `loading.find` has returned."""
    for hidden in found["copies"][1:]:
        message = f"{found['copies'][0]} hides another copy, {hidden}"
        report.add("copies", "warning", message, "remove the one that you do not mean")
    for path in found.get("libraries", []):
        try:
            _check_library(report, Binary(path), found, torch)
        except (Unavailable, ELFError) as error:
            report.add("library", "error", f"{path} is damaged: {error}", REBUILD)


def _check_library(
    report: Report, library: Binary, found: dict[str, Any], torch: dict[str, Any]
) -> None:
    name = os.path.basename(library.path).partition(".")[0]
    kind = profiles.for_library(lambda text: library.mentions(text.encode(), ".dynstr", ".rodata"))
    described = f", with the {kind} rasterizer's interface" if kind else ""
    report.add(
        "library", "ok", f"{library.path}, built {binaries.age(library.path)} ago{described}"
    )
    report.facts.update({f"{name} rasterizer": kind, f"{name} stripped": library.is_stripped})
    _check_debug_info(report, name, library)
    _check_age(report, library, found["source_folder"])
    if library.device_code():
        check_architectures(report, name, library, torch.get("architectures", []))
        check_cub(report, name, library, found["others"])


def _check_debug_info(report: Report, name: str, library: Binary) -> None:
    code = library.device_code()
    present = ["-g"] if library.has_debug_info else []
    has_kernel_info = any(entry.debug or entry.source for entry in code)
    if has_kernel_info:
        present.append("-G" if any(entry.debug for entry in code) else "-lineinfo")
    report.facts[f"{name} debug info"] = " ".join(present) or None
    if library.is_stripped:
        report.add("debug info", "warning", f"{name} was stripped when it was linked", REBUILD)
    elif not library.has_debug_info:
        report.add("debug info", "warning", f"{name} was built without -g", REBUILD)
    elif code and not has_kernel_info:
        report.add("debug info", "warning", f"{name}'s kernels lack -G or -lineinfo", REBUILD)
    else:
        if library.has_helper:
            present.append("the helper")
        report.add("debug info", "ok", ", ".join(present))


def _check_age(report: Report, library: Binary, source_folder: str | None) -> None:
    sources = [path for path in _compiled_sources(library) if os.path.exists(path)]
    roots = {os.path.dirname(path) for path in sources}
    if not roots and source_folder:
        roots = {source_folder}
    suffixes = (".cpp", ".cc", ".cu", ".h", ".cuh", ".hpp")
    for root in roots:  # Headers count too.
        for folder, children, files in os.walk(root):
            children[:] = [c for c in children if c not in ("build", "third_party") and c[0] != "."]
            sources += [os.path.join(folder, file) for file in files if file.endswith(suffixes)]
    newest = max(filter(os.path.exists, sources), key=os.path.getmtime, default=None)
    if newest is None:
        report.add("age", "note", "its sources are not known here, so it may be out of date")
    elif complaint := binaries.staleness(library.path, newest):
        report.add("age", "error", complaint, REBUILD)
    else:
        report.add("age", "ok", "it is newer than its sources")


def _compiled_sources(library: Binary) -> list[str]:
    sources = [code.source for code in library.device_code() if os.path.isabs(code.source)]
    if library.has_debug_info:
        sources += _dwarf_sources(library.path)
    return [path for path in sources if os.path.basename(path) != "gdb_torch.cpp"]


def _dwarf_sources(path: str) -> list[str]:
    with open(path, "rb") as file:
        try:
            units = ELFFile(file).get_dwarf_info(relocate_dwarf_sections=False).iter_CUs()
            return [unit.get_top_DIE().get_full_path() for unit in units]
        except (DWARFError, KeyError) as error:  # pyelftools raises KeyError for an unknown form.
            log.logger.debug("cannot read the sources of %s: %r", path, error)
            return []


def check_architectures(report: Report, name: str, library: Binary, gpus: list[str]) -> None:
    code = library.device_code()
    built = report.facts[f"{name} architectures"] = " ".join(sorted({str(c) for c in code}))
    if not gpus:
        report.add("architectures", "note", f"{built}; there is no GPU to compare with")
    for gpu in gpus:
        fix = f"rebuild it with TORCH_CUDA_ARCH_LIST={gpu[:-1]}.{gpu[-1]}, or {REBUILD}"
        usable = [entry for entry in code if entry.runs_on(int(gpu))]
        if not usable:
            message = (
                f"{name} has {built}, and none runs on this sm_{gpu}. Its kernels do not launch, "
                "which often shows as an absurdly large allocation"
            )
            report.add("architectures", "error", message, fix)
        elif not any(entry.native for entry in usable):
            message = f"{name} has {built}: on this sm_{gpu} the driver must compile its PTX"
            report.add("architectures", "warning", message, fix)
        else:
            report.add("architectures", "ok", f"{built} runs on this sm_{gpu}")


def check_cub(report: Report, name: str, library: Binary, others: list[str]) -> None:
    """A unique symbol has one copy in the process, even between libraries loaded privately."""
    with open(library.path, "rb") as file:
        table = ELFFile(file).get_section_by_name(".dynsym")
        symbols = table.iter_symbols() if isinstance(table, SymbolTableSection) else ()
        unique = [
            s.name for s in symbols if s["st_info"]["bind"] == _GNU_UNIQUE and "3cub" in s.name
        ]
    report.facts[f"{name} unique CUB symbols"] = len(unique)
    fix = "add -Xcompiler -fno-gnu-unique to its nvcc flags, and rebuild it"
    for path in others:
        if _has_any_symbol(path, unique[:20]):
            message = f"{name} shares CUB's state with {path}, so its scan or sort can go wrong"
            report.add("CUB", "error", message, fix)
            return
    if unique:
        message = (
            f"{name} would share {len(unique)} CUB variables with another library that has them"
        )
        report.add("CUB", "warning", message, fix)
    else:
        report.add("CUB", "ok", "it shares no CUB state with other libraries")


def _has_any_symbol(path: str, symbols: list[str]) -> bool:
    """A library that cannot be read counts as having none."""
    if not symbols:
        return False
    with log.expected(Unavailable):
        library = Binary(path)
        return any(library.mentions(f"{symbol}\0".encode(), ".dynstr") for symbol in symbols)
    return False
