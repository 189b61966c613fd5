"""gsplat's releases and modes: its model, and replaying its calls.

Its kernels need a GPU, so a package with each release's keywords stands for it here.
"""

import importlib
import math
import sys

import numpy as np
import pytest
import torch
from harness import GDB_TORCH, run
from splat_files import inspect, report, rules

import gdb_torch

KEYWORDS = {
    "1.0.0": "",
    "1.3.0": "channel_chunk=32, ortho=False,",
    "1.5.3": """channel_chunk=32, camera_model="pinhole", covars=None, with_ut=False,
        with_eval3d=False, radial_coeffs=None, ftheta_coeffs=None,
        rolling_shutter=Shutter.GLOBAL, viewmats_rs=None,""",
}
KEYWORDS["1.6.0"] = f"{KEYWORDS['1.5.3']} global_z_order=True, lidar_coeffs=None,"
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
    packed=True, rasterize_mode="classic", KEYWORDS
):
    print("given:", {name: value for name, value in locals().items() if name not in LARGE})
    return torch.zeros(1, height, width, 3), torch.zeros(1, height, width, 1), {}

LARGE = ("means", "quats", "scales", "opacities", "colors")
"""


def write_package(folder, release):
    package = folder / release / "gsplat"
    package.mkdir(parents=True, exist_ok=True)
    (package / "rendering.py").write_text(RENDERING.replace("KEYWORDS", KEYWORDS[release]))
    (package / "version.py").write_text(f'__version__ = "{release}"\n')
    (package / "__init__.py").write_text(
        "from .rendering import rasterization\nfrom .version import __version__\n"
    )
    return package.parent


@pytest.fixture
def install(tmp_path, monkeypatch):
    def forget():
        return {n: sys.modules.pop(n) for n in list(sys.modules) if n.split(".")[0] == "gsplat"}

    def install(release):
        monkeypatch.syspath_prepend(write_package(tmp_path, release))
        return importlib.import_module("gsplat")

    real = forget()
    yield install
    forget()
    sys.modules.update(real)


def scene(count=3000):
    random = np.random.RandomState(0)
    means, quats = (random.rand(count, 3) - 0.5) * [7, 6, 3], random.randn(count, 4)
    scales, opacities = np.exp(random.randn(count, 3) * 0.9 - 4), random.rand(count) ** 2
    cos, sin = math.cos(0.3), math.sin(0.3)
    view = [[[1, 0, 0, 0.1], [0, cos, -sin, 0.2], [0, sin, cos, 4], [0, 0, 0, 1]]]
    intrinsics = [[[150, 0, 55], [0, 150, 73], [0, 0, 1]]]
    arrays = (means, quats, scales, opacities, np.ones((count, 3)), view, intrinsics)
    return [*(torch.tensor(array, dtype=torch.float32) for array in arrays), 160, 128]


def stopped(gsplat, folder, arguments, **keywords):
    """What the watch raises, given a colour that is NaN."""
    arguments[4][2] = math.nan
    with pytest.raises(gdb_torch.BadCall) as caught, gdb_torch.watch(folder):
        gsplat.rasterization(*arguments, **keywords)
    assert ("non-finite", "colors", [2]) in rules(caught.value.report)
    return caught.value


# The Gaussians with a radius, and the intersections, that each real release gave on a GPU.
@pytest.mark.parametrize(
    ("release", "mode", "packed", "real"),
    [
        ("1.0.0", "classic", False, (1237, 3381)),
        ("1.0.0", "antialiased", True, (1242, 3416)),
        ("1.3.0", "classic", False, (1236, 3380)),
        ("1.5.3", "classic", True, (1137, 2419)),
        ("1.5.3", "antialiased", True, (1096, 2296)),
    ],
)
def test_the_model_follows_the_release_and_the_mode(install, tmp_path, release, mode, packed, real):
    error = stopped(install(release), tmp_path, scene(), rasterize_mode=mode, packed=packed)
    prediction = report(error.snapshot)["prediction"]
    assert (prediction["visible"], prediction["intersections"]) == real


@pytest.mark.parametrize(
    ("release", "keywords", "reason"),
    [
        ("1.6.0", {}, "no model of gsplat 1.6"),
        ("1.3.0", {"ortho": True}, "only the usual projection"),
        ("1.5.3", {"with_eval3d": True}, "only the usual projection"),
        ("1.5.3", {"camera_model": "lidar"}, "only the usual projection"),
    ],
)
def test_what_is_not_modelled_is_said(install, tmp_path, release, keywords, reason):
    error = stopped(install(release), tmp_path, scene(9), **keywords)
    assert error.report["prediction"] is None and reason in inspect(error.snapshot).text


def test_the_release_is_found_at_a_stop(gdb, tmp_path):
    source = write_package(tmp_path, "1.6.0") / "gsplat/stages.py"
    source.write_text("def rasterization(means, quats, scales, viewmats, Ks, stop): stop()")
    gdb.start(f"""
        import runpy
        function = runpy.run_path({str(source)!r})["rasterization"]
        camera = torch.eye(4)[None], torch.eye(3)[None]
        function(*(torch.ones(5, n) for n in (3, 4, 3)), *camera, lambda: show(torch.ones(1)))
    """)
    assert "no model of gsplat 1.6" in gdb("splat-inspect width=8 height=8")


@pytest.mark.parametrize("index", [5, 6], ids=["viewmats", "Ks"])
def test_a_transposed_matrix_of_a_later_camera_is_stopped(install, tmp_path, index):
    gsplat, arguments = install("1.5.3"), scene(9)
    arguments[5:7] = [matrices.repeat(2, 1, 1) for matrices in arguments[5:7]]
    with pytest.raises(gdb_torch.BadCall, match="call 2") as caught, gdb_torch.watch(tmp_path):
        gsplat.rasterization(*arguments)
        arguments[index][1] = arguments[index][1].T.clone()
        gsplat.rasterization(*arguments)
    assert rules(caught.value.report) == [("camera-transposed", "camera", [])]


def test_nan_in_features_or_distortion_is_stopped(install, tmp_path):
    gsplat, arguments = install("1.5.3"), scene(9)
    arguments[4] = torch.ones(9, 32)
    error = stopped(gsplat, tmp_path, arguments, radial_coeffs=torch.full((1, 6), math.nan))
    assert ("non-finite", "radial_coeffs", []) in rules(error.report)


def replay(snapshot, folder, release):
    """With no debugger, which tests/test_watch.py adds."""
    return run(*GDB_TORCH[:2], "target.replay", snapshot, cwd=write_package(folder, release))


def test_replay_passes_every_keyword(install, tmp_path, capsys):
    gsplat = install("1.5.3")
    shutter = gsplat.rendering.Shutter.TOP_TO_BOTTOM
    keywords = {
        "with_ut": True,
        "with_eval3d": True,
        "camera_model": "ftheta",
        "radial_coeffs": torch.arange(6.0)[None],
        "ftheta_coeffs": gsplat.rendering.Lens(shutter, (0.5, math.inf)),
        "rolling_shutter": shutter,
        "viewmats_rs": torch.eye(4)[None],
    }
    error = stopped(gsplat, tmp_path, scene(9), **keywords)
    gsplat.rasterization(*scene(9), **keywords)
    assert capsys.readouterr().out in replay(error.snapshot, tmp_path, "1.5.3").stdout
    refused = replay(error.snapshot, tmp_path, "1.0.0")
    assert refused.returncode == 2 and "given:" not in refused.stdout


@pytest.mark.parametrize("saved_by", ["1.0.0", "1.6.0"])
def test_replay_on_a_release_with_fewer_keywords(install, tmp_path, saved_by):
    error = stopped(install(saved_by), tmp_path, scene(9), rasterize_mode="antialiased")
    output = replay(error.snapshot, tmp_path, "1.0.0").stdout
    assert "'rasterize_mode': 'antialiased'" in output and "the call returned" in output
    assert ("was made with gsplat 1.6.0" in output) == (saved_by == "1.6.0")


def test_replay_refuses_a_call_that_was_not_saved_whole(install, tmp_path):
    error = stopped(install("1.6.0"), tmp_path, scene(9), lidar_coeffs=object())
    refused = replay(error.snapshot, tmp_path, "1.6.0")
    assert refused.returncode == 2 and "lidar_coeffs could not be saved" in refused.stdout
