"""A call of four Gaussians, in the form that Inria's rasterizer takes."""

import rasterizer
import torch


def render(is_bad):
    means = torch.tensor([[0.0, 0, 2], [0.5, 0, 3], [0, 0.5, 4], [0, 0, -1]])
    colors = (torch.arange(12.0) / 16).reshape(3, 4).T  # It is not contiguous.
    if is_bad:
        colors[2, 1] = float("nan")
    projection = torch.tensor([[1.0, 0, 0, 0], [0, 2, 0, 0], [0, 0, 1, 1], [0, 0, -0.125, 0]])
    arguments = {
        "background": torch.tensor([0.25, 0.5, 1]),
        "means3D": means,
        "colors": colors,
        "opacity": torch.full((4, 1), 0.75),
        "scales": torch.full((4, 3), 0.125),
        "rotations": torch.tensor([1.0, 0, 0, 0]).repeat(4, 1),
        "scale_modifier": 1.0,
        "cov3D_precomp": torch.empty(0),
        "viewmatrix": torch.eye(4),
        "projmatrix": projection,
        "tan_fovx": 1.0,
        "tan_fovy": 0.5,
        "image_height": 32,
        "image_width": 48,
        "sh": torch.empty(0),
        "degree": 0,
        "campos": torch.zeros(3),
        "prefiltered": False,
        "debug": False,
    }
    rasterizer.rasterize_gaussians(*arguments.values())
