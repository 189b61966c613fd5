"""Whose symbol is missing, and so which of the causes applies."""

from __future__ import annotations

import re
from pathlib import Path

from ..failures.findings import Finding
from ..system import libraries
from . import own_symbols, pythons, torch_symbols
from .libraries import Library, namesakes
from .loader import Loader
from .names import Name
from .wording import cause, comparison, guess

NOT_LINKED = "library-not-linked"

# How the names of some well-known libraries begin.
_PREFIXES = {
    "libstdc++": r"(std|__gnu_cxx|__cxxabiv1)::|__cxa_|__gxx_|operator (new|delete)",
    "libgomp": r"(GOMP|omp)_\w+$",
    "libcudart": r"(cuda[A-Z]|__cuda(?!RegisterLinkedBinary))\w+$",
    "libcuda": r"cu[A-Z]\w+$",
    "libcublasLt": r"cublasLt\w+$",
    **{
        f"lib{stem}": rf"{stem}[A-Z]\w+$"
        for stem in ("cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse", "nccl", "nvrtc")
    },
}
_PYTHONS = re.compile(r"_?Py[A-Z_]\w*$")
_MOST_NEIGHBOURS = 100


def explain(symbol: str, user: Library, loader: Loader) -> Finding | None:
    """Why `user` does not get the symbol, or None if by the files it should."""
    wanted, torch = Name(symbol), loader.torch
    linked = list(loader.dependencies(user).found.values())
    if version := user.version_of(symbol):
        provider = loader.find(version.library, user)
        if provider and not provider.exports(symbol):
            return _lacking(wanted, user, provider)
    if any(each.exports(symbol) for each in linked):
        return None
    if _PYTHONS.match(symbol):
        return pythons.missing_symbol(symbol, user, loader)
    for library in torch.libraries if torch else []:
        if library.exports(symbol):
            return _not_linked(wanted, user, library, linked)
    if stem := _well_known_library(wanted):
        return _of_well_known_library(wanted, stem, user, linked, loader)
    is_torchs_own = libraries.comes_with_torch(user.path)
    own = [] if is_torchs_own else [*filter(_is_users, linked), user]
    if torch_symbols.is_torchs(wanted):  # Torch's headers put overloads into every extension.
        own = [library for library in own if namesakes(wanted, library.strong)]
    for provider in own:
        if finding := own_symbols.near_miss(wanted, user, provider):
            return finding
    for library in _within_reach(user, loader):
        if library.exports(symbol) and not library.init_functions:
            return _not_linked(wanted, user, library, linked)
    if not wanted.is_understood:
        lines = [f"nothing that {user.name} links to defines {symbol}, which cannot be demangled"]
        fix = "rebuild it with the compiler and the torch of this system"
        return guess("undefined-symbol", symbol, lines, fix)
    if is_torchs_own:
        return _of_installation(wanted, user, linked)
    if torch_symbols.is_torchs(wanted):
        return torch_symbols.explain(wanted, user, torch) if torch else None
    if wanted.namespace and not user.has_code_in(wanted.namespace):
        for library in filter(_is_users, linked):
            if library.has_code_in(wanted.namespace):
                return _lacking(wanted, user, library, is_certain=False)
    return own_symbols.left_out(wanted, user)


def _is_users(library: Library) -> bool:
    return not (libraries.comes_with_torch(library.path) or libraries.is_system(library.path))


def _within_reach(user: Library, loader: Loader) -> list[Library]:
    """The libraries that are loaded, and those in the same folder as `user`."""
    paths = sorted(Path(user.path).parent.glob("*.so*"))[:_MOST_NEIGHBOURS]
    return [*loader.loaded.values(), *filter(None, map(loader.open, paths))]


def _well_known_library(wanted: Name) -> str | None:
    for stem, prefix in _PREFIXES.items():
        if re.match(prefix, wanted.qualified + wanted.parameters):
            return stem
    return None


def _stem(library: Library) -> str:
    """Its name without the version, and without the hash that a wheel may add."""
    return re.sub(r"(-[\da-f]{8})?\.so.*", "", library.soname)


def _of_well_known_library(
    wanted: Name, stem: str, user: Library, linked: list[Library], loader: Loader
) -> Finding:
    for library in linked:
        if _stem(library) == stem:
            return _lacking(wanted, user, library, is_certain=stem == "libstdc++")
    installed = [path for path in loader.system_libraries if f"/{stem}.so" in path]
    for library in (*loader.loaded.values(), *filter(None, map(loader.open, installed))):
        if library.exports(wanted.symbol):
            return _not_linked(wanted, user, library, linked)
    lines = [
        f"{user.name} uses {wanted}, which by its name is from {stem}, and is not linked to it"
    ]
    return guess(NOT_LINKED, wanted.symbol, lines, f"link it with -l{stem[3:]}")


def _lacking(wanted: Name, user: Library, provider: Library, is_certain: bool = True) -> Finding:
    """The library that should have the symbol is there, and does not have it."""
    lines = [
        f"{user.name} was built for another release of {provider.soname}: {provider.path} lacks "
        "this symbol",
        *comparison(wanted),
    ]
    fix = (
        f"see that the {provider.soname} which it was built for is found first (LD_LIBRARY_PATH "
        "may hide it), or rebuild it against this one"
    )
    make = cause if is_certain else guess
    return make("wrong-library-version", wanted.symbol, lines, fix)


def _not_linked(wanted: Name, user: Library, provider: Library, linked: list[Library]) -> Finding:
    for other in linked:
        if other.soname == provider.soname:
            lines = [f"{user.name} gets {other.path}, which hides {provider.path}"]
            lines += [*comparison(wanted), "only the hidden one has it"]
            fix = "take the first one's folder out of LD_LIBRARY_PATH, or out of the rpath"
            return cause("wrong-library-version", wanted.symbol, lines, fix)
    lines = [
        f"{user.name} is not linked to {provider.name}, which has the symbol that it needs",
        *comparison(wanted),
        f"it is in {provider.path}",
    ]
    stem = _stem(provider)
    option = f"-l{stem[3:]}" if stem.startswith("lib") else provider.name
    return cause(NOT_LINKED, wanted.symbol, lines, f"link it with {option}, after its objects")


def _of_installation(wanted: Name, user: Library, linked: list[Library]) -> Finding:
    """It is one of torch's own libraries that does not load, so nobody here built it wrongly."""
    lines = [
        f"{user.path} comes with torch, and one of its dependencies may be of another release",
        *comparison(wanted),
        f"none of the {len(linked)} libraries that it links to has that",
    ]
    fix = "unset LD_LIBRARY_PATH, or reinstall torch and its dependencies in a clean environment"
    return guess("wrong-library-version", wanted.symbol, lines, fix)
