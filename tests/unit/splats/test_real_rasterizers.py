"""The model gives what each real rasterizer gave on a GPU, in scripts/real_rasterizer.py."""

import numpy as np
import pytest
import torch

import gdb_torch
from gdb_torch.splats import profiles
from tests.support import real_calls
from tests.support.splat_files import report, rules, saved

# The Gaussians that are drawn, their intersections, and the colour of pixel 80,64.
FORKS = {
    ("3dgs_accel", False): (1617, 10992, [0.71519, 0.34602, 0.45594]),
    ("3dgs_accel", True): (1617, 10992, [0.71306, 0.34095, 0.45663]),
    ("fastgs", False): (1309, 3603, [0.71788, 0.31712, 0.45116]),
    ("mip_splatting", False): (1616, 10942, [0.70737, 0.31366, 0.4608]),
    ("2dgs", False): (1480, 7462, [0.57961, 0.30991, 0.39073]),
}
ANTIALIASED = {"rasterize_mode": "antialiased", "packed": True}
GSPLATS = [
    ("1.0.0", "", {"packed": False}, (1560, 11014, [0.35296, 0.53741, 0.4548])),
    ("1.4.0", "", ANTIALIASED, (1568, 11061, [0.34448, 0.52068, 0.44498])),
    ("1.4.0", "2dgs", {}, (1434, 7831, [0.0802, 0.1492, 0.17675])),
    ("1.5.3", "2dgs", {}, (1385, 5954, [0.0802, 0.1492, 0.17675])),
    ("1.5.3", "2dgs batch", {}, (1400, 5810, [0.12127, 0.06499, 0.15251])),
    ("1.6.0", "", {"packed": False}, (1338, 4949, [0.35247, 0.53949, 0.45963])),
    ("1.6.0", "", ANTIALIASED, (1328, 4904, [0.34448, 0.52068, 0.44498])),
    ("1.6.0", "batch", {"packed": True}, (1354, 4904, [0.20825, 0.20478, 0.26352])),
]


def assert_agrees(path, real):
    prediction = report(path)["prediction"]
    assert (prediction["visible"], prediction["intersections"]) == real[:2]
    assert report(path, "--pixel", "80,64")["color"] == pytest.approx(real[2], abs=2e-5)


def arguments_of(name, **options):
    named = real_calls.like_inria(real_calls.gaussians(), name, **options)
    return {each: named[each] for each in profiles.parameters(profiles.load()[name].calls[0])}


@pytest.mark.parametrize(("name", "antialiasing"), FORKS)
def test_a_fork(tmp_path, name, antialiasing):
    dump = saved(tmp_path / "dump", tuple(arguments_of(name, antialiasing=antialiasing).values()))
    assert (report(dump)["profile"], report(dump)["findings"]) == (name, [])
    assert_agrees(dump, FORKS[name, antialiasing])


def test_fastgs_lists_each_intersection_in_one_tile(tmp_path):
    dump = saved(tmp_path / "dump", tuple(arguments_of("fastgs").values()))
    lists = [report(dump, "--tile", f"{x},{y}")["ids"] for x, y in np.ndindex(10, 8)]
    assert sum(map(len, lists)) == FORKS["fastgs", False][1]


def test_mip_splattings_offsets_must_fit_the_image(fork, tmp_path):
    arguments = arguments_of("mip_splatting")
    arguments["subpixel_offset"] = arguments["subpixel_offset"][::2, ::2]
    with pytest.raises(gdb_torch.BadCall) as caught, gdb_torch.watch(tmp_path):
        fork.rasterize_gaussians(*arguments.values())
    assert rules(caught.value.report) == [("shape", "camera", [])]


def watched(gsplat, folder, kind, bad=real_calls.HIDDEN, **options):
    scene = real_calls.gaussians()
    scene["sh"][bad, 0] = torch.nan
    name = "rasterization_2dgs" if "2dgs" in kind else "rasterization"
    arguments = real_calls.like_gsplat(scene, "batch" in kind, "2dgs" in kind)
    with pytest.raises(gdb_torch.BadCall) as caught, gdb_torch.watch(folder):
        getattr(gsplat, name)(*arguments, sh_degree=None if "batch" in kind else 3, **options)
    assert [first for _, _, first in rules(caught.value.report)] == [[bad]]
    return caught.value


@pytest.mark.parametrize(("release", "kind", "options", "real"), GSPLATS)
def test_gsplat(install_gsplat, tmp_path, release, kind, options, real):
    assert_agrees(watched(install_gsplat(release), tmp_path, kind, **options).snapshot, real)


def test_the_numbers_of_a_batch_and_a_bug_of_1_5(install_gsplat, tmp_path):
    found = watched(install_gsplat("1.5.3"), tmp_path, "batch", bad=1507, packed=True).report
    assert "Gaussian i of scene b is number 1500 * b + i" in found["notes"][0]
    assert found["prediction"] is None and "packed=False avoids that" in found["notes"][1]
