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
from ..splats.scene import GSPLAT_INCOMING
from ..tensors.array import Array

_GSPLAT_OPTIONS = (
    "width height eps2d near_plane far_plane radius_clip tile_size sh_degree packed backgrounds"
)


def _package(found: Snapshot, chosen: str) -> Any:
    """The file names a profile, and never what is imported."""
    profile = profiles.load().get(found.profile)
    names = [chosen] if chosen else profile.modules if profile else []
    name = next((name for name in names if importlib.util.find_spec(name.partition(".")[0])), None)
    if name is None:
        tried = (
            f"{' or '.join(names)} is not installed for {sys.executable}"
            if names
            else "its rasterizer is unknown"
        )
        raise Error(f"{tried}; name the package with --module")
    return importlib.import_module(name)


def _positional(found: Snapshot, function: Any, named: dict[str, Any]) -> list[Any]:
    """In the order of the installed entry point, if it is a relative with other arguments."""
    import torch

    count = len(re.findall(r"[(\s]\w+: ", (function.__doc__ or "").partition("->")[0])) or len(
        named
    )
    if count == len(named) and found.is_positional:
        return list(named.values())
    for call in (call for profile in profiles.load().values() for call in profile.calls):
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
            return [given[name] for name in kinds]
    raise Error(
        f"the installed rasterizer takes {count} arguments, and the file's {len(named)} do not fit"
    )


def _gsplat(package: Any, named: dict[str, Any], backward: bool) -> list[Any]:
    import torch

    named = {"width": named.get("image_width"), "height": named.get("image_height"), **named}
    if "covars" in named:
        named["covars"] = named["covars"][..., [0, 1, 2, 1, 3, 4, 2, 4, 5]].unflatten(-1, (3, 3))
    named.setdefault("colors", torch.ones_like(named["means"]))
    named.setdefault("opacities", torch.ones_like(named["means"][..., 0]))
    inputs = {
        name: named.get(name)
        for name in ("means", "quats", "scales", "opacities", "colors", "covars")
    }
    leaves = [tensor.requires_grad_(backward) for tensor in inputs.values() if tensor is not None]
    options = {
        name: named[name] for name in ("viewmats", "Ks", *_GSPLAT_OPTIONS.split()) if name in named
    }
    conventions = profiles.load()["gsplat"].conventions
    choices = {"camera_model": conventions["words"], **conventions.get("modes", {})}
    for name, numbers in choices.items():
        words = [word for word, number in numbers.items() if number == named.get(name, 0)]
        if not words:
            raise Error(f"its {name} is not one that gsplat has")
        options[name] = words[0]
    outputs = list(package.rasterization(**inputs, **options)[:2])
    if not backward:
        return outputs
    pairs = [(out, named[n]) for out, n in zip(outputs, GSPLAT_INCOMING) if n in named]
    if any(out.shape != getattr(gradient, "shape", None) for out, gradient in pairs):
        raise Error("its incoming gradients do not have the shapes of what gsplat rendered")
    roots, incoming = zip(*pairs or [(outputs[0], torch.ones_like(outputs[0]))])
    return list(torch.autograd.grad(roots, leaves, incoming, allow_unused=True))


def _replay(path: str, module: str) -> None:
    import torch

    from .bridge import to_tensor

    with opening.opened(path) as source:
        found = snapshot.parse(*opening.load(source))
        package, has_gpu = _package(found, module), torch.cuda.is_available()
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
    print(
        f"gdb-torch: replaying the {direction} call with {package.__name__}, "
        f"on the {'GPU' if has_gpu else 'CPU'}",
        flush=True,
    )
    if found.profile == "gsplat":
        results = _gsplat(package, named, found.backward)
    else:
        library = getattr(package, "_C", package)
        function = getattr(library, "rasterize_gaussians" + "_backward" * found.backward, None)
        if function is None:
            raise Error(f"{package.__name__} has no entry point for a {direction} call")
        results = function(*_positional(found, function, named))
    floats = [
        each for each in results if isinstance(each, torch.Tensor) and each.is_floating_point()
    ]
    bad = sum(int((~tensor.isfinite()).sum()) for tensor in floats)
    counted = f" with {results[0]:,} intersections" if isinstance(results[0], int) else ""
    print(f"gdb-torch: the call returned{counted}; {bad:,} of its results' values are not finite")


def main() -> None:
    sys.path.insert(0, os.getcwd())  # As for a script here, so that an in-place build is found.
    try:
        _replay(sys.argv[1], "".join(sys.argv[2:]))
    except Error as error:
        print(f"gdb-torch: {error}", file=sys.stderr)
        sys.exit(2)
