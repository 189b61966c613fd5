"""A compiled region as a plain function, which gives its results or its inputs' gradients."""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch

from ...formats.regions import GRADIENT, WHOLE, Region
from ...formats.saved_call import SavedCall
from ..compiled import stand_ins


def in_eager_mode(region: Region) -> Callable[..., Any]:
    modules = [None] * len(region.modules)
    interpreter = stand_ins.Interpreter(region, modules, lambda _: None, has_gpu=True)
    forward = functools.partial(interpreter.run, region.graphs[WHOLE])
    return functools.partial(_run, region, forward)


def compiled(region: Region) -> Callable[..., Any]:
    return functools.partial(_run, region, stand_ins.compiled(region))


def _run(region: Region, forward: Callable[..., Any], /, *inputs: Any, **gradients: Any) -> Any:
    """The gradients are named as in a saved call."""
    if not gradients:
        with torch.no_grad():
            return forward(*inputs)
    given, leaves = list(inputs), []
    for at, described in enumerate(region.inputs):
        if described.needs_gradient:
            leaves.append(inputs[at].detach().requires_grad_())
            given[at] = leaves[-1].clone()  # The region may change it in place.
    with torch.enable_grad():
        results = forward(*given)
    chosen = [results[int(name[len(GRADIENT) :])] for name in gradients]
    incoming = [each.to(result.dtype) for each, result in zip(gradients.values(), chosen)]
    found = torch.autograd.grad(chosen, leaves, incoming, allow_unused=True)
    return [torch.zeros_like(leaf) if each is None else each for each, leaf in zip(found, leaves)]


def names_of_gradients(saved: SavedCall) -> list[str]:
    """There are none unless the call is a region's backward pass."""
    if not (saved.region and any(each.is_keyword for each in saved.arguments)):
        return []
    return [
        f"the gradient of {described.label or argument.name}"
        for described, argument in zip(saved.region.inputs, saved.arguments)
        if described.needs_gradient and all(argument.value.shape)
    ]
