"""Stops among some tensors, then at a bad call of the rasterizer, and then fails."""

import scene
import torch

import gdb_torch


def step():
    holed = torch.tensor([[1.0, 2, 3], [4, float("nan"), -2]])
    weights = torch.tensor([[1.0, 2, 3], [4, 5, 9]], requires_grad=True)
    loss = (weights * weights).sum()
    gdb_torch.breakpoint()
    scene.render(is_bad=True)
    return holed @ weights + loss


step()
