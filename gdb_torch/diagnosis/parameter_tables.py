"""Lists a model's parameters, with their values, their gradients and their optimisers."""

from __future__ import annotations

import math
from typing import Any, Callable, Iterator

from ..cpython import pycontainers, pypaths, pysearch
from ..cpython.pyclasses import PyClasses
from ..cpython.pyobjects import PyObjects
from ..errors import Unavailable, escape_controls
from ..ipc.protocol import Json, TensorStatistics
from ..program.program import Program
from ..system import log
from ..system.deadline import Deadline
from ..tensors.tensor import Tensor
from . import modules, python_values

_OPTIMISER = "torch.optim.optimizer.Optimizer"
_SEARCH_SECONDS, _MOST_ITEMS = 2, 128

Analyse = Callable[[TensorStatistics], Json]


def models(program: Program) -> dict[str, int]:
    """By its name, each module that is no part of another."""
    return modules.of(program).whole_models() if program.python.is_present else {}


def optimisers(program: Program) -> dict[str, set[int]]:
    """By its name, each that the frames' variables lead to, with its parameters' TensorImpls."""
    objects = program.python.caching_objects()
    classes = PyClasses(objects)
    namespaces = sorted(program.python.namespaces_of_frames(), key=lambda each: not each.is_users)
    variables = modules.variables(
        each for each in namespaces if each.is_users or not each.is_module
    )
    search = pysearch.Search(objects, Deadline(_SEARCH_SECONDS), _MOST_ITEMS)
    found: dict[int, tuple[str, set[int]]] = {}
    for place in search.places(variables):
        with log.expected(Unavailable):
            if place.address not in found and classes.is_instance(place.address, _OPTIMISER):
                groups = classes.stored(place.address).get("param_groups")
                if groups:
                    found[place.address] = place.path, set(_impls_in(objects, groups))
    by_name: dict[str, set[int]] = {}
    for name, impls in found.values():
        by_name.setdefault(name, set()).update(impls)
    return by_name


def _impls_in(objects: PyObjects, groups: int) -> Iterator[int]:
    def items(address: int) -> list[int]:
        wanted = range(pycontainers.MOST_ITEMS)
        return pycontainers.sequence_items(objects, address, pycontainers.LIST, wanted)

    for group in items(groups):
        yield from map(objects.tensor_impl, items(objects.entries(group).get("params", 0)))


def of_model(
    program: Program, name: str, model: int, holders: dict[str, set[int]], analyse: Analyse
) -> dict[str, Any]:
    """`holders` is what `optimisers` gives."""
    objects = program.python.caching_objects()
    search = pysearch.Search(objects, Deadline(math.inf))
    listed: dict[int, dict[str, Any]] = {}
    found = _parameters(search, objects, model, name, True, set())
    for path, impl, is_registered in sorted(found, key=lambda each: not each[2]):
        if impl in listed:
            continue
        program.show_progress(f"reading parameters: {len(listed):,}")
        tensor = python_values.tensor_at(program, impl)
        gradient = python_values.grad_of(program, tensor)
        listed[impl] = {
            "name": escape_controls(path, keep=""),
            "is_registered": is_registered,
            "dtype": tensor.dtype.name,
            "shape": None if tensor.shape is None else list(tensor.shape),
            "elements": None if tensor.shape is None else math.prod(tensor.shape),
            "device": tensor.device,
            "requires_grad": tensor.requires_grad,
            "values": _figures(tensor, analyse),
            "gradient": _figures(gradient, analyse) if gradient else None,
            "optimisers": [each for each, impls in holders.items() if impl in impls],
        }
    program.show_progress("")
    inner = pypaths.unwrapped(PyClasses(objects), objects, model)
    return {"name": name, "class": objects.type_name(inner), "parameters": list(listed.values())}


def _parameters(
    search: pysearch.Search,
    objects: PyObjects,
    module: int,
    path: str,
    is_registered: bool,
    around: set[int],
) -> Iterator[tuple[str, int, bool]]:
    """Each one's path and TensorImpl, and whether `parameters()` has it, in that method's order."""
    for member in search.members(module):
        is_known = is_registered and bool(member.table)
        if member.kind == pysearch.MODULE:
            if member.address != module and member.address not in around:
                yield from _parameters(
                    search, objects, member.address, path + member.step, is_known, {*around, module}
                )
        elif member.table == "_parameters" or (
            not member.table and objects.type_name(member.address) == "Parameter"
        ):
            yield path + member.step, objects.tensor_impl(member.address), is_known


def _figures(tensor: Tensor, analyse: Analyse) -> dict[str, Any]:
    """The range and the norm cover the finite elements. A norm past float64's range is None."""
    try:
        found = analyse(TensorStatistics(tensor.elements().to_json(), with_histogram=False))
    except Unavailable as error:
        return {"unavailable": str(error)}
    count = found["finite"]
    of_mean = math.sqrt(count) * (found["mean"] or 0)
    norm = math.hypot(of_mean, math.sqrt(max(count - 1, 0)) * (found["std"] or 0))
    return {
        "min": found["min"],
        "max": found["max"],
        "norm": norm if math.isfinite(norm) else None,
        "nan": found["nan"],
        "inf": found["posinf"] + found["neginf"],
    }
