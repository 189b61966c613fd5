"""The quick test of a watched call, where its tensors are. A hit is only a reason to look."""

from __future__ import annotations

import math
from typing import Any, Iterable

import torch

_PER_GAUSSIAN = {
    "colors": 0,
    "opacity": 1,
    "scales": 0,
    "rotations": 4,
    "cov3D_precomp": 6,
    "sh": 0,
}
_SLACK = 32 * 2.0**-23


def is_misshapen(named: dict[str, Any]) -> bool:
    """From devices, dtypes and shapes alone, for the arguments of Inria's entry points."""
    present = {
        n: t for n, t in named.items() if isinstance(t, torch.Tensor) and t.numel() and t.dim()
    }
    if "means3D" not in present or len({tensor.device for tensor in present.values()}) > 1:
        return True
    if any(t.is_floating_point() and t.dtype != torch.float32 for t in present.values()):
        return True
    count = len(present["means3D"])
    for name, width in _PER_GAUSSIAN.items():
        shape = present[name].shape if name in present else (count, width)
        if shape[0] != count or width not in (0, math.prod(shape[1:])):
            return True
    sh, degree = present.get("sh"), named.get("degree", 0)
    return sh is not None and (sh.dim() != 3 or sh.shape[1] < (degree + 1) ** 2)


def floats(values: Iterable[Any]) -> list[Any]:
    return [
        value._values() if value.is_sparse else value
        for value in values
        if isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel()
    ]


def measure(values: Iterable[Any]) -> Any:
    """A number for each tensor, finite only if it is. It does not wait for the device.

    A sum of finite numbers may overflow, which only leads to a closer look. The device is idle
    while this runs, so it makes as few calls as it can.
    """
    tensors = floats(values)
    if torch.is_grad_enabled():
        tensors = [tensor.detach() for tensor in tensors]
    if not tensors:
        return torch.zeros(0)
    norms = torch._foreach_norm(tensors, 1)
    try:
        return torch.stack(norms)
    except RuntimeError:  # They are on several devices.
        return torch.stack([norm.double().cpu() for norm in norms])


def with_definiteness(measured: Any, covariances: Any) -> Any:
    if not floats([covariances]) or covariances.numel() % 6:
        return measured
    return measured + _definiteness(covariances.detach().reshape(-1, 6)).to(measured.device)


def _definiteness(covariances: Any) -> Any:
    """NaN unless all pass Sylvester's criterion, with the slack of the full rule."""
    entries = covariances.double()
    entries = entries / entries.abs().amax(1, keepdim=True).clamp(min=1e-300)
    xx, xy, xz, yy, yz, zz = entries.unbind(1)
    xx, yy, zz = xx + _SLACK, yy + _SLACK, zz + _SLACK
    minor = xx * yy - xy * xy
    determinant = zz * minor + 2 * xy * xz * yz - xx * yz * yz - yy * xz * xz
    return torch.stack([xx, minor, determinant]).min().log() * 0


def is_bad(measured: Any) -> bool:
    return not math.isfinite(sum(measured.tolist()))
