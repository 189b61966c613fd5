"""Prints facts about this interpreter's modules as JSON: `modules find|load|origin|inspect ...`."""

from __future__ import annotations

import ctypes
import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import json
import os
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from ...system import log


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
        return facts
    with log.expected(Exception):  # A broken torch can raise anything, and has its own check.
        import torch  # noqa: F401
    try:
        importlib.import_module(module)
    except Exception as error:  # Whatever the user's module raises is the answer.
        facts["import_error"] = f"{type(error).__name__}: {error}".splitlines()[0]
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
    actions: dict[str, Any] = {"find": find, "load": load, "origin": origin, "inspect": inspect}
    with answer:
        json.dump(actions[sys.argv[1]](*sys.argv[2:]), answer)
