"""Gives roles to the tensors of an unknown rasterizer, by their shapes and parts of their names."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

from ..tensors.array import Array
from .profiles import Profile
from .scope import GRADIENT, UNPLACED, Scope

_HINTS = {"means": "mean|xyz|pos|cent|point", "scales": "scal|size|extent", "colors": "col|rgb"}
_LEAST_TENSORS = 3


def role_of(name: str, row: tuple[int, ...]) -> str | None:
    if row == (3,):  # Three fields have this shape.
        return next((role for role, hint in _HINTS.items() if re.search(hint, name.lower())), None)
    if len(row) == 2 and row[0] in (1, 4, 9, 16) and row[1] == 3:
        return "sh"
    if row in ((), (1,)):  # Any other number for each Gaussian looks the same.
        return "opacities" if re.search("opa|alpha|occ", name.lower()) else None
    return {4: "rotations", 6: "covariances"}.get(row[0]) if len(row) == 1 else None


def _split_harmonics(rows_of: dict[str, tuple[int, ...]]) -> dict[str, str]:
    """The roles of two tensors, if one holds the first SH coefficient and one all the others."""
    first = [name for name, row in rows_of.items() if row == (1, 3)]
    rest = [name for name, row in rows_of.items() if row in ((3, 3), (8, 3), (15, 3), (24, 3))]
    return {first[0]: "dc", rest[0]: "sh"} if first and rest else {}


def extend(profile: Profile, scopes: list[Scope]) -> Profile:
    """The profile with more names, from the first frame whose tensors look like Gaussians."""
    known = {name for names in profile.names.values() for name in names}
    for scope in scopes:
        tensors = {
            name: variable
            for name, variable in scope.variables.items()
            if isinstance(variable, Array) and variable.shape and variable.dtype.kind == "float"
        }
        rows = Counter(tensor.shape[0] for tensor in tensors.values() if tensor.numel)
        count, sharing = rows.most_common(1)[0] if rows else (0, 0)
        if sharing < _LEAST_TENSORS:
            continue
        names = {role: list(known_names) for role, known_names in profile.names.items()}
        rows_of = {
            name: tensor.shape[1:]
            for name, tensor in tensors.items()
            if tensor.shape[0] == count and not GRADIENT.match(name)
        }
        split = _split_harmonics(rows_of)
        for name, row in rows_of.items():
            is_free = name not in known and not name.startswith(UNPLACED)
            if is_free and (role := split.get(name) or role_of(name, row)):
                names[role].append(name)
        if tensors.keys() & names["means"]:
            return replace(profile, names=names)
    return profile
