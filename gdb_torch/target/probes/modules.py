"""Prints facts about this interpreter's modules as JSON: `modules FUNCTION ARGUMENT...`."""

from __future__ import annotations

import ctypes
import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import json
import os
import sys
import traceback
from pathlib import Path
from types import FrameType
from typing import Any
from urllib.parse import unquote, urlparse

from ...linking.attempts import Attempt, LoadError, stands_for_context
from ...system import log

_MOST_CHAINED = 8
# The loader has read this when the process started, so a module's change to it has no effect.
_LIBRARY_PATH = os.environ.get("LD_LIBRARY_PATH", "")


def _spec(module: str) -> tuple[Any, Any]:
    """The specs of a module's top package and of the module itself. No code of theirs runs."""
    top, *rest = module.split(".")
    package = spec = importlib.util.find_spec(top)
    for name in rest:
        places = list(spec.submodule_search_locations or ()) if spec else []
        spec = importlib.machinery.PathFinder.find_spec(name, places) if places else None
    return package, spec


def find(module: str, script_folder: str) -> dict[str, Any]:
    """What a script in that folder would import."""
    if script_folder:
        sys.path.insert(0, script_folder)
    package, spec = _spec(module)
    folders = list(package.submodule_search_locations or ()) if package else []
    return {"file": spec and spec.origin, "package": folders[0] if folders else None}


def load(*libraries: str) -> None:
    """Raises OSError if a library has a symbol that nothing defines."""
    import torch  # noqa: F401

    for library in libraries:
        try:
            ctypes.CDLL(library, os.RTLD_NOW)
        except OSError as error:
            if "undefined symbol" in str(error):  # A missing library may be one beside its home.
                raise


def origin(distribution: str) -> dict[str, Any]:
    """How a distribution was installed: from an index (`requirement`), or from a folder."""
    try:
        found = importlib.metadata.distribution(distribution)
    except importlib.metadata.PackageNotFoundError:
        return {"requirement": None, "editable": False}
    direct = json.loads(found.read_text("direct_url.json") or "{}")
    from_index = not direct and found.read_text("INSTALLER") is not None
    return {
        "requirement": f"{distribution}=={found.version}" if from_index else None,
        "editable": bool(direct.get("dir_info", {}).get("editable")),
    }


def inspect(module: str) -> dict[str, Any]:
    """Import a module as a script in the current folder would, and list what that loaded."""
    facts = find(module, os.getcwd())
    top = module.partition(".")[0]
    copies = (importlib.machinery.PathFinder.find_spec(top, [entry]) for entry in sys.path)
    places = (spec.origin for spec in copies if spec and spec.origin)
    facts["copies"] = list(dict.fromkeys(map(os.path.realpath, places)))
    if not (facts["file"] or facts["package"]):
        missing = ModuleNotFoundError(f"No module named '{top}'")
        return {**facts, "attempt": _attempt(missing).to_json()}
    _import_torch()
    facts.update(_try_to_load(module))
    own = facts["package"] or facts["file"]
    on_disk = []
    if os.path.isdir(own):
        on_disk = [str(path) for path in Path(own).rglob("*.so")]
    elif own.endswith(".so"):
        on_disk = [own]
    libraries = [path for path in _mapped() if path.startswith(os.path.realpath(own))]
    facts["libraries"] = libraries or sorted(on_disk)
    facts["others"] = [path for path in _mapped() if path not in libraries]
    is_installed = "-packages" in own
    facts["source_folder"] = _installed_from(top) if is_installed else os.path.dirname(own)
    return facts


def inspect_file(path: str) -> dict[str, Any]:
    """As `inspect`, for the absolute path of a library. It is loaded, but not imported."""
    sys.path.insert(0, os.getcwd())
    _import_torch()
    outcome = _try_to_load(path)
    others = [each for each in _mapped() if each != os.path.realpath(path)]
    facts: dict[str, Any] = {"file": path, "package": None, "copies": [], "source_folder": None}
    return {**facts, **outcome, "libraries": [path], "others": others}


class _TorchImported(BaseException):
    """No ordinary handler catches this."""


class _StopAtTorch:
    """A finder that ends the import at hand as soon as that asks for torch."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "torch":
            raise _TorchImported


def without_torch(subject: str) -> dict[str, Any]:
    """Whether a module, or a library's path, fails to load before anything has imported torch."""
    sys.path.insert(0, os.getcwd())
    sys.meta_path.insert(0, _StopAtTorch())
    try:
        return _try_to_load(subject)
    except _TorchImported:
        return {}


def _import_torch() -> None:
    with log.expected(Exception):  # A broken torch can raise anything, and has its own check.
        import torch  # noqa: F401


def _try_to_load(subject: str) -> dict[str, Any]:
    """The state of the process afterwards and, if it failed, the first line of the error."""
    try:
        if os.path.isabs(subject):
            ctypes.CDLL(subject, os.RTLD_NOW)
        else:
            importlib.import_module(subject)
    except Exception as error:  # Whatever the user's module raises is the answer.
        first_line = f"{type(error).__name__}: {error}".splitlines()[0]
        return {"import_error": first_line, "attempt": _attempt(error).to_json()}
    return {"attempt": _attempt(None).to_json()}


def _attempt(error: BaseException | None) -> Attempt:
    errors: list[LoadError] = []
    while error and len(errors) < _MOST_CHAINED:
        errors.append(LoadError(str(error), _file_being_loaded(error)))
        error = error.__cause__ or _replaced_by(error)
    return Attempt(
        errors,
        python="{}.{}".format(*sys.version_info),
        program=os.path.realpath(sys.executable),
        folder=os.getcwd(),
        module_path=[str(entry) for entry in sys.path],
        library_path=_LIBRARY_PATH,
        loaded=_mapped(),
    )


def _frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def _replaced_by(error: BaseException) -> BaseException | None:
    """The exception whose handler raised this one in its place."""
    context = error.__context__
    if context is None:
        return None
    is_from_handler = _frames(error)[-1:] == _frames(context)[:1]
    return context if stands_for_context(type(error).__name__, is_from_handler) else None


def _file_being_loaded(error: BaseException) -> str:
    if isinstance(error, ImportError):
        return error.path or ""
    for frame in _frames(error)[-1:]:
        if frame.f_globals.get("__name__") == "ctypes":
            return str(frame.f_locals.get("name", ""))
    return ""


def _installed_from(package: str) -> str | None:
    for distribution in importlib.metadata.distributions():
        direct = json.loads(distribution.read_text("direct_url.json") or "{}")
        if (
            "dir_info" in direct
            and package in (distribution.read_text("top_level.txt") or "").split()
        ):
            return unquote(urlparse(direct["url"]).path)
    return None


def _mapped() -> list[str]:
    with open("/proc/self/maps") as maps:
        paths = {line.rstrip("\n").split(maxsplit=5)[-1] for line in maps}
    return sorted(path for path in paths if ".so" in path and os.path.isfile(path))


def main() -> None:
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What an imported module prints must not mix with the answer.
    functions: list[Any] = [find, load, origin, inspect, inspect_file, without_torch]
    actions = {function.__name__: function for function in functions}
    with answer:
        json.dump(actions[sys.argv[1]](*sys.argv[2:]), answer)
