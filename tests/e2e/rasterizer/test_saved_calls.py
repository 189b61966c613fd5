"""Dumps of a rasterizer's calls are inspected and replayed."""

import collections
import sys

import numpy as np
import pytest
import torch

from tests.support.environment import GDB, GDB_TORCH
from tests.support.processes import ex_options, run, succeed
from tests.support.splat_calls import backward_arguments
from tests.support.splat_files import SNAPSHOT_1, inspect, read, report, rules, saved

FORKS = {
    "inria": lambda a: a,
    "dr_aa": lambda a: [*a, False],
    "diff_gauss": lambda a: [*a[:8], torch.empty(0, dtype=torch.bool), *a[8:]],
    "2dgs": lambda a: [*a[:4], a[4][:, :2], *a[5:]],
    "unknown": lambda a: [*a[:3], a[2] * 2, *a[3:8], a[8][None], a[9][None], *a[10:], None, 0.5],
}


@pytest.mark.parametrize("profile", FORKS)
@pytest.mark.parametrize("is_zip", [True, False])
def test_forward_dumps(tiny, tmp_path, profile, is_zip):
    args = tiny.scenes.healthy(count=50)
    args.rotations[7], args.opacity[9] = float("nan"), 3
    args = args._replace(tan_fovx=np.float64(args.tan_fovx), image_height=torch.tensor(240))
    path = saved(
        tmp_path / "x.ply", tuple(FORKS[profile](args)), _use_new_zipfile_serialization=is_zip
    )
    found = report(path)
    assert found["profile"] == profile
    assert rules(found)[-2:] == [
        ("non-finite", "rotations", [7]),
        ("unactivated", "opacities", [9]),
    ]
    assert "320x240" in inspect(path).text and read(path)["colors"].equal(args.colors)


@pytest.mark.parametrize(("profile", "extra"), [("inria", 0), ("2dgs", 1), ("unknown", 2)])
def test_backward_dumps(tiny, tmp_path, profile, extra):
    arguments = backward_arguments(tiny, tiny.scenes.healthy(count=50))
    arguments[12][1, 2, 3] = float("inf")
    arguments[13:13] = [arguments[12][:1] * 0 + 1] * extra
    arguments[4] = arguments[4][:, : 2 if profile == "2dgs" else 3].contiguous()
    found = report(saved(tmp_path / "snapshot_bw.dump", tuple(arguments)))
    assert (found["profile"], found["pass"]) == (profile, "backward")
    assert ("non-finite-gradient", "image", []) in rules(found)
    assert profile != "inria" or (len(rules(found)), "point_list" in found["buffers"]) == (1, True)


class dotdict(dict):
    """Its module is not there for the reader, as EasyVolcap's is not."""


def test_a_dict_with_a_nested_camera(tiny, tmp_path):
    args = tiny.scenes.indefinite(count=500)
    camera = dotdict(
        world_view_transform=args.viewmatrix,
        full_proj_transform=args.projmatrix,
        image_height=torch.tensor(768),
        image_width=1366,
        FoVx=2 * torch.tensor(args.tan_fovx).double().atan(),
        FoVy=2 * np.arctan(args.tan_fovy),
    )
    content = dotdict(
        xyz3=args.means3D, rgb3=args.colors, cov6=args.cov3D_precomp, occ1=args.opacity
    )
    found = report(
        saved(tmp_path / "fwd.dump", dotdict(content, camera=camera, log=collections.deque()))
    )
    labelled = report(saved(tmp_path / "snapshot_fw.dump", tuple(args)))
    assert rules(found) == rules(labelled) and found["findings"][0]["rule"] == "unwritten-keys"
    assert found["prediction"] == labelled["prediction"] and "cov6" in found["findings"][0]["cause"]


def test_replay(tiny, rasterizer, tmp_path):
    replay = [*GDB_TORCH, "replay", "--debugger", GDB, "--batch", "--python", sys.executable]
    args = tiny.scenes.healthy(count=50)
    of_dr_aa = saved(tmp_path / "snapshot_fw.dump", (*args, False))
    commands = ["-b", "RasterizeGaussians", *ex_options("print viewmatrix.stride(1)", "continue")]
    output = succeed(*replay, *commands, of_dr_aa, cwd=rasterizer)
    assert "$1 = 4" in output
    assert f"returned with {tiny.rasterize(args).num_rendered:,} intersections; 0 of" in output

    backward = saved(tmp_path / "snapshot_bw.dump", tuple(backward_arguments(tiny, args)))
    assert "the call returned; 0 of" in succeed(*replay, backward, cwd=rasterizer)
    finished = run(*replay, SNAPSHOT_1)
    assert finished.returncode == 2 and "name the package with --module" in finished.stdout


def test_buffers_that_the_usual_kernel_would_not_have_made(tiny, tmp_path):
    args = tiny.scenes.healthy(count=200)
    arguments = backward_arguments(tiny, args._replace(scales=args.scales / 100))
    arguments[4] = args.scales
    (found,) = report(saved(tmp_path / "snapshot_bw.dump", tuple(arguments)))["findings"]
    assert (found["rule"], found["severity"]) == ("unlike-the-model", "note")
    assert f"the model has {tiny.rasterize(args).num_rendered:,}" in found["cause"]
