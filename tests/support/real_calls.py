"""One seeded scene, as each real rasterizer takes it. scripts/real_rasterizer.py renders it."""

import numpy as np
import torch

from tests.support.fake_gsplat import gsplat_scene

WIDTH, HEIGHT, FOCAL = 160, 128, 150
HIDDEN = 2  # This Gaussian is behind the camera, so its colour changes no pixel.
PIXELS = [(80, 64), (33, 100), (121, 17)]


def gaussians(device="cpu", count=3000):
    means, quats, scales, opacities, _, view, intrinsics, *_ = gsplat_scene(count)
    means[HIDDEN, 2] = -50
    sh = torch.tensor(np.random.RandomState(1).randn(count, 16, 3) * 0.3, dtype=torch.float32)
    opacities[::7] = 1  # These reach the cap on alpha.
    named = {
        "means": means,
        "quats": torch.nn.functional.normalize(quats),
        "scales": scales * 3,
        "opacities": opacities,
        "sh": sh,
        "view": view[0],
        "intrinsics": intrinsics[0],
    }
    return {name: tensor.to(device) for name, tensor in named.items()}


def like_inria(scene, profile, degree=3, antialiasing=False, with_transforms=False):
    """The arguments of every fork's forward call, by name. A profile's `calls` picks its own."""
    view, absent = scene["view"], scene["view"].new_empty(0)
    tangents = WIDTH / 2 / FOCAL, HEIGHT / 2 / FOCAL
    lens = torch.diag(torch.tensor([1 / tangents[0], 1 / tangents[1], 1, 0]))
    lens[3, 2], lens[2, 3] = 1, -0.01
    offsets = np.random.RandomState(2).rand(HEIGHT, WIDTH, 2) - 0.5
    is_split = profile in ("fastgs", "3dgs_accel")
    named = {
        "background": view.new_tensor([0.1, 0.2, 0.3]),
        "means3D": scene["means"],
        "opacity": scene["opacities"][:, None],
        "scales": scene["scales"][:, : 2 if profile == "2dgs" else 3].contiguous(),
        "rotations": scene["quats"],
        "dc": scene["sh"][:, :1].contiguous(),
        "sh": scene["sh"][:, 1:].contiguous() if is_split else scene["sh"],
        "viewmatrix": view.T,
        "projmatrix": (lens.to(view) @ view).T,
        "campos": -view[:3, :3].T @ view[:3, 3],
        "metric_map": view.new_zeros(HEIGHT * WIDTH, dtype=torch.int32),
        "subpixel_offset": view.new_tensor(offsets),
        "tile_mask": absent.bool(),
        **dict.fromkeys(("colors", "cov3D_precomp", "transMat_precomp"), absent),
        **dict.fromkeys(("prefiltered", "debug", "get_flag"), False),
        **dict(zip(("tan_fovx", "tan_fovy"), tangents)),
        **{"image_width": WIDTH, "image_height": HEIGHT, "degree": degree},
        **{"scale_modifier": 1.0, "kernel_size": 0.1, "mult": 0.5, "antialiasing": antialiasing},
    }
    if with_transforms:  # Each is an ellipse in the image, whose sizes are its scales.
        transforms = view.new_zeros(len(scene["means"]), 9)
        transforms[:, [0, 4]] = 30 * scene["scales"][:, :2]
        transforms[:, [2, 5]] = 25 * scene["means"][:, :2] + 70
        transforms[:, 8], transforms[:, 6] = 1, scene["quats"][:, 0] / 50
        named.update(transMat_precomp=transforms, scales=absent, rotations=absent)
    return named


def like_gsplat(scene, batch=False, surfels=False):
    """The positional arguments. A batch has two scenes of two cameras, and colours with no SH."""
    rows = [scene[name] for name in ("means", "quats", "scales", "opacities", "sh")]
    view, intrinsics = scene["view"][None], scene["intrinsics"][None]
    if batch:
        rows[4] = (rows[4][:, 0] + 0.5).abs()
        rows = [each.unflatten(0, (2, -1)) for each in rows]
        view, intrinsics = view.repeat(2, 2, 1, 1), intrinsics.repeat(2, 2, 1, 1)
        view[:, :, 0, 3] += view.new_tensor([[0, 0.3], [0.6, -0.4]])
    if batch and surfels:  # Its 2DGS needs colours for each camera, so each scene gets just one.
        rows[4], view, intrinsics = rows[4][:, None], view[:, :1], intrinsics[:, :1]
    return [*rows, view, intrinsics, WIDTH, HEIGHT]
