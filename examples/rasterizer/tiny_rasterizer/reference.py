"""A slow renderer in plain PyTorch that shares no code with the extension, to check it against."""

from __future__ import annotations

import math

import torch

from . import Arguments

TILE = 16


def covariances(scales: torch.Tensor, rotations: torch.Tensor) -> torch.Tensor:
    """Return [P, 3, 3] covariances. The quaternions are used as given, not normalised."""
    w, x, y, z = rotations.unbind(1)
    zero = torch.zeros_like(w)
    cross = torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], 1).view(-1, 3, 3)
    rotation = torch.eye(3).to(cross) + 2 * w[:, None, None] * cross + 2 * cross @ cross
    return rotation @ torch.diag_embed(scales**2) @ rotation.mT


def sh_basis(directions: torch.Tensor, degree: int) -> torch.Tensor:
    """Return the real spherical harmonics of unit vectors, as [P, (degree + 1) ** 2]."""
    x, y, z = directions.unbind(1)
    columns = {}
    for m in range(degree + 1):
        azimuth = torch.complex(x, y) ** m
        # Associated Legendre polynomials by recurrence; `azimuth` holds their factor sin(theta)^m.
        previous, legendre = 0 * z, 0 * z + (-1) ** m * math.prod(range(1, 2 * m, 2))
        for n in range(m, degree + 1):
            norm = (2 * n + 1) / (4 * math.pi) * math.factorial(n - m) / math.factorial(n + m)
            polar = math.sqrt(norm * (2 if m else 1)) * legendre
            columns[n, -m] = polar * azimuth.imag
            columns[n, m] = polar * azimuth.real
            following = ((2 * n + 1) * z * legendre - (n + m) * previous) / (n - m + 1)
            previous, legendre = legendre, following
    return torch.stack([columns[key] for key in sorted(columns)], 1)


def _colors(args: Arguments) -> torch.Tensor:
    if not args.sh.numel():
        return args.colors
    basis = sh_basis(torch.nn.functional.normalize(args.means3D - args.campos), args.degree)
    return (torch.einsum("pm,pmc->pc", basis, args.sh[:, : basis.shape[1]]) + 0.5).clamp(min=0)


def _project(args: Arguments) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return depths [P], centres in pixels [P, 2] and 2D covariances [P, 2, 2]."""
    size = torch.tensor([args.image_width, args.image_height])
    tan_fov = torch.tensor([args.tan_fovx, args.tan_fovy])
    points = torch.nn.functional.pad(args.means3D, (0, 1), value=1.0)
    view, clip = points @ args.viewmatrix, points @ args.projmatrix
    centers = ((clip[:, :2] / (clip[:, 3:] + 1e-7) + 1) * size - 1) / 2

    if args.cov3D_precomp.numel():
        cov3d = args.cov3D_precomp[:, [0, 1, 2, 1, 3, 4, 2, 4, 5]].view(-1, 3, 3)
    else:
        cov3d = covariances(args.scales * args.scale_modifier, args.rotations)
    slopes = (view[:, :2] / view[:, 2:3]).clamp(-1.3 * tan_fov, 1.3 * tan_fov)
    jacobian = torch.cat([torch.eye(2).expand(len(view), 2, 2), -slopes[:, :, None]], 2)
    jacobian = jacobian * (size / (2 * tan_fov) / view[:, 2:3])[:, :, None]
    to_pixels = jacobian @ args.viewmatrix[:3, :3].T
    return view[:, 2], centers, to_pixels @ cov3d @ to_pixels.mT + 0.3 * torch.eye(2)


def render(args: Arguments) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the guarded rasterizer's image [3, H, W] and radii [P], computed on the CPU.

    Autograd can differentiate the image.
    """
    args = args.to("cpu")
    height, width = args.image_height, args.image_width
    depths, centers, cov2d = _project(args)
    det = cov2d[:, 0, 0] * cov2d[:, 1, 1] - cov2d[:, 0, 1] ** 2
    mid = (cov2d[:, 0, 0] + cov2d[:, 1, 1]) / 2
    radii = (3 * (mid + (mid**2 - det).clamp(min=0.1).sqrt()).sqrt()).ceil()

    grid = torch.tensor([math.ceil(width / TILE), math.ceil(height / TILE)])
    first = ((centers - radii[:, None]) / TILE).floor().clamp(min=0).minimum(grid)
    last = ((centers + radii[:, None] + TILE - 1) / TILE).floor().clamp(min=0).minimum(grid)
    visible = (depths > 0.2) & (det != 0) & radii.isfinite() & (radii > 0) & (last > first).all(1)

    pixels = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1)
    tiles = (pixels / TILE).floor()
    colors = _colors(args)
    image = torch.zeros(len(pixels), 3)
    transmittance = torch.ones(len(pixels))
    active = torch.ones(len(pixels), dtype=torch.bool)
    order = depths.sort(stable=True).indices
    for i in order[visible[order]]:
        offsets = pixels - centers[i]
        exponent = -0.5 * (offsets @ cov2d[i].inverse() * offsets).sum(1)
        alpha = (args.opacity[i] * exponent.exp()).clamp(max=0.99)
        covered = ((tiles >= first[i]) & (tiles < last[i])).all(1)
        alpha = alpha.masked_fill(~covered | (exponent > 0) | (alpha < 1 / 255), 0)
        active &= transmittance * (1 - alpha) >= 1e-4
        alpha = alpha.masked_fill(~active, 0)
        image += (alpha * transmittance)[:, None] * colors[i]
        transmittance = transmittance * (1 - alpha)
    image += transmittance[:, None] * args.background
    return image.T.reshape(3, height, width), radii.masked_fill(~visible, 0).int()
