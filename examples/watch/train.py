"""Fits the example's scene, until a bug makes one scale infinite.

With examples/rasterizer installed: gdb-torch run --watch -- python train.py 300
"""

import sys

import torch
from tiny_rasterizer import WITH_CUDA, render, scenes

BAD_STEP = int(sys.argv[1])

args = scenes.healthy("cuda" if WITH_CUDA else "cpu", count=100, width=32, height=32)
target = render(args).flip(2)
log_scales = args.scales.log().requires_grad_()
optimiser = torch.optim.Adam([log_scales], lr=0.01)
for step in range(2, BAD_STEP + 10):  # The target was the first call.
    if step == BAD_STEP:
        log_scales.data[17, 0] = 100
    loss = (render(args._replace(scales=log_scales.exp())) - target).abs().mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
print("finished")
