"""gsplat's releases and modes: the model follows each, or says that it does not.

Its kernels need a GPU, so a package with each release's keywords stands for it here.
"""

import math

import pytest
import torch

import gdb_torch
from tests.support.fake_gsplat import gsplat_scene
from tests.support.splat_calls import bad_call
from tests.support.splat_files import inspect, report, rules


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
def test_the_model_follows_the_release_and_the_mode(
    install_gsplat, tmp_path, release, mode, packed, real
):
    error = bad_call(
        install_gsplat(release), tmp_path, gsplat_scene(), rasterize_mode=mode, packed=packed
    )
    prediction = report(error.snapshot)["prediction"]
    assert (prediction["visible"], prediction["intersections"]) == real


@pytest.mark.parametrize(
    ("release", "keywords", "reason"),
    [
        ("1.7.0", {}, "no model of gsplat 1.7"),
        ("1.3.0", {"ortho": True}, "only the usual projection"),
        ("1.5.3", {"with_eval3d": True}, "only the usual projection"),
        ("1.5.3", {"camera_model": "lidar"}, "only the usual projection"),
    ],
)
def test_what_is_not_modelled_is_said(install_gsplat, tmp_path, release, keywords, reason):
    error = bad_call(install_gsplat(release), tmp_path, gsplat_scene(9), **keywords)
    assert error.report["prediction"] is None and reason in inspect(error.snapshot).text


@pytest.mark.parametrize("index", [5, 6], ids=["viewmats", "Ks"])
def test_a_transposed_matrix_of_a_later_camera_is_stopped(install_gsplat, tmp_path, index):
    gsplat, arguments = install_gsplat("1.5.3"), gsplat_scene(9)
    arguments[5:7] = [matrices.repeat(2, 1, 1) for matrices in arguments[5:7]]
    with pytest.raises(gdb_torch.BadCall, match="call 2") as caught, gdb_torch.watch(tmp_path):
        gsplat.rasterization(*arguments)
        arguments[index][1] = arguments[index][1].T.clone()
        gsplat.rasterization(*arguments)
    assert rules(caught.value.report) == [("camera-transposed", "camera", [])]


def test_nan_in_features_or_distortion_is_stopped(install_gsplat, tmp_path):
    gsplat, arguments = install_gsplat("1.5.3"), gsplat_scene(9)
    arguments[4] = torch.ones(9, 32)
    error = bad_call(gsplat, tmp_path, arguments, radial_coeffs=torch.full((1, 6), math.nan))
    assert ("non-finite", "radial_coeffs", []) in rules(error.report)
