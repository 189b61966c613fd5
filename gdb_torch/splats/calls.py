"""Gives names to the positional arguments of a rasterizer call. Standard library only."""

from __future__ import annotations

from typing import Sequence

from ..formats.snapshot import Snapshot
from ..tensors.array import Array
from .profiles import UNKNOWN, Profile, parameters
from .scope import Scope, Variable

_NUMBERS = ("f", "i", "b")


def label(function: str, arguments: Sequence[Variable], known: dict[str, Profile]) -> Scope | None:
    """The arguments by name, if they are those of a known entry point or of a fork of one."""
    fitting = [
        (call.count(":"), profile, call)  # Of two that fit, the one that asks for more.
        for profile in known.values()
        for call in profile.calls
        if len(call.split()) == len(arguments) and all(map(_fits, call.split(), arguments))
    ]
    if fitting:
        _, profile, call = max(fitting, key=lambda fit: fit[0])
        names = parameters(call)
        return Scope(function, False, False, dict(zip(names, arguments)), profile=profile.name)
    places = {at: name for name, at in _by_anchor(arguments).items()}
    named = {places.get(at, f"argument_{at}"): value for at, value in enumerate(arguments)}
    return Scope(function, False, False, named, profile=UNKNOWN) if places else None


def as_snapshot(scope: Scope) -> Snapshot:
    """Of labelled arguments."""
    values = {n: v for n, v in scope.variables.items() if isinstance(v, (Array, int, float))}
    is_whole = len(values) == len(scope.variables)
    return Snapshot(scope.profile, values, is_whole, backward="dL_dout_color" in values)


def _is_number(argument: Variable) -> bool:
    return isinstance(argument, (int, float))


def _fits(word: str, argument: Variable) -> bool:
    """`word` is NAME:f, :i or :b, or else a tensor's NAME with an optional :DTYPE or :COLUMNS."""
    kind = word.partition(":")[2]
    if kind in _NUMBERS:
        return isinstance(argument, (int, float) if kind == "f" else int)
    if kind and isinstance(argument, Array) and argument.numel:
        return kind in (argument.dtype.name, *map(str, argument.shape[-1:]))
    return not _is_number(argument) and not kind.isdigit()


def _shape(argument: Variable) -> tuple[int, ...]:
    return argument.shape if isinstance(argument, Array) else ()


def _by_anchor(arguments: Sequence[Variable]) -> dict[str, int]:
    """The places of a fork's arguments.

    Forks insert tensors anywhere, but keep the two matrices and the two tangents together.
    """
    shapes = [*map(_shape, arguments)]
    for at in range(len(arguments) - 4):
        has_matrices = all(shape[-2:] == (4, 4) for shape in shapes[at : at + 2])
        if has_matrices and all(map(_is_number, arguments[at + 2 : at + 4])):
            break
    else:
        return {}
    named = dict(zip(("viewmatrix", "projmatrix", "tan_fovx", "tan_fovy"), range(at, at + 4)))
    before, after = range(at), range(at + 4, len(arguments))
    means = next((n for n in before if len(shapes[n]) == 2 and shapes[n][1] == 3), None)
    if means is None:
        return {}
    named["means3D"], count = means, shapes[means][0]

    def take(name: str, among: Sequence[int], *wanted: tuple[int, ...]) -> None:
        free = (n for n in among if shapes[n] in wanted and n not in named.values())
        named.update(zip([name], free))

    modifier = next((n for n in before if _is_number(arguments[n])), at)
    named.update(zip(["scale_modifier"], before[modifier:]))
    # Scales and rotations come just before the modifier; colours look like scales, but come early.
    take("rotations", before[:modifier][::-1], (count, 4))
    if "rotations" in named:
        take("scales", before[:modifier][::-1], (count, 3), (count, 2))
    take("cov3D_precomp", before[modifier:], (count, 6))
    take("colors", before[2:4], (count, 3))
    take("opacity", before, (count, 1))
    take("background", before[:1], (3,))
    take("campos", after, (3,), (1, 3))
    take("sh", after, *((count, size * size, 3) for size in range(1, 6)))
    if len(after) > 1 and all(isinstance(arguments[n], int) for n in after[:2]):
        named["image_height"], named["image_width"] = after[:2]
        after = after[2:]
    elif len(shapes[after[0]]) == 3:
        named["dL_dout_color"] = after[0]
    named.update(zip(["degree"], (n for n in after if type(arguments[n]) is int)))
    return named
