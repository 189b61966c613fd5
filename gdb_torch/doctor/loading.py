"""Whether a module or a library loads and, if it does not, why."""

from __future__ import annotations

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import Error, Unavailable
from ..failures.findings import Finding
from ..linking import causes, dependencies
from ..linking import pythons as python_causes
from ..linking.attempts import Attempt
from ..linking.libraries import Library
from ..linking.loader import Loader
from ..system import elf, log, pythons
from .report import Report

REBUILD = 'run "gdb-torch build" on its source folder'
_LIBRARY_NAME = re.compile(r"\.so(\.\d+)*$")
_SHARED_OBJECT = 3  # This is the ELF type of a library.
_MOST_PREDICTED = 20


def find(python: str, subject: str) -> dict[str, Any]:
    """Load a module or a file in that Python, and return what probes/modules.py says about it."""
    if _LIBRARY_NAME.search(subject) or ("/" in subject and os.path.isfile(subject)):
        path = _library_path(subject)
        return _probe(python, "inspect_file", path)
    if not all(part.isidentifier() for part in subject.split(".")):
        raise Error(
            f"{subject} is not a module's name; give it as it is imported, or a .so file's path"
        )
    found = _probe(python, "inspect", subject)
    if "libraries" not in found and not _causes(found):
        raise Error(f"{python} has no module {subject}")
    return found


def _probe(python: str, function: str, subject: str) -> dict[str, Any]:
    answer: dict[str, Any] = json.loads(pythons.run(python, "modules", function, subject))
    return answer


def _library_path(subject: str) -> str:
    """The absolute path. Raises Error unless it is that of a shared library."""
    if not os.path.isfile(subject):
        problem = "it is not a file" if os.path.exists(subject) else "there is no such file"
        raise Error(f"cannot read {subject}: {problem}")
    try:
        library = Library(subject)
        file_type, _ = elf.type_and_machine(elf.file_reader(subject))
    except Unavailable as error:
        raise Error(f"{subject} is not a shared library that can be read: {error}") from None
    is_program = ".interp" in library.sections and not _LIBRARY_NAME.search(subject)
    if is_program or file_type != _SHARED_OBJECT or ".dynsym" not in library.sections:
        raise Error(f"{subject} is not a shared library")
    return os.path.abspath(subject)


def _causes(outcome: dict[str, Any]) -> list[Finding]:
    with log.expected(Unavailable):  # A damaged library has its own check.
        return causes.explain(Attempt.from_json(outcome["attempt"]))
    return []


def check(report: Report, python: str, subject: str, found: dict[str, Any]) -> None:
    """Add one check named "import", or one for each cause of a failure."""
    where = found["file"] or found["package"]
    is_file = where == os.path.abspath(subject) and not found["copies"]
    loader = Loader(Attempt.from_json(found["attempt"]))
    findings = _causes(found)
    is_explained = any(finding.severity == "error" for finding in findings)
    if is_file:
        findings = _of_file(Library(where), findings, loader)
    if "import_error" in found and not is_explained:
        report.add("import", "error", f"{where}: {found['import_error']}", REBUILD)
    elif "import_error" not in found and found.get("libraries"):
        findings += _hidden_failures(found["libraries"], loader)
        findings += _order_of_imports(python, where if is_file else subject)
    for finding in findings:
        message = f"{finding.rule.replace('-', ' ')}\n{finding.message}"
        report.add("import", finding.severity, message, finding.fix, finding.rule)
    if findings or "import_error" in found:
        return
    if found["libraries"]:
        report.add("import", "ok", f"{where} loads" if is_file else f"{subject} is {where}")
    else:
        message = f"{where} has no compiled extension; it may compile one when it is first used"
        report.add("import", "warning", message, REBUILD)


def _of_file(library: Library, findings: list[Finding], loader: Loader) -> list[Finding]:
    """A file is loaded alone, and not as a module. This allows for what an import does besides."""
    if any((folder / "__init__.py").exists() for folder in list(Path(library.path).parents)[:2]):
        findings = [_unless_package_helps(finding) for finding in findings]
    if not library.init_functions:  # It is for torch.ops.load_library, which takes any name.
        return findings
    release = python_causes.release_in_name(library.name)
    if release and release != loader.attempt.python:
        first = python_causes.other_python(library.name, release, loader)
        return [first, *(finding for finding in findings if finding.rule != first.rule)]
    misnamed = python_causes.missing_init_function(library.name.partition(".")[0], library)
    if misnamed and not release:  # Its name does not say that it is meant to be imported.
        misnamed = replace(misnamed, severity="warning")
    return [*findings, misnamed] if misnamed else findings


def _unless_package_helps(finding: Finding) -> Finding:
    if finding.rule != dependencies.NOT_ON_PATH:
        return finding
    doubt = "its package may load that library first; give the module's name to find out"
    return replace(finding, severity="warning", message=f"{finding.message}\n{doubt}")


def _hidden_failures(paths: list[str], loader: Loader) -> list[Finding]:
    """A package that imports with none of its libraries may have caught an error from them.

    One library that could be loaded clears it, since some packages have a spare for each CUDA.
    """
    if any(os.path.realpath(path) in loader.attempt.loaded for path in paths):
        return []
    with log.expected(Unavailable):
        libraries = list(filter(None, map(loader.open, paths[:_MOST_PREDICTED])))
        if findings := causes.obstacles(libraries, loader):
            fact = "the package imports, but without any of its compiled libraries"
            message = f"{findings[0].message}\n{fact}"
            return [replace(findings[0], severity="warning", message=message)]
    return []


def _order_of_imports(python: str, subject: str) -> list[Finding]:
    """It loads after torch. Many modules count on that, so failing without it is only a warning."""
    with log.expected(pythons.ProbeFailed):
        alone = _probe(python, "without_torch", subject)
        if "import_error" in alone:
            first = "it loads after torch, but a program that loads it before torch fails"
            for finding in _causes(alone):
                if finding.severity == "error":
                    message = f"{finding.message}\n{first}"
                    fix = dependencies.IMPORT_TORCH
                    return [replace(finding, severity="warning", message=message, fix=fix)]
    return []
