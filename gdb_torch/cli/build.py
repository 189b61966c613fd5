"""Build and install an extension for debugging, with no edit to its files.

Example: gdb-torch build --only forward.cu submodules/diff-gaussian-rasterization

The build is checked before it is installed, so a failure leaves the previous install working.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from ..build import cmake, flags, toolchain, verify, wheels
from ..errors import Error
from ..system import paths, pythons
from ..system.binaries import Binary

_OLDEST_SETUPTOOLS = [65, 2]  # The first that can be told where to put its objects.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH", help="the folder with setup.py, pyproject.toml or CMakeLists.txt"
    )
    parser.add_argument(
        "--mode",
        choices=[flags.FULL, flags.LINES],
        default=flags.FULL,
        help="full: -g -O0 -G, with every variable (default); lines: optimised, with line info",
    )
    parser.add_argument(
        "--only",
        metavar="FILE",
        action="append",
        default=[],
        help="keep -G to this CUDA file, and give the others line info; may be repeated",
    )
    parser.add_argument(
        "--in-place",
        action="store_true",
        help="install nothing: put the libraries beside the sources, keeping those replaced",
    )
    parser.add_argument("--no-helper", action="store_true", help="do not link in the C++ helper")
    pythons.add_option(parser)


def execute(options: argparse.Namespace) -> int:
    project = Path(options.path).resolve()
    _check_request(project, options)
    python = pythons.choose(options)
    is_package = _is_package(project)
    install = [] if options.in_place or not is_package else wheels.installer(python)
    torch = json.loads(pythons.run(python, "describe", "building"))
    if (project / "setup.py").exists() and torch["setuptools"] < _OLDEST_SETUPTOOLS:
        raise Error(f"this needs setuptools 65.2; run: {python} -m pip install 'setuptools>=65.2'")
    wanted = flags.Options(options.mode, options.only, torch["architectures"])
    variables = toolchain.prepare(wanted, torch, with_helper=not options.no_helper)
    if wanted.architectures:  # The wrapper replaces it, but torch refuses a list it does not know.
        variables["TORCH_CUDA_ARCH_LIST"] = ""

    print(f"==> Building {project} for torch {torch['version']} ({options.mode})", flush=True)
    log = paths.writable_cache("logs") / f"{project.name}.log"
    if not is_package:
        return _describe_products(
            cmake.make(project, python, torch["cmake_prefix"], variables, log), wanted
        )
    with tempfile.TemporaryDirectory(prefix="gdb-torch-build-") as name:
        scratch = Path(name)
        wheel = wheels.make(project, python, variables, scratch, log)
        libraries = _verified_libraries(wheel, scratch / "unpacked", python, wanted)
        if options.in_place:
            return _put_in_place(project, scratch / "unpacked", libraries)
        distribution = wheel.name.partition("-")[0]
        previous = json.loads(pythons.run(python, "modules", "origin", distribution))
        print(f"==> Installing {distribution} with {python}", flush=True)
        wheels.install(wheel, install)
        is_found = [_check_import(python, scratch / "unpacked", library) for library in libraries]
    print('==> Debug it with "gdb-torch run", or with plain gdb after "gdb-torch init"')
    if previous["requirement"]:
        back = [previous["requirement"]]
    elif previous["editable"]:
        back = ["--no-build-isolation", "-e", str(project)]
    else:
        back = ["--no-build-isolation", str(project)]
    print(f"==> To go back to the release build: {shlex.join([*install, *back])}")
    return 0 if all(is_found) else 1


def _is_package(project: Path) -> bool:
    """Beside a CMakeLists.txt, a pyproject.toml may hold nothing but the settings of tools."""
    settings = project / "pyproject.toml"
    if settings.is_file() and (project / "CMakeLists.txt").is_file():
        has_backend = b"[build-system]" in settings.read_bytes()
        return has_backend or (project / "setup.py").is_file()
    return settings.is_file() or (project / "setup.py").is_file()


def _describe_products(products: list[Path], wanted: flags.Options) -> int:
    if not products:
        raise Error("the project built no program and no shared library")
    for product in products:
        print(f"==> {product}: {verify.describe(Binary(product), product.name, wanted)}")
    print('==> Nothing was installed. Debug it with "gdb-torch run"')
    return 0


def _check_request(project: Path, options: argparse.Namespace) -> None:
    if not (_is_package(project) or (project / "CMakeLists.txt").is_file()):
        raise Error(f"{project} has no setup.py or pyproject.toml, and no CMakeLists.txt")
    if options.only and options.mode != flags.FULL:
        raise Error("--only chooses the files for -G, which --mode lines does not use")
    sources = [str(path) for path in project.rglob("*.cu")] if options.only else []
    options.only = [os.path.abspath(n) if os.path.isfile(n) else n for n in options.only]
    for name in options.only:
        if not any(flags.names_file(name, source) for source in sources):
            known = ", ".join(sorted({os.path.basename(source) for source in sources})) or "none"
            raise Error(f"--only {name} names no CUDA file of {project}; they are: {known}")


def _verified_libraries(wheel: Path, folder: Path, python: str, wanted: flags.Options) -> list[str]:
    """Unpack the wheel, and return the paths in it of the extensions, which have passed checks."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
        names = [name for name in archive.namelist() if name.endswith(".so")]
    libraries = [name for name in names if Binary(folder / name).uses_torch] or names
    if not libraries:
        raise Error("the project built no extension, so nothing was installed")
    for name in libraries:
        print(f"==> {name}: {verify.describe(Binary(folder / name), name, wanted)}")
    try:
        pythons.run(python, "modules", "load", *(str(folder / name) for name in libraries))
    except Error as error:
        raise Error(f"the build does not load, so nothing was installed: {error}") from None
    return libraries


def _check_import(python: str, unpacked: Path, library: str) -> bool:
    """Whether `import` finds this build. A copy that wins only in this folder gets a warning."""
    module = library.partition(".")[0].replace("/", ".")
    built = (unpacked / library).read_bytes()

    def found_from(folder: str) -> tuple[bool, str]:
        found: dict[str, Any] = json.loads(pythons.run(python, "modules", "find", module, folder))
        if found["file"]:
            return Path(found["file"]).read_bytes() == built, found["file"]
        return False, f"{found['package'] or 'nothing'}, which has no {module}"

    is_ours, path = found_from("")
    if not is_ours:
        print(f"error: import {module} finds {path}. Remove it, or take it off PYTHONPATH")
        return False
    print(f"==> import {module} finds this build: {path}")
    is_ours, path = found_from(os.getcwd())
    if not is_ours:
        print(
            f"warning: a script in this folder imports {path} instead. "
            "Keep scripts elsewhere, or build with --in-place"
        )
    return True


def _put_in_place(project: Path, unpacked: Path, libraries: list[str]) -> int:
    undo = []
    for library in libraries:
        homes = (root / library for root in (project, project / "src", project / "python"))
        target = next((path for path in homes if path.parent.is_dir()), None)
        if target is None:
            raise Error(f"{project} has no folder for {library}; build without --in-place")
        release = target.with_name(f"{target.name}.release")
        if target.exists() and not release.exists() and not Binary(target).has_helper:
            os.link(target, release)
        paths.write_atomically(target, (unpacked / library).read_bytes(), mode=0o755)
        print(f"==> Wrote {target}")
        if release.exists():
            undo.append(shlex.join(["mv", str(release), str(target)]))
        else:
            undo.append(shlex.join(["rm", str(target)]))
    print(f"==> To go back: {' && '.join(undo)}")
    return 0
