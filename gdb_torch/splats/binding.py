"""Finds a rasterizer call among the variables of a stack."""

from __future__ import annotations

import math
import re
from dataclasses import replace

from ..errors import Error
from ..tensors.array import DEVICE, Array, contiguous_strides
from . import buffers, guessing, identity, stages
from .profiles import UNKNOWN, Profile
from .roles import (
    BYTE_BUFFERS,
    FINITE_NUMBERS,
    GSPLAT_INCOMING,
    INPUTS,
    PER_GAUSSIAN,
    PROJECTED,
    WRITTEN_BY,
)
from .scene import Input, Scene
from .scope import GRADIENT, UNPLACED, Pointer, Problem, Scope, Stack, Variable

_LARGEST_SIDE = 1 << 16
_WHOLE_NUMBERS = ("count", "width", "height", "intersections", "degree", "tile_size", "sh_count")


class NoGaussians(Error):
    """No variable in scope plays the role of a rasterizer's input."""


def bind(stack: Stack, known: dict[str, Profile]) -> Scene:
    """Find the call that the innermost scopes belong to, and give its variables their roles.

    Callers supply what the inner scopes lack. Raises NoGaussians if there is no such call.
    """
    profile, fork_note = identity.choose(stack.scopes, known)
    if profile.name == UNKNOWN and not fork_note:
        profile = guessing.extend(profile, stack.scopes)
    for role in stack.overrides:
        if role not in (*profile.names, *profile.shapes, *profile.defaults):
            raise Error(f"there is no field {role}; they are: {', '.join(profile.names)}")
    binder = _Binder(profile, stack, is_guessed=profile.name == UNKNOWN and not fork_note)
    scene = binder.scene()
    scene.release, release_note = identity.release(profile, stack.scopes)
    scene.notes += [note for note in (fork_note, release_note) if note]
    stages.locate(scene, stack)
    for role in INPUTS:
        if found := binder.array(scene, role):
            scene.inputs[role] = found
    binder.bind_buffers(scene)
    binder.bind_projected(scene)
    scene.others = _other_arguments(scene, stack.scopes)
    for number, key in (("unmodelled", "unmodelled_functions"), ("surfels", "surfel_functions")):
        pattern = profile.conventions.get(key)
        if pattern and any(re.search(pattern, scope.function) for scope in stack.scopes):
            scene.numbers[number] = True
    if scene.scenes > 1:
        each = scene.count // scene.scenes
        scene.notes.append(
            f"a batch of {scene.scenes:,} scenes: Gaussian i of scene b is number {each} * b + i"
        )
    if not (scene.inputs.keys() & PER_GAUSSIAN or scene.buffers or scene.count == 0):
        raise NoGaussians(_nothing_found(stack.scopes))
    if profile.name == UNKNOWN:
        guesses = ", ".join(f"{role} = {found.variable}" for role, found in scene.inputs.items())
        if not fork_note:
            scene.notes.append(f"guessed from names and shapes: {guesses}")
        which = "the other buffers" if scene.buffers else "the buffers"
        scene.notes.append(f"not checked: {which}, and what depends on a rasterizer's conventions")
    if any(scope.profile and not scope.is_saved for scope in stack.scopes):
        scene.notes.append(
            "with no debug info only the call's arguments were found, and not the buffers that "
            'it makes; "gdb-torch build" gives those'
        )
    return scene


def _other_arguments(scene: Scene, scopes: list[Scope]) -> dict[str, Array | float]:
    """The call's arguments that have no role, and its numbers that are not finite.

    A stage's own arguments do not count, since they may be memory that is yet to be written.
    """
    first = identity.entry(scene.profile, scopes)
    if first is None or not (first.profile or first.is_saved or "means3D" in first.parameters):
        return {}
    bound = [*scene.inputs.values(), *scene.buffers.values()]
    placed = {"dL_dout_color", *GSPLAT_INCOMING, *(found.variable for found in bound)}
    for role, names in scene.profile.names.items():
        if role not in INPUTS and role not in PROJECTED:
            placed.update(names)
    others: dict[str, Array | float] = {}
    for name in first.parameters or first.variables:
        value = first.variables.get(name)
        if isinstance(value, Array):
            if value.numel and name not in placed and all(value != found.array for found in bound):
                others[name] = value
        elif isinstance(value, (int, float)):
            is_broken = name in FINITE_NUMBERS and not math.isfinite(value)
            if is_broken or name.startswith(UNPLACED):
                others[name] = value
    return others


