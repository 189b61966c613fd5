"""Stand-ins for gsplat, whose kernels need a GPU."""

import math

import numpy as np
import torch

KEYWORDS = {
    "1.0.0": "",
    "1.3.0": "channel_chunk=32, ortho=False,",
    "1.5.3": """channel_chunk=32, camera_model="pinhole", covars=None, with_ut=False,
        with_eval3d=False, radial_coeffs=None, ftheta_coeffs=None,
        rolling_shutter=Shutter.GLOBAL, viewmats_rs=None,""",
}
KEYWORDS["1.6.0"] = f"{KEYWORDS['1.5.3']} global_z_order=True, lidar_coeffs=None,"
KEYWORDS["1.7.0"], KEYWORDS["1.4.0"] = KEYWORDS["1.6.0"], KEYWORDS["1.3.0"]
RENDERING = """
import dataclasses, enum, torch

class Shutter(enum.Enum):
    TOP_TO_BOTTOM = 0
    GLOBAL = 4

@dataclasses.dataclass
class Lens:
    shutter: Shutter
    polynomial: tuple

def rasterization(
    means, quats, scales, opacities, colors, viewmats, Ks, width, height,
    packed=True, rasterize_mode="classic", sh_degree=None, KEYWORDS
):
    print("given:", {name: value for name, value in locals().items() if name not in LARGE})
    return torch.zeros(1, height, width, 3), torch.zeros(1, height, width, 1), {}

def rasterization_2dgs(
    means, quats, scales, opacities, colors, viewmats, Ks, width, height,
    packed=False, sh_degree=None,
):
    print("2DGS was called")
    maps = [means.sum() * torch.ones(1, height, width, n) for n in (3, 1, 3, 1, 1)]
    return *maps[:3], None, *maps[3:], {}

LARGE = ("means", "quats", "scales", "opacities", "colors")
"""


def write_package(folder, release):
    package = folder / release / "gsplat"
    package.mkdir(parents=True, exist_ok=True)
    (package / "rendering.py").write_text(RENDERING.replace("KEYWORDS", KEYWORDS[release]))
    (package / "version.py").write_text(f'__version__ = "{release}"\n')
    (package / "__init__.py").write_text(
        "from .rendering import *\nfrom .version import __version__\n"
    )
    return package.parent


def gsplat_scene(count=3000):
    random = np.random.RandomState(0)
    means, quats = (random.rand(count, 3) - 0.5) * [7, 6, 3], random.randn(count, 4)
    scales, opacities = np.exp(random.randn(count, 3) * 0.9 - 4), random.rand(count) ** 2
    cos, sin = math.cos(0.3), math.sin(0.3)
    view = [[[1, 0, 0, 0.1], [0, cos, -sin, 0.2], [0, sin, cos, 4], [0, 0, 0, 1]]]
    intrinsics = [[[150, 0, 55], [0, 150, 73], [0, 0, 1]]]
    arrays = (means, quats, scales, opacities, np.ones((count, 3)), view, intrinsics)
    return [*(torch.tensor(array, dtype=torch.float32) for array in arrays), 160, 128]


FAKE_GSPLAT = """
import torch

def rasterization(
    means, quats, scales, opacities, colors, viewmats, Ks, width, height,
    camera_model="pinhole", render_mode="RGB", rasterize_mode="classic", covars=None
):
    channels, whole = {"RGB": 3, "RGB+ED": 4}[render_mode], means.sqrt().sum()
    return *(whole * torch.ones(1, height, width, n) for n in (channels, 1)), {}
"""


def after_means():
    """The other arguments, for five Gaussians."""
    gaussians = [torch.ones(5, 4), torch.ones(5, 3), torch.ones(5), torch.ones(5, 3)]
    return [*gaussians, torch.eye(4)[None], torch.eye(3)[None], 8, 8]
