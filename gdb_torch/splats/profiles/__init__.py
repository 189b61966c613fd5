"""A profile is a JSON file that says what one rasterizer calls things. Standard library only."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path


@dataclass(frozen=True)
class Profile:
    name: str
    signature: list[list[str]]  # It is this rasterizer if one frame has all names of one list.
    names: dict[str, list[str]]  # For each role, the variables that may play it, best first.


@lru_cache(maxsize=None)
def load() -> dict[str, Profile]:
    files = sorted(Path(__file__).parent.glob("*.json"))
    return {file.stem: Profile(file.stem, **json.loads(file.read_bytes())) for file in files}


def variable_names() -> set[str]:
    """Every name that some profile has a use for."""
    return {
        name
        for profile in load().values()
        for names in (*profile.names.values(), *profile.signature)
        for name in names
    }
