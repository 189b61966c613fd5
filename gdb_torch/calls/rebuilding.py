"""Finds the function of a saved call, and makes its tensors."""

from __future__ import annotations

import importlib
import importlib.util
import os
from types import BuiltinFunctionType
from typing import Any, Callable, Dict, Iterator, Tuple

import torch

from ..errors import Error
from ..failures import calls
from ..formats import reproduction
from ..formats.saved_call import Member, SavedCall, View
from ..tensors.array import Array, Reader
from .bridge import Bridge

Differentiable = Tuple[Callable[..., Any], Dict[str, Any]]  # A function, and its inputs by name.


def say(text: str) -> None:
    print(f"gdb-torch: {text}", flush=True)


class Rebuilt:
    """A call that is ready to be made again. A rasterizer's profile overrides some methods."""

    def __init__(self, saved: SavedCall, module: str, read: Reader) -> None:
        self.saved = saved
        self.function = self._find_function(module)
        self.tensors = make_tensors(saved, read)

    def _find_function(self, module: str) -> Callable[..., Any]:
        return find_function(self.saved, module)

    @property
    def title(self) -> str:
        return f"the call of {self.saved.name}"

    def run(self) -> Any:
        return call(self.saved, self.function, self.tensors)

    def differentiable(self) -> Differentiable:
        views = dict(self.saved.views())

        def call_with(**given: Any) -> Any:
            replaced = {views[name]: tensor for name, tensor in given.items()}
            return call(self.saved, self.function, {**self.tensors, **replaced})

        first_names = {view: name for name, view in reversed(views.items())}
        return call_with, {first_names[view]: self.tensors[view] for view in views.values()}

    def remark_on(self, results: Any) -> str:
        """The words that follow "the call returned"."""
        return ""

    def compare(self, results: Any) -> None:
        """Says whether the results and the written arguments are those that the file describes."""
        if not self.saved.outcomes:
            lacking = "results" if self.saved.context else "results, nor settings such as autocast"
            say(f"the replay may differ from the call: the file does not have its {lacking}")
            return
        try:
            differences = _differences(self.saved, results, self.tensors)
        except (Error, ImportError) as error:
            say(f"the replay could not be compared with the call: {error}")
            return
        say_comparison(differences, "dtypes, shapes, NaN, Inf, ranges and means")


def say_comparison(differences: list[str], compared: str) -> None:
    if differences:
        say("\n  ".join(["warning: the replay does not match the call", *differences]))
    else:
        say(f"the replay matches the call in its {compared}")


def _load(saved: SavedCall, module: str) -> Any:
    try:
        if saved.kind == calls.OPERATOR and module.endswith(".so"):
            return torch.ops.load_library(module)
        if not reproduction.is_path(module):
            return importlib.import_module(module)
        stem = os.path.basename(module).partition(".")[0]
        spec = importlib.util.spec_from_file_location(stem, module)
        assert spec and spec.loader
        loaded = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(loaded)
        return loaded
    except (ImportError, OSError) as error:
        raise Error(f"cannot load {module}: {error}") from None


def find_function(saved: SavedCall, module: str) -> Callable[..., Any]:
    reproduction.check_module(saved, module)
    holder = _load(saved, module) if module else None
    function = function_in(holder, saved, module)
    find_members(holder, saved)
    return function


def find_members(holder: Any, saved: SavedCall) -> None:
    """`holder` is the function's module. Raises Error if it lacks one of them."""
    for member in saved.members():
        class_name, _, name = member.name.partition(".")
        members = getattr(getattr(holder, class_name, None), "__members__", {})
        if name not in members:
            raise Error(f"{member.name} is of no enum at the top of the module of {saved.name}")
        member.itself = members[name]


