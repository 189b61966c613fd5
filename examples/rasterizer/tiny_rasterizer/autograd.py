"""The forward and backward passes, joined for autograd."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch.autograd.function import once_differentiable

from . import _C

if TYPE_CHECKING:
    from . import Arguments

DIFFERENTIABLE = ("colors", "opacity", "means3D", "cov3D_precomp", "sh", "scales", "rotations")
_CONSTANT = ("background", "viewmatrix", "projmatrix", "campos")


class _Render(torch.autograd.Function):
    """Takes the arguments, then their DIFFERENTIABLE tensors again for autograd to see.

    Those are in the order in which the backward pass returns their gradients.
    """

    @staticmethod
    def forward(ctx: Any, args: Arguments, *inputs: torch.Tensor) -> torch.Tensor:
        ctx.num_rendered, color, *state = _C.rasterize_gaussians(*args)
        # Autograd frees the tensors it saves, and notices if one is changed in place.
        ctx.save_for_backward(*state, *inputs, *(getattr(args, name) for name in _CONSTANT))
        ctx.scalars = args._replace(**dict.fromkeys(DIFFERENTIABLE + _CONSTANT))
        return color

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dL_dout_color: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        radii, geom_buffer, binning_buffer, img_buffer, *tensors = ctx.saved_tensors
        args = ctx.scalars._replace(**dict(zip(DIFFERENTIABLE + _CONSTANT, tensors)))
        _, *gradients = _C.rasterize_gaussians_backward(
            args.background,
            args.means3D,
            radii,
            args.colors,
            args.scales,
            args.rotations,
            args.scale_modifier,
            args.cov3D_precomp,
            args.viewmatrix,
            args.projmatrix,
            args.tan_fovx,
            args.tan_fovy,
            dL_dout_color,
            args.sh,
            args.degree,
            args.campos,
            geom_buffer,
            ctx.num_rendered,
            binning_buffer,
            img_buffer,
            args.debug,
        )
        return None, *map(_shaped_like, gradients, tensors)


def _shaped_like(gradient: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """Opacity can be [P] or [P, 1], and an absent input is any empty tensor on any device."""
    return gradient.view_as(tensor) if tensor.numel() else torch.zeros_like(tensor)


def render(arguments: Arguments) -> torch.Tensor:
    """Return the image [3, H, W], which autograd can differentiate once in the Gaussians.

    Raises ValueError if the background or the camera requires a gradient.
    """
    for name in _CONSTANT:
        if torch.is_grad_enabled() and getattr(arguments, name).requires_grad:
            raise ValueError(f"render is not differentiable in {name}; detach it")
    return _Render.apply(arguments, *(getattr(arguments, name) for name in DIFFERENTIABLE))
