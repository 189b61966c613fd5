"""A profile is a JSON file that describes one rasterizer. Standard library only."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field, fields
from functools import lru_cache
from pathlib import Path
from typing import Any, Callable

from ...errors import Error, escape_controls
from ..roles import BYTE_BUFFERS, PER_GAUSSIAN, STAGES
from .checking import BadKey, check_form, check_meaning

UNKNOWN = "unknown"
# What tells one rasterizer from another, and so does not pass to a profile of another name.
_NOT_INHERITED: dict[str, Any] = {"signature": [], "marks": [], "calls": [], "identity": {}}
# What a profile that extends no other may leave out of its objects.
_LEAST: dict[str, dict[str, Any]] = {
    "conventions": dict.fromkeys(("transposed_matrices", "normalises_quaternions", "max_alpha")),
    "defaults": {"tile_size": 16, "scale_modifier": 1.0},
    "names": {role: [] for role in ("count", "view", *PER_GAUSSIAN)},
    "buffers": {buffer: [] for buffer in BYTE_BUFFERS},
    "stages": {stage: {"function": "$"} for stage in STAGES},
}


@dataclass(frozen=True)
class Profile:
    name: str
    signature: list[list[str]]  # It is this rasterizer if one frame has all names of one list.
    marks: list[str]  # Text that its compiled library contains, even when stripped.
    model: str | None  # Whose projection it follows.
    conventions: dict[str, Any]
    defaults: dict[str, float]
    names: dict[str, list[str]]  # For each role, the variables that may play it, best first.
    shapes: dict[str, list[int | str]]  # A word stands for a number of the call.
    buffers: dict[str, list[str]]  # Each byte buffer's fields, in memory order.
    stages: dict[str, dict[str, str]]
    calls: list[str]  # The entry points' arguments, for builds without debug info.
    modules: list[str]  # The Python packages that have it, for a replay.
    results: list[str]  # What its backward pass returns, in order.
    identity: dict[str, Any] = field(default_factory=dict)  # What its lookalikes do not share.


def user_folder() -> Path:
    return Path(
        os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "gdb-torch/profiles"
    )


def load(chosen: str = "") -> dict[str, Profile]:
    """The shipped profiles and the user's or, given a name or a file, just that one."""
    by_name = _files()
    if not chosen:
        return {name: _read(file, by_name) for name, file in by_name.items()}
    file = by_name.get(chosen, Path(os.path.expanduser(chosen)))
    if not os.path.isfile(file):
        raise Error(f"{chosen} is neither a file nor one of the profiles: {', '.join(by_name)}")
    return {file.stem: _read(file, by_name)}


def load_usable() -> tuple[dict[str, Profile], list[str]]:
    """All the profiles that load, and one line about each that does not."""
    by_name, shipped = _files(), _shipped()
    usable, problems = {}, []
    for name, file in by_name.items():
        try:
            usable[name] = _read(file, by_name)
        except Error as error:
            problems.append(str(error))
            if name in shipped:
                usable[name] = _read(shipped[name], shipped)
    return usable, problems


def _in_folder(folder: Path) -> dict[str, Path]:
    """Hidden files, such as macOS's ._NAME.json and an editor's locks, are not profiles."""
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return {}
    files = (folder / name for name in names if name.endswith(".json") and name[0] != ".")
    return {file.stem: file for file in files if not os.path.isdir(file)}


def _shipped() -> dict[str, Path]:
    return _in_folder(Path(__file__).parent)


def _files() -> dict[str, Path]:
    return {**_shipped(), **_in_folder(user_folder())}


def _read(file: Path, by_name: dict[str, Path]) -> Profile:
    if file.parent == Path(__file__).parent:
        return _read_shipped(file)
    return Profile(file.stem, **_record(file, by_name, ()))


@lru_cache(maxsize=None)
def _read_shipped(file: Path) -> Profile:
    """Unlike the user's profiles, these do not change while gdb-torch runs."""
    return Profile(file.stem, **_record(file, _shipped(), ()))


def _record(file: Path, by_name: dict[str, Path], children: tuple[Path, ...]) -> dict[str, Any]:
    """The file's keys with those that it inherits. An error names the file that is at fault."""
    try:
        own = json.loads(file.read_bytes())
    except OSError as error:
        raise _unusable(file, error.strerror or str(error)) from None
    except (ValueError, RecursionError) as error:
        raise _unusable(file, f"it is not JSON: {error}") from None
    try:
        check_form(own)
        if "extends" in own:
            parent = _parent(file, own.pop("extends"), by_name, children)
            base = _record(parent, by_name, (file, *children))
            if parent.stem != file.stem:
                base = {**base, **_NOT_INHERITED}
            elif own.keys() & {"buffers", "calls"}:
                base = {**base, "identity": {}}
        else:
            base = {**_LEAST, "identity": {}}
            for key in (each.name for each in fields(Profile)):
                if key not in own and key not in ("name", "identity"):
                    raise BadKey(key, 'is missing; give it, or "extends"')
        record = {**base, **own}
        for key, value in own.items():
            if isinstance(value, dict):
                record[key] = {**base.get(key, {}), **value}
        record["stages"] = {
            stage: {"function": "$", **patterns} for stage, patterns in record["stages"].items()
        }
        check_meaning(record)
    except BadKey as error:
        raise _unusable(file, str(error)) from None
    except (ValueError, RecursionError) as error:  # A number or a pattern may be too large.
        raise _unusable(file, f"it is not JSON: {error}") from None
    return record


def _unusable(file: Path, problem: str) -> Error:
    return Error(escape_controls(f"the profile {file} is unusable: {problem}", keep=""))


def _parent(file: Path, name: str, by_name: dict[str, Path], children: tuple[Path, ...]) -> Path:
    """A shipped profile, and one that names itself, extend the shipped one of that name."""
    shipped = _shipped()
    is_shipped = file in shipped.values()
    parent = (shipped if is_shipped or name == file.stem else by_name).get(name)
    if parent is None and name == file.stem:
        parent = by_name.get(name)
    if parent is None:
        raise BadKey("extends", f"names {name}, which is none of: {', '.join(by_name)}")
    if parent in (file, *children):
        raise BadKey("extends", f"names {name}, which leads back to this profile")
    return parent


def parameters(call: str) -> dict[str, str]:
    """One of a profile's `calls`: each name with its kind, which is empty for any tensor."""
    return dict(word.partition(":")[::2] for word in call.split())


def variable_names(profiles: dict[str, Profile]) -> set[str]:
    """Every name that one of these profiles has a use for."""
    return {
        name
        for profile in profiles.values()
        for names in (
            *profile.names.values(),
            *profile.signature,
            *map(parameters, profile.calls),
            profile.identity.get("foreign_names", []),
            profile.conventions.get("keywords", []),
        )
        for name in names
    }


def for_library(contains: Callable[[str], bool]) -> str | None:
    """The profile with the most marks, among those whose marks a library has."""
    fitting = [p for p in load_usable()[0].values() if p.marks and all(map(contains, p.marks))]
    return max(fitting, key=lambda profile: len(profile.marks)).name if fitting else None
