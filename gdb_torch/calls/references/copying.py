"""Copies of a call's tensors that keep their strides, and share memory as they do."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch


def widened(tensor: Any) -> Any:
    """A copy in double precision, or a plain copy if it has integers."""
    if tensor.is_complex():
        return tensor.to(torch.complex128, copy=True)
    return tensor.to(torch.float64, copy=True) if tensor.is_floating_point() else tensor.clone()


def remade(tensors: Sequence[Any], change: Callable[[Any], Any]) -> list[Any]:
    """`change` makes a new tensor from all the elements that some of them span, in one row."""
    groups: dict[tuple[Any, ...], list[int]] = {}
    for at, each in enumerate(tensors):
        start = each.data_ptr() - each.storage_offset() * each.element_size()
        key = (start, each.dtype, each.device) if each.numel() else (at,)
        groups.setdefault(key, []).append(at)
    copies = list(tensors)
    for positions in groups.values():
        sharing = [tensors[at].detach() for at in positions]
        start = min(each.storage_offset() for each in sharing)
        span = max(each.storage_offset() + span_of(each) for each in sharing) - start
        row = change(sharing[0].as_strided([span], [1], start))
        for at, each in zip(positions, sharing):
            offset = each.storage_offset() - start
            copies[at] = row.as_strided(each.shape, each.stride(), offset).detach()
    return copies


def span_of(tensor: Any) -> int:
    """How many elements fit from its first to its last."""
    steps = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return int(steps + 1 if tensor.numel() else 0)