def function_in(holder: Any, saved: SavedCall, module: str) -> Callable[..., Any]:
    """It is only ever an operator, a pybind11 function that takes tensors, or a Triton kernel.

    `holder` is the module that is called `module` in an error.
    """
    if saved.kind == calls.OPERATOR:
        if not torch._C._dispatch_has_kernel(f"{saved.name}.{saved.overload}".rstrip(".")):
            raise Error(f"there is no operator {saved.name} in {module or 'this torch'}")
        holder, path = torch.ops, [*saved.name.split("::"), saved.overload or "default"]
    elif saved.kind == calls.TRITON:
        path = [saved.name]
    else:
        path = saved.name.rpartition(f"{holder.__name__}.")[2].split(".")
    for name in path:
        holder = getattr(holder, name, None)
    if saved.kind == calls.TRITON:
        while hasattr(holder, "fn") and type(holder).__name__ != "JITFunction":
            holder = holder.fn  # An autotuner's choices are among the saved arguments.
        holder = holder.run if type(holder).__name__ == "JITFunction" else None
    elif saved.kind == calls.FUNCTION:
        is_pybind = type(holder) is BuiltinFunctionType and "Tensor" in (holder.__doc__ or "")
        holder = holder if is_pybind else None
    if holder is None:
        raise Error(f"{module} has no {saved.kind} {saved.name}")
    return holder  # type: ignore[no-any-return]


def make_tensors(saved: SavedCall, read: Reader) -> dict[View, Any]:
    return views_of(saved, make_storages(saved, read))


def make_storages(saved: SavedCall, read: Reader) -> list[Any]:
    """Each is a row of bytes. With no GPU, they are all on the CPU."""
    storages = []
    for stored in saved.storages:
        has_gpu = stored.device != "cpu" and torch.cuda.is_available()
        storages.append(_copy_of(stored, read, "cuda" if has_gpu else "cpu"))
    return storages


def views_of(saved: SavedCall, storages: list[Any]) -> dict[View, Any]:
    tensors = {}
    for name, view in (*saved.views(), *saved.results.items()):
        dtype, bytes_ = getattr(torch, view.dtype, None), storages[view.storage]
        if not isinstance(dtype, torch.dtype):
            raise Error(f"its {name} is {view.dtype}, which this torch lacks")
        tensor = torch.empty(
            view.shape if 0 in view.shape else 0, dtype=dtype, device=bytes_.device
        )
        if 0 not in view.shape:
            storage = getattr(bytes_, "untyped_storage", None) or bytes_.storage().untyped
            tensor.set_(storage(), view.offset // tensor.element_size(), view.shape, view.strides)
        tensors[view] = tensor
    return tensors


def _copy_of(storage: Array, read: Reader, device: str) -> Any:
    if not storage.numel:
        return torch.empty(0, dtype=torch.uint8, device=device)
    content = bytearray(storage.fetch(read, 0, storage.numel))
    return torch.frombuffer(content, dtype=torch.uint8).to(device, copy=True)


def call(saved: SavedCall, function: Callable[..., Any], tensors: dict[View, Any]) -> Any:
    def restore(value: Any) -> Any:
        if isinstance(value, list):
            return [restore(item) for item in value]
        if isinstance(value, Member):
            return value.itself
        return tensors[value] if isinstance(value, View) else value

    positional, keywords = [], {}
    schema = getattr(function, "_schema", None)
    by_keyword = {each.name for each in schema.arguments if each.kwarg_only} if schema else set()
    for name, value, is_keyword in saved.arguments:
        if is_keyword or name in by_keyword:
            keywords[name] = restore(value)
        else:
            positional.append(restore(value))
    return function(*positional, **keywords)


def tensors_in(value: Any) -> Iterator[Any]:
    """The tensors among a call's results, in the order in which the watch counts them."""
    if isinstance(value, (tuple, list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)
    elif isinstance(value, torch.Tensor) and value.numel():
        yield value


def _differences(saved: SavedCall, results: Any, tensors: dict[View, Any]) -> list[str]:
    from ..analysis import call_listing  # It needs NumPy.

    now = {name: tensors[view] for name, view in saved.views()}
    dense = (each for each in tensors_in(results) if each.layout == torch.strided)
    now.update({f"result {number}": each for number, each in enumerate(dense)})
    lines, bridge = [], Bridge()
    for then in saved.outcomes:
        if then.name not in now:
            lines.append(f"{then.name} was {then}, and now there is none")
            continue
        found = call_listing.outcome_of(then.name, bridge.array_of(now[then.name]), bridge.read)
        if not then.matches(found):
            lines.append(f"{then.name} was {then}, and now it is {found}")
    return lines
