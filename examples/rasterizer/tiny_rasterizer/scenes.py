"""Cameras and seeded scenes. Each scene is built on the CPU, so every device gets the same one."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

from . import Arguments
from .reference import covariances


@dataclass(frozen=True)
class Camera:
    """A pinhole camera looking along +z with y down. A world point p is at R p + T in its frame."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    R: torch.Tensor
    T: torch.Tensor
    near: float = 0.02
    far: float = 1000.0

    def view(self) -> torch.Tensor:
        """Return the world-to-camera matrix."""
        matrix = torch.eye(4)
        matrix[:3, :3], matrix[:3, 3] = self.R, self.T
        return matrix

    def projection(self) -> torch.Tensor:
        """Return the camera-to-clip matrix."""
        depth = self.far / (self.far - self.near)
        return torch.tensor(
            [
                [2 * self.fx / self.width, 0, 2 * self.cx / self.width - 1, 0],
                [0, 2 * self.fy / self.height, 2 * self.cy / self.height - 1, 0],
                [0, 0, depth, -self.near * depth],
                [0, 0, 1, 0],
            ]
        )


def orbit_camera(width: int, height: int, distance: float = 4.0, tilt: float = 0.8) -> Camera:
    """Return a camera that faces the origin, turned by `tilt` radians about the x axis."""
    cos, sin = math.cos(tilt), math.sin(tilt)
    R = torch.tensor([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
    T = torch.tensor([0, 0, distance])
    return Camera(width, height, width, width, width / 2, height / 2, R, T)


def arguments(
    camera: Camera, means3D: torch.Tensor, opacity: torch.Tensor, **overrides: object
) -> Arguments:
    """Return the rasterizer's arguments. Optional inputs not named in `overrides` are absent."""
    absent = torch.empty(0)
    return Arguments(
        background=torch.tensor([0.05, 0.06, 0.1]),
        means3D=means3D,
        colors=absent,
        opacity=opacity,
        scales=absent,
        rotations=absent,
        scale_modifier=1.0,
        cov3D_precomp=absent,
        viewmatrix=camera.view().T,
        projmatrix=(camera.projection() @ camera.view()).T,
        tan_fovx=camera.width / (2 * camera.fx),
        tan_fovy=camera.height / (2 * camera.fy),
        image_height=camera.height,
        image_width=camera.width,
        sh=absent,
        degree=0,
        campos=-camera.R.T @ camera.T,
        prefiltered=False,
        debug=False,
    )._replace(**overrides)


def with_covariances(args: Arguments) -> Arguments:
    """Replace the scales and rotations by the covariances they stand for."""
    rows, columns = torch.triu_indices(3, 3)
    packed = covariances(args.scales * args.scale_modifier, args.rotations)[:, rows, columns]
    return args._replace(scales=torch.empty(0), rotations=torch.empty(0), cov3D_precomp=packed)


def healthy(
    device: str = "cpu",
    *,
    count: int = 2000,
    width: int = 320,
    height: int = 240,
    degree: int | None = None,
    seed: int = 0,
) -> Arguments:
    """Return a rainbow torus, with SH of the given degree or else precomputed colours."""
    generator = torch.Generator().manual_seed(seed)

    def uniform(low: float, high: float, *shape: int) -> torch.Tensor:
        return low + (high - low) * torch.rand(count, *shape, generator=generator)

    around, across = uniform(0, 2 * math.pi, 2).unbind(1)
    reach = 1.1 + 0.35 * across.cos()
    means = torch.stack([reach * around.cos(), reach * around.sin(), 0.35 * across.sin()], 1)
    hue = 0.55 + 0.45 * (around[:, None] + torch.arange(3) * 2 * math.pi / 3).cos()
    colors = hue * (0.65 - 0.35 * across.sin()[:, None])
    args = arguments(
        orbit_camera(width, height),
        means,
        opacity=uniform(0.3, 1, 1),
        scales=uniform(0.035, 0.08, 3),
        rotations=torch.nn.functional.normalize(uniform(-1, 1, 4)),
    )
    if degree is None:
        return args._replace(colors=colors).to(device)
    sh = uniform(-0.2, 0.2, (degree + 1) ** 2, 3)
    sh[:, 0] = (colors - 0.5) * 2 * math.sqrt(math.pi)
    return args._replace(sh=sh, degree=degree).to(device)


def broken(device: str = "cpu", *, seed: int = 0) -> Arguments:
    """Return the torus with 36 indefinite covariances and 3 NaN means.

    The bug is a sharpening step that subtracts a filter's variance from every covariance. It is
    harmless except for the needles, which are thinner than the filter along two axes.
    """
    args = healthy(seed=seed)
    chosen = torch.randperm(len(args.means3D), generator=torch.Generator().manual_seed(seed))
    needles, lost = chosen[:36], chosen[36:39]
    args.scales[needles] = torch.tensor([0.005, 0.005, 0.04])
    args.means3D[lost] = math.nan
    args = with_covariances(args)
    args.cov3D_precomp[:, [0, 3, 5]] -= 0.03**2
    return args.to(device)


def indefinite(device: str = "cpu", *, count: int = 10_000, seed: int = 0) -> Arguments:
    """Return Gaussians with six random numbers for a covariance: few are positive definite."""
    R = torch.tensor(
        [
            [0.993872, 0.0, -0.110538],
            [-0.000874, 0.999969, -0.007860],
            [0.110534, 0.007908, 0.993841],
        ]
    )
    T = torch.tensor([-0.29753, -1.25816, 0.28181])
    camera = Camera(1366, 768, 736.53, 736.44, 682.75, 512.0, R, T)
    generator = torch.Generator().manual_seed(seed)
    means, cov, opacity, colors = (torch.rand(count, n, generator=generator) for n in (3, 6, 1, 3))
    return arguments(camera, means, opacity, colors=colors, cov3D_precomp=cov - 0.5).to(device)
