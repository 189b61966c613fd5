"""A forward and backward step with the watch, beside the same without it.

It needs a GPU, and a release build of diff_gaussian_rasterization or of gsplat.
Usage: python benchmarks/watch.py [inria|gsplat [COUNT]]
"""

from __future__ import annotations

import sys
from contextlib import contextmanager
from functools import partial
from typing import Any, Callable, Iterator

import torch
from measuring import paired

import gdb_torch

WIDTH, HEIGHT, FOCAL = 1920, 1080, 1600.0
STEPS, ROUNDS = 50, 3
LOOPS = ("that read their loss", "that never wait", "that only call an optimiser")


def inria(means: Any, quats: Any, scales: Any, opacities: Any, sh: Any) -> Callable[[], Any]:
    from diff_gaussian_rasterization import GaussianRasterizationSettings, GaussianRasterizer

    view, origin = torch.eye(4), torch.zeros(3)
    tangents = WIDTH / 2 / FOCAL, HEIGHT / 2 / FOCAL
    projection = torch.diag(torch.tensor([1 / tangents[0], 1 / tangents[1], 1, 0]))
    projection[2, 3], projection[3, 2] = 1, -0.01
    values = [HEIGHT, WIDTH, *tangents, origin, 1.0, view, projection, 3, origin]
    switches = [False] * (len(GaussianRasterizationSettings._fields) - len(values))
    rasterizer = GaussianRasterizer(GaussianRasterizationSettings(*values, *switches))
    centres = torch.zeros_like(means)
    return lambda: rasterizer(means, centres, opacities[:, None], sh, None, scales, quats)[0]


def gsplat(*parameters: Any) -> Callable[[], Any]:
    import gsplat

    view = torch.eye(4)[None]
    intrinsics = torch.tensor([[[FOCAL, 0, WIDTH / 2], [0, FOCAL, HEIGHT / 2], [0, 0, 1]]])
    return lambda: gsplat.rasterization(
        *parameters, view, intrinsics, WIDTH, HEIGHT, sh_degree=3, packed=False
    )[0]


def scene(name: str, size: int) -> tuple[list[Any], Callable[[], Any]]:
    """The parameters of random Gaussians, and a function that renders them."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        means = (torch.rand(size, 3) - 0.5) * torch.tensor([8, 4.5, 4]) + torch.tensor([0, 0, 6])
        quats = torch.nn.functional.normalize(torch.randn(size, 4))
        scales, sh = (torch.randn(size, 3) * 0.7 - 5.7).exp(), torch.randn(size, 16, 3) / 4
        parameters = [
            each.requires_grad_() for each in (means, quats, scales, torch.rand(size), sh)
        ]
        return parameters, {"inria": inria, "gsplat": gsplat}[name](*parameters)


@contextmanager
def warmed(watching: Any, action: Callable[[], None]) -> Iterator[None]:
    """Starting a watch leaves the GPU idle for a while, which would slow the first steps."""
    with watching:
        action()
        yield


def main(name: str = "inria", count: str = "1000000") -> None:
    size = int(count)
    parameters, render = scene(name, size)

    optimiser = torch.optim.SGD(parameters, lr=0)

    def steps(loop: str) -> None:
        for _ in range(STEPS):
            loss = render().mean()
            optimiser.zero_grad()
            loss.backward()
            if loop == "that read their loss":  # As gaussian-splatting's and gsplat's trainers do.
                loss.item()
            if loop == "that only call an optimiser":
                optimiser.step()
        torch.cuda.synchronize()

    for late in (False, True):
        watching = gdb_torch.watch(late=late)
        for loop in LOOPS:
            title = f"{STEPS} steps {loop}, {name}, {size:,} Gaussians, {late=}"
            action = partial(steps, loop)
            paired(title, action, action, ROUNDS, around_ours=partial(warmed, watching, action))
        assert watching.calls == 2 * len(LOOPS) * STEPS * (ROUNDS + 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