class _Binder:
    def __init__(self, profile: Profile, stack: Stack, is_guessed: bool) -> None:
        self._profile, self._stack = profile, stack
        self._scopes = stack.scopes
        if is_guessed:  # A single matching name may be chance.
            self._scopes = [scope for scope in stack.scopes if self._gaussian_inputs(scope) > 1]

    def _gaussian_inputs(self, scope: Scope) -> int:
        names = (name for role in PER_GAUSSIAN for name in self._profile.names[role])
        return sum(not isinstance(scope.variables.get(name, 0), (int, float)) for name in names)

    def _candidates(self, role: str) -> list[tuple[str, Variable]]:
        """The variables that may play `role`, innermost first."""
        if role in self._stack.overrides:
            return [self._stack.overrides[role]]
        found = []
        for scope in self._scopes:
            for name in self._profile.names.get(role, []):
                variable = scope.variables.get(name)
                if variable is None:
                    continue
                if not isinstance(variable, Pointer) or self._points_to_start(role, scope):
                    found.append((name, variable))
        return found

    def _points_to_start(self, role: str, scope: Scope) -> bool:
        """A helper's `sh` may be one Gaussian's, and some kernels advance their pointers."""
        if scope.in_kernel and self._profile.conventions.get("kernels_advance_pointers"):
            return False
        has_count = any(name in scope.variables for name in self._profile.names["count"])
        return has_count or role not in PER_GAUSSIAN or "count" in self._stack.overrides

    def _tensor(self, role: str) -> Array | None:
        return next((v for _, v in self._candidates(role) if isinstance(v, Array)), None)

    def scene(self) -> Scene:
        numbers = dict(self._profile.defaults)
        for role in {*self._profile.names, *self._stack.overrides} - self._profile.shapes.keys():
            for _, value in self._candidates(role):
                if isinstance(value, (int, float)) and _is_plausible(role, value):
                    numbers[role] = value
                    break
        switches = (value for _, value in self._candidates("unmodelled"))
        if any(isinstance(value, int) and value for value in switches):
            numbers["unmodelled"] = True  # Any one of them is enough.
        if self._candidates("antialiasing") and "antialiasing" not in numbers:
            numbers["antialiasing_unread"] = True
        means, sh = self._tensor("means"), self._tensor("sh")
        if means and len(means.shape) > 1 and "count" not in self._stack.overrides:
            is_batched = self._profile.conventions.get("batched")
            numbers["count"] = math.prod(means.shape[:-1]) if is_batched else means.shape[0]
        elif (centres := self._tensor("means2d")) and "count" not in self._stack.overrides:
            numbers["count"] = centres.numel // 2
        if sh and len(sh.shape) == 3:
            numbers["sh_count"] = sh.shape[1]
        incoming = (scope.variables.get("dL_dout_color") for scope in self._scopes)
        gradient = next((v for v in incoming if isinstance(v, Array) and len(v.shape) == 3), None)
        if gradient:  # The backward entry is not told the image's size.
            numbers["height"], numbers["width"] = gradient.shape[1:]
        if "count" not in numbers:
            raise NoGaussians(_nothing_found(self._stack.scopes))

        profile, scales = self._profile, self._tensor("scales")
        if profile.name == UNKNOWN and scales and scales.shape[1:] == (2,):  # They are surfels.
            profile = replace(profile, shapes={**profile.shapes, "scales": ["count", 2]})
        scene = Scene(profile, self._stack.scopes[0].function, numbers, incoming=gradient)
        if all(0 < numbers.get(side, 0) <= _LARGEST_SIDE for side in ("width", "height")):
            numbers["tiles"] = math.prod(scene.grid)
        for scope in reversed(self._scopes):
            for name, variable in scope.variables.items():
                if not (isinstance(variable, Array) and GRADIENT.match(name)):
                    continue
                if variable.shape[:1] == (scene.count,):
                    scene.gradients[name] = variable
        return scene

    def array(self, scene: Scene, role: str) -> Input | None:
        """The innermost variable in `role`, or the tensor that its pointer was taken from."""
        best: Input | None = None
        for name, variable in self._candidates(role):
            if isinstance(variable, Array):
                if best and best.array and not _is_source(variable, best.array):
                    return best
                if not variable.numel and (scene.count or len(variable.shape) < 2):
                    return None  # An absent input is an empty tensor.
                return Input(best.variable if best else name, variable, is_tensor=True)
            if best and best.array:
                continue
            if isinstance(variable, Pointer):
                if not variable.address:
                    return None
                best = _from_pointer(scene, role, name, variable)
            elif isinstance(variable, Problem):
                best = best or Input(name, None, variable.cause)
        return best

    def bind_buffers(self, scene: Scene) -> None:
        decoded: dict[str, Input] = {}
        tensors = {role: tensor for role in BYTE_BUFFERS if (tensor := self._tensor(role))}
        for role, tensor in tensors.items():
            scene.buffer_device = tensor.device
            decoded.update(buffers.decode(scene, role, tensor))
        if decoded and not buffers.have_expected_sizes(scene, tensors):
            decoded = {}
            scene.notes.append(
                f"the byte buffers were not decoded: they are not {scene.profile.name}'s"
            )
        for role, stage in WRITTEN_BY.items():
            if stage in scene.done or role in self._stack.overrides:
                found = self.array(scene, role)
                found = found if found and found.array else decoded.get(role)
                if found:
                    scene.buffers[role] = found
        if "tile_mask" in self._profile.names and self.array(scene, "tile_mask"):
            scene.numbers["unmodelled"] = True

    def bind_projected(self, scene: Scene) -> None:
        """The tensors between the stages of a rasterizer that Python calls one stage at a time."""
        for role, stage in PROJECTED.items():
            for scope in self._scopes:
                # Python's variables exist only once their stage has returned.
                for name in self._profile.names.get(role, []):
                    tensor = scope.variables.get(name)
                    is_ready = stage in scene.done or (scope.is_python and role != "row_colors")
                    if isinstance(tensor, Array) and is_ready and not _is_absent(role, tensor):
                        scene.buffers.setdefault(role, Input(name, tensor, is_tensor=True))
        centres = scene.buffers.get("means2d")
        if not (centres and centres.array):
            scene.buffers = {r: found for r, found in scene.buffers.items() if r not in PROJECTED}
            return
        scene.numbers["rows"] = centres.array.numel // 2
        scene.inputs.pop("opacities", None)  # By now it has one entry a row.
        if "means" not in scene.inputs:
            scene.notes.append(
                "the inputs are not in scope here, so each index is a row of means2d: one camera's "
                "view of one Gaussian"
            )


