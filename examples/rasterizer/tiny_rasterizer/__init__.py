"""A small tile-based Gaussian-splatting rasterizer for CPU and CUDA, with gradients."""

from __future__ import annotations

from typing import NamedTuple

import torch  # Loads the libraries that _C links against.

from . import _C
from .autograd import render

__all__ = ["WITH_CUDA", "Arguments", "Rendering", "rasterize", "render", "set_guarded"]

WITH_CUDA: bool = _C.with_cuda


class Arguments(NamedTuple):
    """The arguments of `_C.rasterize_gaussians`, for P Gaussians. Tensors are float32.

    Give either `colors` or `sh`, and either `scales` and `rotations` or `cov3D_precomp`.
    An absent input is an empty tensor.
    """

    background: torch.Tensor  # [3]
    means3D: torch.Tensor  # [P, 3]
    colors: torch.Tensor  # [P, 3]
    opacity: torch.Tensor  # [P, 1], activated
    scales: torch.Tensor  # [P, 3], activated
    rotations: torch.Tensor  # [P, 4] as w, x, y, z; the caller normalises them
    scale_modifier: float
    cov3D_precomp: torch.Tensor  # [P, 6] as xx, xy, xz, yy, yz, zz
    viewmatrix: torch.Tensor  # [4, 4], world to camera, transposed
    projmatrix: torch.Tensor  # [4, 4], world to clip space, transposed
    tan_fovx: float
    tan_fovy: float
    image_height: int
    image_width: int
    sh: torch.Tensor  # [P, M, 3] with M >= (degree + 1) ** 2
    degree: int
    campos: torch.Tensor  # [3]
    prefiltered: bool  # Treat a Gaussian behind the near plane as an error.
    debug: bool  # On CUDA, wait for each stage and raise if it failed.

    def to(self, device: str | torch.device) -> Arguments:
        """Move the tensors to `device`. UndefinedTensor inputs stay where they are."""
        optional = ("colors", "scales", "rotations", "cov3D_precomp", "sh")
        moved = {
            name: value.to(device)
            for name, value in self._asdict().items()
            if isinstance(value, torch.Tensor) and (value.numel() or name not in optional)
        }
        return self._replace(**moved)


class Rendering(NamedTuple):
    """The results of `_C.rasterize_gaussians`. src/buffers.h describes the byte buffers."""

    num_rendered: int  # Intersections of Gaussians with tiles.
    color: torch.Tensor  # [3, H, W]
    radii: torch.Tensor  # [P] int32, 0 where culled
    geom_buffer: torch.Tensor
    binning_buffer: torch.Tensor
    img_buffer: torch.Tensor


def rasterize(arguments: Arguments) -> Rendering:
    """Render on the device that holds the arguments."""
    return Rendering(*_C.rasterize_gaussians(*arguments))


def set_guarded(guarded: bool) -> None:
    """Choose whether to cull Gaussians whose projected radius is not finite and positive.

    The guard starts on. With it off, a Gaussian with a NaN radius crashes the process.
    """
    _C.set_guarded(guarded)
