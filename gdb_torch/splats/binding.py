"""Finds a rasterizer call's inputs among the variables of a stack."""

from __future__ import annotations

from dataclasses import replace

from ..errors import Error
from ..tensors.array import DEVICE, Array, contiguous_strides
from . import profiles
from .profiles import Profile
from .scene import PER_CALL, PER_GAUSSIAN, Input, Scene
from .scope import Pointer, Problem, Scope, Variable


def bind(scopes: list[Scope]) -> Scene:
    """The call that the innermost scopes belong to. Their callers supply what they lack."""
    profile = _profile(scopes)
    usable = [scope for scope in scopes if _holds_gaussians(profile, scope)]
    if not usable:
        raise Error(_nothing_found(scopes))
    count = next(n for scope in usable if (n := _count(profile, scope)) is not None)
    scene = Scene(profile, usable[0].function, count)
    for role in (*PER_GAUSSIAN, *PER_CALL):
        found = _input(profile, role, usable, count)
        if found:
            scene.inputs[role] = found
    return scene


def _profile(scopes: list[Scope]) -> Profile:
    """The one with the longest signature that some frame has: a fork's includes its origin's."""
    known = profiles.load()
    fitting = [
        (len(names), profile)
        for scope in scopes
        for profile in known.values()
        for names in profile.signature
        if scope.variables.keys() >= set(names)
    ]
    return max(fitting, key=lambda fit: fit[0])[1] if fitting else known["unknown"]


def _lookup(profile: Profile, role: str, scope: Scope) -> tuple[str, Variable] | None:
    names = profile.names.get(role, [])
    return next(((name, scope.variables[name]) for name in names if name in scope.variables), None)


def _number(profile: Profile, role: str, scope: Scope) -> int | None:
    found = _lookup(profile, role, scope)
    return found[1] if found and isinstance(found[1], int) and found[1] >= 0 else None


def _gaussian_inputs(profile: Profile, scope: Scope) -> list[Variable]:
    found = (_lookup(profile, role, scope) for role in PER_GAUSSIAN)
    return [pair[1] for pair in found if pair and not isinstance(pair[1], (int, float))]


def _count(profile: Profile, scope: Scope) -> int | None:
    for variable in _gaussian_inputs(profile, scope):
        if isinstance(variable, Array) and variable.shape:
            return variable.shape[0]
    return _number(profile, "count", scope)


def _holds_gaussians(profile: Profile, scope: Scope) -> bool:
    """One name may be chance, and pointers with no count may be to a single Gaussian."""
    return len(_gaussian_inputs(profile, scope)) > 1 and _count(profile, scope) is not None


def _input(profile: Profile, role: str, scopes: list[Scope], count: int) -> Input | None:
    """The innermost variable in `role`, improved by the tensor that a pointer was taken from."""
    best: Input | None = None
    for scope in scopes:
        name, variable = _lookup(profile, role, scope) or ("", 0)
        if isinstance(variable, Array):
            if best and best.array and not _is_source(variable, best.array):
                return best
            absent = not variable.numel and (count > 0 or len(variable.shape) < 2)
            return None if absent else Input(best.variable if best else name, variable)
        if best and best.array:
            continue
        if isinstance(variable, Pointer):
            if not variable.address:
                return None
            best = _from_pointer(profile, role, scope, name, variable, count)
        elif isinstance(variable, Problem):
            best = best or Input(name, None, variable.cause)
    return best


def _from_pointer(
    profile: Profile, role: str, scope: Scope, name: str, pointer: Pointer, count: int
) -> Input:
    sizes = (count, *profile.rows[role]) if role in PER_GAUSSIAN else PER_CALL[role]
    shape = []
    for size in sizes:
        number = _number(profile, size, scope) if isinstance(size, str) else size
        if number is None:
            return Input(name, None, f"its size, {profile.names[str(size)][0]}, is not in scope")
        shape.append(number)
    device = "cuda" if pointer.space == DEVICE else "cpu"
    array = Array(pointer.address, pointer.space, pointer.dtype, (), (), device)
    return Input(name, replace(array, shape=tuple(shape), strides=contiguous_strides(shape)))


def _is_source(tensor: Array, pointed: Array) -> bool:
    """Whether a pointer is into `tensor`, or can be to the copy that `contiguous()` made of it."""
    inside = tensor.address <= pointed.address < tensor.address + tensor.span
    return inside or not tensor.is_contiguous


def _nothing_found(scopes: list[Scope]) -> str:
    where = f"{scopes[0].function} or its callers" if scopes else "this frame or its callers"
    if not any(scope.has_debug_info for scope in scopes):
        return (
            f"no Gaussians found: there is no debug info for {where}. "
            "Build the rasterizer with -g, and -G for its kernels"
        )
    return (
        f"no Gaussians found in {where}. They are recognised by names such as means3D, scales, "
        "rotations and opacities, as tensors or as pointers beside their count P"
    )