def _is_absent(role: str, tensor: Array) -> bool:
    """gsplat's C++ has empty tensors where its Python has None."""
    return role in ("gaussian_ids", "batch_ids", "backgrounds") and not tensor.numel


def _is_plausible(role: str, value: float) -> bool:
    """A variable that is not set yet, or a damaged file, holds anything."""
    most = {"degree": 16, "tile_size": 1024, "sh_count": 1024}.get(role, math.inf)
    least = 1 if role == "tile_size" else 0
    if role in _WHOLE_NUMBERS:
        return isinstance(value, int) and least <= value <= most
    return value >= 0 or role == "scale_modifier"


def _from_pointer(scene: Scene, role: str, name: str, pointer: Pointer) -> Input:
    shape = scene.shape(role)
    if shape is None:
        missing = (s for s in scene.profile.shapes[role] if isinstance(s, str) and not scene.has(s))
        return Input(name, None, f"its size is not in scope; give {next(missing)}=EXPR")
    device = "cuda" if pointer.space == DEVICE else "cpu"
    array = Array(pointer.address, pointer.space, pointer.dtype, shape, (), device)
    return Input(name, replace(array, strides=contiguous_strides(shape)))


def _is_source(tensor: Array, pointed: Array) -> bool:
    """Whether a pointer is into `tensor`, or can be to the copy that `contiguous()` made of it."""
    inside = tensor.address <= pointed.address < tensor.address + tensor.span
    return inside or not tensor.is_contiguous


def _nothing_found(scopes: list[Scope]) -> str:
    where = f"{scopes[0].function} or its callers"
    if not any(scope.has_debug_info for scope in scopes):
        return (
            f"no Gaussians found: there is no debug info for {where}. Break at the entry of the "
            'rasterizer\'s C++ function, or rebuild it with "gdb-torch build"'
        )
    return (
        f"no Gaussians found in {where}. They are recognised by names such as means3D and scales, "
        "as tensors or as pointers beside their count P; or give means=EXPR count=EXPR"
    )
