"""Makes a saved call again: `replay SNAPSHOT [MODULE]`."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
from typing import Any

from ..errors import Error
from ..formats import opening, snapshot
from ..formats.snapshot import Snapshot
from ..splats import profiles
from ..splats.roles import GSPLAT_DIFFERENTIABLE, GSPLAT_INCOMING
from ..tensors.array import Array


def _entry_point(package: Any, backward: bool) -> Any:
    name = "rasterize_gaussians_backward" if backward else "rasterize_gaussians"
    return getattr(getattr(package, "_C", package), name, None)


def _count_arguments(function: Any) -> int:
    """The number of arguments in the signature that pybind11 writes, or 0 if there is none."""
    return len(re.findall(r"[(\s]\w+: ", (function.__doc__ or "").partition("->")[0]))


def _package(found: Snapshot, chosen: str, known: dict[str, profiles.Profile]) -> Any:
    """Import the rasterizer. The file only names a profile, so it cannot choose the module."""
    names = []
    if chosen:
        names = [chosen]
    elif found.profile in known:
        names = known[found.profile].modules
    installed = [name for name in names if importlib.util.find_spec(name.partition(".")[0])]
    if found.profile == profiles.UNKNOWN and not chosen:  # Only one that takes these arguments.
        for package in map(importlib.import_module, installed):
            function = _entry_point(package, found.backward)
            if function and _count_arguments(function) == len(found.arguments):
                return package
        names = []
    if not names:
        raise Error("its rasterizer is unknown; name the package with --module")
    if not installed:
        raise Error(
            f"{' or '.join(names)} is not installed for {sys.executable}; "
            "name the package with --module"
        )
    return importlib.import_module(installed[0])


def _positional(
    found: Snapshot, function: Any, named: dict[str, Any], known: dict[str, profiles.Profile]
) -> list[Any]:
    """The arguments in the installed entry point's order, which may be a related fork's."""
    import torch

    count = _count_arguments(function) or len(named)
    if count == len(named) and found.is_positional:
        return list(named.values())
    for call in (call for profile in known.values() for call in profile.calls):
        kinds = profiles.parameters(call)
        optional = {
            name: False if kind == "b" else torch.empty(0, dtype=torch.bool)
            for name, kind in kinds.items()
            if kind in ("b", "bool")
        }
        given = {**optional, **named}
        if (
            len(kinds) == count
            and given.keys() >= kinds.keys()
            and ("radii" in kinds) == found.backward
        ):
            left_out = [name for name in named if name not in kinds and _is_used(named[name])]
            if "dc" in left_out:  # Without it, sh means something else.
                continue
            if left_out:
                _say(f"left out, since the installed rasterizer lacks them: {', '.join(left_out)}")
            return [given[name] for name in kinds]
    raise Error(
        f"the installed rasterizer takes {count} arguments, and the file's {len(named)} do not fit"
    )


def _is_used(value: Any) -> bool:
    return bool(value.numel() if hasattr(value, "numel") else value)


def _say(text: str) -> None:
    print(f"gdb-torch: {text}", flush=True)


def _gsplat(
    package: Any, found: Snapshot, named: dict[str, Any], profile: profiles.Profile
) -> list[Any]:
    import torch

    from .rasterizers import keywords

    if not hasattr(package, "rasterization"):
        raise Error(f"{package.__name__} has no function rasterization")
    given = keywords.restore(found, named, profile, package.rasterization)
    installed = str(getattr(package, "__version__", ""))
    if found.release and installed and not installed.startswith(found.release):
        _say(f"the call was made with gsplat {found.release}, and this is {installed}")
    if given.get("distributed"):
        _say("the call was distributed; only this rank's Gaussians and cameras are replayed")
        given["distributed"] = False
    inputs = (given.get(name) for name in GSPLAT_DIFFERENTIABLE)
    leaves = [tensor.requires_grad_(found.backward) for tensor in inputs if tensor is not None]
    outputs = list(package.rasterization(**given)[:2])
    if not found.backward:
        return outputs
    pairs = [(out, named[n]) for out, n in zip(outputs, GSPLAT_INCOMING) if n in named]
    if any(out.shape != getattr(gradient, "shape", None) for out, gradient in pairs):
        raise Error("its incoming gradients do not have the shapes of what gsplat rendered")
    if not pairs:
        pairs = [(outputs[0], torch.ones_like(outputs[0]))]
    roots, incoming = zip(*pairs)
    return list(torch.autograd.grad(roots, leaves, incoming, allow_unused=True))


def _replay(path: str, module: str) -> None:
    import torch

    from .bridge import to_tensor

    known = profiles.load()
    with opening.opened(path) as source:
        found = snapshot.parse(opening.load(source))
        package, has_gpu = _package(found, module, known), torch.cuda.is_available()
        arrays = {
            name: value for name, value in found.arguments.items() if isinstance(value, Array)
        }
        # A dump has moved everything to the CPU. A snapshot keeps where each tensor was.
        was_moved = all(array.device == "cpu" for array in arrays.values()) and found.call is None
        named: dict[str, Any] = dict(found.arguments)
        for name, array in arrays.items():
            is_on_gpu = array.device != "cpu" or (was_moved and array.numel)
            named[name] = to_tensor(
                array, source.reader(), "cuda" if has_gpu and is_on_gpu else "cpu"
            )
    direction = "backward" if found.backward else "forward"
    device = "GPU" if has_gpu else "CPU"
    _say(f"replaying the {direction} call with {package.__name__}, on the {device}")
    if found.profile == "gsplat":
        results = _gsplat(package, found, named, known["gsplat"])
    else:
        function = _entry_point(package, found.backward)
        if function is None:
            raise Error(f"{package.__name__} has no entry point for a {direction} call")
        results = function(*_positional(found, function, named, known))
    floats = [
        each for each in results if isinstance(each, torch.Tensor) and each.is_floating_point()
    ]
    bad = sum(int((~tensor.to_dense().isfinite()).sum()) for tensor in floats)
    counted = f" with {results[0]:,} intersections" if isinstance(results[0], int) else ""
    print(f"gdb-torch: the call returned{counted}; {bad:,} of its results' values are not finite")


def main() -> None:
    sys.path.insert(0, os.getcwd())  # As for a script here, so that an in-place build is found.
    try:
        _replay(sys.argv[1], "".join(sys.argv[2:]))
    except Error as error:
        print(f"gdb-torch: {error}", file=sys.stderr)
        sys.exit(2)
