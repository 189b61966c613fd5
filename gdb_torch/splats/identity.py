"""Tells which rasterizer the frames belong to. A fork is never given its origin's profile."""

from __future__ import annotations

import re
from dataclasses import replace

from ..tensors.array import Array
from .profiles import UNKNOWN, Profile, parameters
from .roles import BYTE_BUFFERS, WRITTEN_BY
from .scope import Scope

# Their invariants depend on no tile size and on no way of culling, so they hold in a fork too.
_SHARED_BUFFERS = ("radii", "tiles_touched", "point_offsets")
_GSPLAT_1_5 = (1, 5)


def choose(scopes: list[Scope], known: dict[str, Profile]) -> tuple[Profile, str]:
    """The profile and, if the frames are those of a fork of a known rasterizer, a note on that.

    Of the profiles whose signature some frame has, the one with the longest is chosen, because a
    fork's signature includes its origin's.
    """
    labelled = next((scope.profile for scope in scopes if scope.profile in known), None)
    if labelled:
        return known[labelled], ""
    fitting = [
        (len(names), profile)
        for scope in scopes
        for profile in reversed(list(known.values()))  # The user's own win a tie.
        for names in profile.signature
        if scope.variables.keys() >= set(names)
        and not (profile.identity.get("is_lookalike") and _foreign_names(profile, scopes))
    ]
    if not fitting:
        return known.get(UNKNOWN) or next(iter(known.values())), ""
    profile = max(fitting, key=lambda fit: fit[0])[1]
    foreign = _foreign_names(profile, scopes)
    if not foreign or UNKNOWN not in known:
        return profile, ""
    note = (
        f"this is a fork that no profile describes: it has {', '.join(foreign)}, which "
        f"{profile.name} lacks; --profile {profile.name} checks it as that one all the same"
    )
    return _fork_of(profile, known[UNKNOWN]), note


def entry(profile: Profile, scopes: list[Scope]) -> Scope | None:
    """The frame where the call begins, which is the innermost that has the means as a tensor."""
    for scope in scopes:
        if any(isinstance(scope.variables.get(name), Array) for name in profile.names["means"]):
            return scope
    return None


def _foreign_names(profile: Profile, scopes: list[Scope]) -> list[str]:
    """The variables that this rasterizer's own code does not have."""
    if not profile.identity:
        return []
    first = entry(profile, scopes)
    inside = scopes[: scopes.index(first) + 1] if first else scopes
    giveaways = profile.identity.get("foreign_names", [])
    foreign = [name for scope in inside for name in scope.variables if name in giveaways]
    if first and any(first.variables.keys() >= set(names) for names in profile.signature):
        own = {name for call in profile.calls for name in parameters(call)}
        own.update(name for names in profile.names.values() for name in names)
        foreign += [name for name in first.parameters if name not in own]
    return list(dict.fromkeys(foreign))


def _fork_of(origin: Profile, unknown: Profile) -> Profile:
    """The origin's names and stages, with none of its conventions, its model or its layouts."""
    dropped = {*WRITTEN_BY, *BYTE_BUFFERS} - {*_SHARED_BUFFERS}
    names = {role: [] if role in dropped else own for role, own in origin.names.items()}
    return replace(unknown, names=names, shapes=origin.shapes, stages=origin.stages)


def release(profile: Profile, scopes: list[Scope]) -> tuple[tuple[int, int] | None, str]:
    """gsplat's major and minor version and, if that was inferred, a note on how."""
    if profile.model != "gsplat":
        return None, ""
    for scope in scopes:
        if found := re.match(r"(\d{1,4})\.(\d{1,4})", scope.release):
            return (int(found.group(1)), int(found.group(2))), ""
    if profile.name != "gsplat":  # Its author chose this model.
        return _GSPLAT_1_5, ""
    for scope in scopes:
        names = scope.variables.keys()
        if scope.is_saved and "with_ut" in names and "global_z_order" not in names:
            return _GSPLAT_1_5, ""  # No other release has exactly these keywords.
        if {"viewmats", "opacities"} <= set(scope.parameters) and "colors" not in names:
            return _GSPLAT_1_5, (
                "gsplat's version was not found; its projection takes the opacities, as that of "
                "1.5 does, so it is modelled as 1.5"
            )
    return None, ""
