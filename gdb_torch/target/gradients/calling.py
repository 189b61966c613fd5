"""Finds the tensors among a function's arguments, and calls it with others in their places."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from typing import Any, Callable, Mapping

import torch

from ...system import log

PRECISIONS = (torch.bfloat16, torch.float16, torch.float32, torch.float64)  # Coarsest first.


def _replace_tensors(value: Any, name: str, replace: Callable[[str, Any], Any]) -> Any:
    """A copy of the value, in which each tensor is what `replace` gives for it and its name."""
    if isinstance(value, torch.Tensor):
        return replace(name, value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        fields = zip(value._fields, value)  # type: ignore[attr-defined]
        return value._make(_replace_tensors(each, f"{name}.{key}", replace) for key, each in fields)
    if isinstance(value, (list, tuple)):
        items = [_replace_tensors(each, f"{name}[{at}]", replace) for at, each in enumerate(value)]
        is_same = all(new is old for new, old in zip(items, value))
        return value if is_same else type(value)(items)
    if isinstance(value, dict):
        mapping = copy.copy(value)
        for key, each in value.items():
            mapping[key] = _replace_tensors(each, f"{name}[{key!r}]", replace)
        return mapping
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for key in (each.name for each in dataclasses.fields(value) if hasattr(value, each.name)):
            member = _replace_tensors(getattr(value, key), f"{name}.{key}", replace)
            object.__setattr__(record, key, member)  # It may be frozen.
        return record
    return value


def _tensors_in(value: Any, name: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    _replace_tensors(value, name, found.setdefault)
    return found


def _as_real(tensor: Any) -> Any:
    """A complex number counts as two real ones, as it does for autograd."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _is_measurable(tensor: Any) -> bool:
    is_dense = tensor.layout == torch.strided and not tensor.is_nested
    return is_dense and _as_real(tensor).dtype in PRECISIONS


class Call:
    """The function with its arguments. Each tensor goes by a name such as "others[0]"."""

    def __init__(self, function: Callable[..., Any], inputs: Any) -> None:
        self._function, self._has_keywords = function, isinstance(inputs, Mapping)
        if isinstance(inputs, torch.Tensor):
            inputs = [inputs]
        if not self._has_keywords:
            inputs = {self._name_at(position): each for position, each in enumerate(inputs)}
        self._arguments: dict[str, Any] = dict(inputs)
        floats = {
            name: tensor
            for key, value in self._arguments.items()
            for name, tensor in _tensors_in(value, key).items()
            if (tensor.is_floating_point() or tensor.is_complex()) and tensor.numel()
        }
        if not floats:
            raise ValueError("none of the inputs is a floating-point tensor")
        wanted = {name: each for name, each in floats.items() if each.requires_grad} or floats
        self.unmeasurable = {
            name: each for name, each in wanted.items() if not _is_measurable(each)
        }
        self.checked = {
            name: _as_real(each.detach()) for name, each in wanted.items() if _is_measurable(each)
        }
        self.skipped = [
            f"{name}, which requires no gradient" for name in floats if name not in wanted
        ]
        self.gpus = sorted({each.get_device() for each in floats.values() if each.is_cuda})

    def _name_at(self, position: int) -> str:
        with log.expected(ValueError, TypeError, IndexError):
            parameter = list(inspect.signature(self._function).parameters.values())[position]
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                return str(parameter.name)
        return f"input {position}"

    def in_float64(self) -> Call:
        def widen(_: str, tensor: Any) -> Any:
            if not (tensor.is_floating_point() or tensor.is_complex()):
                return tensor
            dtype = torch.complex128 if tensor.is_complex() else torch.float64
            return tensor.detach().to(dtype).requires_grad_(tensor.requires_grad)

        wide = {key: _replace_tensors(each, key, widen) for key, each in self._arguments.items()}
        return Call(self._function, wide if self._has_keywords else list(wide.values()))

    def leaves(self, moved: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The tensors that are checked, or those in `moved`, for autograd to begin at."""
        points = {**self.checked, **(moved or {})}
        return {name: each.detach().requires_grad_() for name, each in points.items()}

    def outputs(self, leaves: Mapping[str, Any]) -> list[Any]:
        """Each call gets copies, in case it writes to them, and the same random numbers."""
        torch.default_generator.manual_seed(0)
        for number in self.gpus:
            torch.cuda.default_generators[number].manual_seed(0)

        def copy_of(name: str, tensor: Any) -> Any:
            if name not in leaves:
                return tensor.detach().clone()
            if tensor.is_complex():
                return torch.view_as_complex(leaves[name].contiguous()).clone()
            return leaves[name].clone()

        given = {key: _replace_tensors(each, key, copy_of) for key, each in self._arguments.items()}
        result = self._function(**given) if self._has_keywords else self._function(*given.values())
        outputs = (_as_real(each.to_dense()) for each in _tensors_in(result).values())
        return [each for each in outputs if each.dtype in PRECISIONS]
