"""A profile is a JSON file that describes one rasterizer. Standard library only."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable

from ...errors import Error

UNKNOWN = "unknown"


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


def user_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "gdb-torch/profiles"


def load(chosen: str = "") -> dict[str, Profile]:
    """The shipped profiles and the user's or, given a name or a file, just that one."""
    files = [*sorted(Path(__file__).parent.glob("*.json")), *sorted(user_folder().glob("*.json"))]
    by_name = {file.stem: file for file in files}
    if not chosen:
        return {name: _read(file, by_name) for name, file in by_name.items()}
    file = by_name.get(chosen, Path(chosen).expanduser())
    if not file.is_file():
        raise Error(f"{chosen} is neither a file nor one of the profiles: {', '.join(by_name)}")
    return {file.stem: _read(file, by_name)}


def _read(file: Path, by_name: dict[str, Path]) -> Profile:
    try:
        profile = Profile(file.stem, **_record(file, by_name, ()))
        lists = (*profile.names.values(), *profile.signature, *profile.buffers.values())
        if not all(isinstance(words, list) and all(map(str.strip, words)) for words in lists):
            raise ValueError("names must be given as lists")
        for stage in profile.stages.values():
            re.compile("|".join(stage.values()))
    except (OSError, ValueError, TypeError, KeyError, AttributeError, re.error) as error:
        raise Error(f"the profile {file} is unusable: {error}") from None
    return profile


def _record(file: Path, by_name: dict[str, Path], children: tuple[Path, ...]) -> dict[str, Any]:
    """A profile that `extends` another gives only what differs."""
    record: dict[str, Any] = json.loads(file.read_bytes())
    if "extends" not in record:
        return record
    parent = by_name.get(name := record.pop("extends"))
    if parent is None or parent in (file, *children):
        raise ValueError(f"it cannot extend {name}")
    base = _record(parent, by_name, (file, *children))
    merged = {k: {**base[k], **v} for k, v in record.items() if isinstance(v, dict)}
    return {**base, "signature": [], "marks": [], "calls": [], **record, **merged}


def parameters(call: str) -> dict[str, str]:
    """One of a profile's `calls`: each name with its kind, which is empty for any tensor."""
    return dict(word.partition(":")[::2] for word in call.split())


def variable_names(profiles: dict[str, Profile]) -> set[str]:
    """Every name that one of these profiles has a use for."""
    return {
        name
        for profile in profiles.values()
        for names in (*profile.names.values(), *profile.signature, *map(parameters, profile.calls))
        for name in names
    }


def of_library(contains: Callable[[str], bool]) -> str | None:
    """The profile with the most marks, among those whose marks a library has."""
    fitting = [p for p in load().values() if p.marks and all(map(contains, p.marks))]
    return max(fitting, key=lambda profile: len(profile.marks)).name if fitting else None
