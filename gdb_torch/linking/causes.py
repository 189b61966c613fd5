"""From the error of a failed load to its causes."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import Iterator

from ..failures.findings import Finding
from ..system.wording import counted
from . import dependencies, messages, pythons, symbols
from .attempts import Attempt
from .libraries import Library
from .loader import Loader
from .names import Name

_MOST_EXAMINED = 12  # So many of a library's missing symbols are each traced to a cause.
_CURED_BY_LOADING_ANOTHER = (
    dependencies.TORCH_NOT_IMPORTED,
    dependencies.NOT_ON_PATH,
    symbols.NOT_LINKED,
)


def explain(attempt: Attempt) -> list[Finding]:
    """The cause of the first error that has one, and then what else would stop that library.

    Raises Unavailable if a file that it has to read is damaged.
    """
    for error in attempt.errors:
        match = messages.recognise(error.message)
        if match:
            loader = Loader(attempt)
            findings = list(_explain(match, loader.open(error.file), loader))
            if findings:
                return _one_for_each_rule(findings)
    return []


def _one_for_each_rule(findings: list[Finding]) -> list[Finding]:
    first: dict[str, Finding] = {}
    for finding in findings:
        first.setdefault(finding.rule, finding)
    return list(first.values())


def _explain(match: re.Match[str], root: Library | None, loader: Loader) -> Iterator[Finding]:
    if match.re is messages.UNDEFINED_SYMBOL:
        yield from _undefined_symbol(match["symbol"], _named(match["file"], loader), loader)
    elif match.re is messages.NO_LIBRARY:
        yield from _missing_library(match["name"], root, loader)
    elif match.re in (messages.NO_OPERATOR, messages.NO_ATTRIBUTE):
        yield from _hidden_failure(match["package"], match["name"], loader)
    elif finding := _single_cause(match, root, loader):
        yield finding


def _single_cause(match: re.Match[str], root: Library | None, loader: Loader) -> Finding | None:
    if match.re is messages.NO_VERSION:
        provider, user = _named(match["file"], loader), _named(match["user"], loader)
        if provider and user:
            return dependencies.too_old(match["version"], provider, user, loader)
    elif match.re is messages.NO_INIT_FUNCTION and root:
        return pythons.missing_init_function(match["name"], root)
    elif match.re is messages.OTHER_PYTHON and match["release"] != loader.attempt.python:
        return pythons.other_python(root.name if root else "the module", match["release"], loader)
    elif match.re is messages.NO_MODULE:
        return pythons.overlooked_module(match["name"], loader)
    elif match.re is messages.NO_SUBMODULE:
        name = f"{match['package']}.{match['name']}"
        return pythons.overlooked_module(name, loader, match["folder"])
    return None


def _named(text: str, loader: Loader) -> Library | None:
    """The library whose path ends the text."""
    for start in re.finditer(r"^|(?<=[ '\"(])", text):
        if library := loader.open(text[start.end() :]):
            return library
    return None


def _undefined_symbol(symbol: str, user: Library | None, loader: Loader) -> Iterator[Finding]:
    finding = symbols.explain(symbol, user, loader) if user and symbol in user.undefined else None
    if user is None or finding is None:
        if symbol.startswith("_Z"):
            message = f"the missing symbol is {Name(symbol)}; the files on disk do not show why"
            yield Finding("undefined-symbol", "note", symbol, message)
        return
    others = [each for each in loader.unresolved(user) if each != symbol]
    if others:
        finding.message += f"\n{user.name} lacks {counted(len(others), 'other symbol')} too"
    yield finding
    for other in others[:_MOST_EXAMINED]:
        further = symbols.explain(other, user, loader)
        if further and further.severity == "error":
            yield further


def _missing_library(name: str, root: Library | None, loader: Loader) -> Iterator[Finding]:
    if "/" in name:
        return  # The program gave a wrong path, and the error says so plainly.
    finding = dependencies.missing(name, root, loader)
    if finding is None:
        return
    yield finding
    if root and finding.rule == dependencies.TORCH_NOT_IMPORTED:
        brought = [library.path for library in loader.brought_by_torch.values()]
        with_torch = replace(loader.attempt, loaded=[*loader.attempt.loaded, *brought])
        yield from _predict(root, Loader(with_torch))


def _predict(library: Library, loader: Loader) -> Iterator[Finding]:
    """What would stop the library from loading, going by the files alone."""
    needs = loader.dependencies(library)
    if needs.missing:
        finding = dependencies.missing(next(iter(needs.missing)), library, loader)
        if finding:
            yield finding
        return
    for version in library.needed_versions.values():
        provider = needs.found.get(version.library)
        if not (provider and provider.offered_versions):
            continue
        if finding := dependencies.too_old(version.name, provider, library, loader):
            yield finding
            return
    if unresolved := loader.unresolved(library):
        yield from _undefined_symbol(unresolved[0], library, loader)


def _hidden_failure(package: str, operator: str, loader: Loader) -> Iterator[Finding]:
    """An operator is missing. Its package may have a library for it that could not be loaded."""
    folders = (folder / package for folder in loader.module_folders)
    folder = next(filter(os.path.isdir, folders), None)
    files = filter(None, map(loader.open, sorted(folder.rglob("*.so")) if folder else []))
    having = [each for each in files if each.mentions(f"{operator}(".encode(), ".rodata")]
    if any(os.path.realpath(each.path) in loader.attempt.loaded for each in having):
        return
    if findings := obstacles(having, loader):
        link = f"{package}::{operator} is missing because {having[0].path} cannot be loaded"
        yield replace(findings[0], message=f"{findings[0].message}\n{link}")
        yield from findings[1:]


def obstacles(libraries: list[Library], loader: Loader) -> list[Finding]:
    """Why the first of these libraries cannot be loaded, provided that none of them can.

    Nobody has seen them fail, so a cause that their package could remove does not count.
    """
    predictions = []
    for library in libraries:
        findings = [each for each in _predict(library, loader) if each.severity == "error"]
        if not findings or findings[0].rule in _CURED_BY_LOADING_ANOTHER:
            return []
        predictions.append(findings)
    return predictions[0] if predictions else []
