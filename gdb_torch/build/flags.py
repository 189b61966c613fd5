"""Rewrites a compiler's command line so that debug flags win over the project's own."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field

from ..errors import Error

FULL, LINES = "full", "lines"

_STRIPPING = re.compile(r"-[sS]$|--?strip-(all|debug)$")
_HIDING = re.compile(r"-s$|-g(gdb)?[01]$|-gsplit-dwarf|-gline-tables-only|-flto|-gz")
_OPTIMISING = re.compile(r"-O\w*$|-fomit-frame-pointer|(-Wp,)?-D_FORTIFY_SOURCE")
# Headers that older compilers included along the way, and that many projects therefore omit.
_FORGOTTEN_HEADERS = ["-include", "cstdint", "-include", "cfloat"]
_CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".C", ".cu")

_NVCC_LONG_NAMES = {
    "--generate-code": "-gencode",
    "--gpu-architecture": "-arch",
    "--gpu-code": "-code",
    "--optimize": "-O",
    "--dopt": "-dopt",
    "--compiler-options": "-Xcompiler",
    "--ptxas-options": "-Xptxas",
    "--compiler-bindir": "-ccbin",
    "-Xcicc": "-Xcicc",
}
_NVCC_SWITCHES = ("-G", "--device-debug", "-lineinfo", "--generate-line-info", "-g", "--debug")
# Link-time optimisation. nvcc refuses it beside -G, and beside the -gencode that is added here.
_NVCC_LTO = ("-dlto", "--dlink-time-opt", "-lto", "--lto", "-gen-opt-lto", "--gen-opt-lto")


@dataclass(frozen=True)
class Options:
    mode: str = FULL
    only: list[str] = field(default_factory=list)  # If given, other CUDA files get line info.
    architectures: list[str] = field(default_factory=list)  # Such as "90", or the project's own.

    def is_chosen(self, source: str) -> bool:
        return not self.only or any(names_file(pattern, source) for pattern in self.only)


def names_file(pattern: str, source: str) -> bool:
    """Whether `pattern` is the path `source`, or its last components."""
    return f"/{os.path.abspath(source)}".endswith("/" + os.path.normpath(pattern).lstrip("/"))


def source_of(arguments: list[str]) -> str | None:
    """The file that a command compiles, if it compiles one."""
    if not {"-c", "--compile", "-dc", "--device-c", "-dw", "--device-w"} & {*arguments}:
        return None
    return next((a for a in arguments if a.endswith((".c", *_CXX_SUFFIXES)) and a[0] != "-"), None)


def _forgotten_headers(arguments: list[str]) -> list[str]:
    """The options that include them. They are C++, so a command that compiles C gets none."""
    has_c = any(word.endswith(".c") and word[0] != "-" for word in arguments)
    is_told_c = "-xc" in arguments or ("-x", "c") in zip(arguments, arguments[1:])
    if source_of(arguments) is None or has_c or is_told_c:
        return []
    return _FORGOTTEN_HEADERS


def links_torch(arguments: list[str]) -> bool:
    needs_torch = (re.search(r"(^-l|/lib)(c10|torch\w*)(\.so)?$", word) for word in arguments)
    return "-c" not in arguments and any(needs_torch)


def _without_harmful_flags(arguments: list[str], keep_optimiser: bool) -> list[str]:
    """Drop the flags that strip or hide debug info and, unless it is kept, the optimiser's."""
    kept: list[str] = []
    for word in arguments:
        if word.startswith("-Wl,"):
            word = ",".join(part for part in word.split(",") if not _STRIPPING.match(part))
        if kept[-1:] == ["-Xlinker"]:
            if _STRIPPING.match(word):
                kept.pop()
            else:
                kept.append(word)
            continue
        optimises = _OPTIMISING.match(word) and not keep_optimiser
        if not (word == "-Wl" or _HIDING.match(word) or optimises):
            kept.append(word)
    return kept


def for_host(arguments: list[str], options: Options) -> list[str]:
    """The host compiler's arguments for a debug build."""
    source = source_of(arguments)
    if source is None and "-o" not in arguments:  # A question, such as --version.
        return arguments
    rewritten = [*_without_harmful_flags(arguments, options.mode == LINES), "-g"]
    if options.mode == FULL:
        rewritten.append("-O0")
    return rewritten + _forgotten_headers(arguments)


def _code_for(gpu: str, supported: list[str], suffix: str) -> str:
    """nvcc's option for a GPU. `suffix` is the "a" or "f" that the project gave that number."""
    if gpu in supported or not supported:
        return f"-gencode=arch=compute_{gpu}{suffix},code=sm_{gpu}{suffix}"
    # The first of a generation runs on all the rest of it, and its PTX on any later GPU.
    earlier = [int(each) for each in supported if each.endswith("0") and int(each) < int(gpu)]
    if not earlier:
        raise Error(
            f"this nvcc cannot build for this GPU, sm_{gpu}: it builds for sm_"
            f"{min(supported, key=int)} to sm_{max(supported, key=int)}. Set CUDA_HOME to a "
            "toolkit that can, or hide that GPU with CUDA_VISIBLE_DEVICES"
        )
    base = max(earlier)
    return f"-gencode=arch=compute_{base},code=[sm_{base},compute_{base}]"


def for_nvcc(
    arguments: list[str],
    options: Options,
    real_compilers: dict[str, str],
    supported: list[str] | None = None,
) -> list[str]:
    """nvcc's arguments for a debug build.

    `real_compilers` maps our wrappers to what they wrap: nvcc must drive the real ones.
    `supported` has the architectures that this nvcc builds for, if they are known.
    """
    source = source_of(arguments)
    if source is None and "-o" not in arguments:
        return arguments
    device_debug = options.mode == FULL and options.is_chosen(source or "")
    rewritten = []
    suffixes: dict[str, str] = {}
    words = iter(arguments)
    for word in words:
        name, equals, value = word.partition("=")
        name = _NVCC_LONG_NAMES.get(name, name)
        if name not in _NVCC_LONG_NAMES.values():
            is_level = re.fullmatch(r"-O\d", word) and options.mode == FULL
            if not (is_level or word in _NVCC_SWITCHES or word in _NVCC_LTO):
                rewritten.append(word)
            continue
        value = value if equals else next(words, "")
        if name in ("-gencode", "-arch", "-code"):
            if options.architectures:
                suffixes.update(re.findall(r"_(\d+)([af])\b", value))
                continue
            value = value.replace("lto_", "sm_")
        elif name == "-Xcompiler":
            host_flags = re.split(r"[, ]+", value)
            value = ",".join(_without_harmful_flags(host_flags, options.mode == LINES))
        elif name in ("-Xptxas", "-Xcicc") and device_debug:
            value = re.sub(r"(-O ?|--opt-level[= ])\d,?", "", value).strip(", ")
        elif name == "-ccbin":
            value = real_compilers.get(value, value)
        elif name == "-dopt" or (name == "-O" and options.mode == FULL):
            continue
        if value:
            rewritten += [name, value]
    codes = [
        _code_for(gpu, supported or [], suffixes.get(gpu, "")) for gpu in options.architectures
    ]
    rewritten += [*dict.fromkeys(codes), "-g", "-G" if device_debug else "-lineinfo"]
    if options.mode == FULL:
        rewritten.append("-O0")
    return rewritten + _forgotten_headers(arguments)
