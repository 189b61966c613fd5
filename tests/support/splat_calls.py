"""Arguments for a rasterizer's call, in the forms that Inria's and its forks take."""

import math

import pytest
import torch

import gdb_torch
from tests.support.splat_files import rules


def backward_arguments(tiny, args):
    count, image, radii, geometry, binning, pixels = tiny.rasterize(args)
    inputs = [args.background, args.means3D, radii, args.colors, *args[4:12]]
    return [*inputs, torch.ones_like(image), *args[14:17], geometry, count, binning, pixels, False]


NAN = float("nan")


def mip(a):
    return [*a[:12], 0.1, torch.zeros(a.image_height, a.image_width, 2), *a[12:]]


def step(tiny, args, weight=1.0):
    means = args.means3D.clone().requires_grad_()
    image = tiny.render(args._replace(means3D=means))
    (image * weight).sum().backward()
    return image.detach(), means.grad


def nan_in(tensor, index):
    tensor = tensor.clone()
    tensor[index] = float("nan")
    return tensor


def bad_call(gsplat, folder, arguments, **keywords):
    """What the watch raises, given a colour that is NaN."""
    arguments[4][2] = math.nan
    with pytest.raises(gdb_torch.BadCall) as caught, gdb_torch.watch(folder):
        gsplat.rasterization(*arguments, **keywords)
    assert ("non-finite", "colors", [2]) in rules(caught.value.report)
    return caught.value
