"""A profile is a JSON file that says what one rasterizer calls things. Standard library only."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Callable


@dataclass(frozen=True)
class Profile:
    name: str
    signature: list[list[str]]  # It is this rasterizer if one frame has all names of one list.
    names: dict[str, list[str]]  # For each role, the variables that may play it, best first.
    marks: list[str]  # Text that its compiled library contains, even when stripped.
    rows: dict[str, list[int | str]]  # The shape of one Gaussian's row of each input.


@lru_cache(maxsize=None)
def load() -> dict[str, Profile]:
    files = sorted(Path(__file__).parent.glob("*.json"))
    records = {file.stem: json.loads(file.read_bytes()) for file in files}
    return {name: Profile(name, **_completed(record, records)) for name, record in records.items()}


def _completed(record: dict[str, Any], records: dict[str, Any]) -> dict[str, Any]:
    """A profile that `extends` another gives only what differs."""
    if "extends" not in record:
        return record
    base = _completed(records[record["extends"]], records)
    changes = {key: value for key, value in record.items() if key != "extends"}
    merged = {k: {**base[k], **v} for k, v in changes.items() if isinstance(v, dict)}
    return {**base, **changes, **merged}


def variable_names() -> set[str]:
    """Every name that some profile has a use for."""
    return {
        name
        for profile in load().values()
        for names in (*profile.names.values(), *profile.signature)
        for name in names
    }


def of_library(contains: Callable[[str], bool]) -> str | None:
    """The profile with the most marks, among those whose marks a library has."""
    fitting = [p for p in load().values() if p.marks and all(map(contains, p.marks))]
    return max(fitting, key=lambda profile: len(profile.marks)).name if fitting else None
