"""Case B14: dumps, checkpoints and dicts; our snapshots; and replaying them."""

import collections
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from harness import GDB, GDB_TORCH, ex, run, succeed
from splat_files import activated, inspect, parameters, read, report, rules
from test_splat_inspect import BROKEN, SET_UP, assert_broken_scene, stop_in

SNAPSHOT_1 = Path(__file__).with_name("stored") / "version-1.snapshot"


def saved(path, content, **options):
    torch.save(content, path, **options)
    return path


def test_a_real_crash_with_no_torch(spring_gaus):
    script = "import sys; sys.modules['torch'] = None; from gdb_torch.cli.main import main; main()"
    finished = run(sys.executable, "-c", script, "inspect", "--json", spring_gaus)
    found = json.loads(finished.stdout)
    assert (finished.returncode, found["profile"], found["count"]) == (1, "inria", 49561)
    assert [(f["rule"], f["count"]) for f in found["findings"]] == [
        ("unwritten-keys", 33999),
        ("non-finite", 39028),
    ]
    assert found["prediction"]["intersections"] == 69304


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


def backward_arguments(tiny, args):
    count, image, radii, geometry, binning, pixels = tiny.rasterize(args)
    inputs = [args.background, args.means3D, radii, args.colors, *args[4:12]]
    return [*inputs, torch.ones_like(image), *args[14:17], geometry, count, binning, pixels, False]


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


def test_checkpoints(tmp_path):
    raw = parameters(30)
    raw["scales"][4, 0] = 1000
    model = [torch.nn.Parameter(raw[n]) for n in ("means", "sh0", "shN", "scales", "quats")]
    optimiser = torch.optim.Adam(model)
    sum(each.sum() for each in model).backward()
    torch.optim.Adam(model, lr=0).step()
    state = (
        3,
        *model,
        raw["opacities"][:, None],
        torch.zeros(30),
        optimiser.state_dict(),
        np.float32(5),
    )
    contents = {
        "inria": (state, 7000),
        "gsplat": {"step": 6999, "splats": torch.nn.ParameterDict(raw).state_dict()},
    }
    for profile, content in contents.items():
        path = saved(tmp_path / "chkpnt.pth", content)
        assert report(path)["profile"] == profile
        assert rules(report(path)) == [("non-finite", "scales", [4])]
        torch.testing.assert_close(read(path), activated(raw))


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


@pytest.mark.parametrize("at", ["RasterizeGaussians", "renderCPU"])
def test_a_snapshot_from_the_debugger(gdb, tmp_path, at):
    stop_in(gdb, BROKEN, at)
    file = tmp_path / "call.snapshot"
    assert "the forward call" in gdb(f"splat-save {file}")
    assert "--force" in gdb(f"splat-save {file}")
    assert_broken_scene(report(file), gdb.told())
    assert safetensors.torch.load_file(file)["means3D"].shape == (2000, 3)


def test_a_backward_snapshot_keeps_strides_and_buffers(gdb, tmp_path):
    scene = "args = scenes.healthy(count=40); s = args.scales.T.contiguous().T.requires_grad_()"
    call = "from tiny_rasterizer import render; render(args._replace(scales=s)).sum().backward()"
    gdb.start(f"{SET_UP}\n{scene}\n{call}", at="RasterizeGaussiansBackward")
    gdb(f"splat-save {tmp_path}/b")
    live, found = gdb.json("splat-inspect --json"), report(tmp_path / "b")
    assert [found[key] for key in ("findings", "buffers", "pass")] == [
        live[key] for key in ("findings", "buffers", "pass")
    ]
    assert ("strides", "scales", []) in rules(found)


@pytest.mark.parametrize(
    "scene",
    ["scenes.healthy(count=99, degree=2)", "scenes.with_covariances(scenes.healthy(count=99))"],
)
def test_a_ply_from_the_debugger_renders_the_same(gdb, tiny, tmp_path, scene):
    stop_in(gdb, f"args = {scene}")
    gdb(f"splat-save {tmp_path}/a.ply")
    args, found = eval(scene, {"scenes": tiny.scenes}), read(tmp_path / "a.ply")
    absent = dict.fromkeys(("colors", "cov3D_precomp"), torch.empty(0))
    again = args._replace(
        opacity=found.pop("opacities"), means3D=found.pop("means"), **found, **absent
    )
    assert (tiny.rasterize(again).color - tiny.rasterize(args).color).abs().max() < 5e-3


def test_a_snapshot_of_version_1_opens():
    found = report(SNAPSHOT_1)
    assert (found["profile"], found["count"], found["call"]) == ("inria", 20, 3)
    assert rules(found)[-1] == ("non-finite", "scales", [4])
    assert found["fields"][0]["device"] == "cpu"


def test_a_later_version_is_refused(tmp_path):
    content = SNAPSHOT_1.read_bytes().replace(b'"version": "1"', b'"version": "2"')
    (tmp_path / "new").write_bytes(content)
    assert "of version 2, and this gdb-torch reads 1" in inspect(tmp_path / "new").text


def test_replay(tiny, rasterizer, tmp_path):
    replay = [*GDB_TORCH, "replay", "--debugger", GDB, "--batch", "--python", sys.executable]
    args = tiny.scenes.healthy(count=50)
    of_dr_aa = saved(tmp_path / "snapshot_fw.dump", (*args, False))
    commands = ["-b", "RasterizeGaussians", *ex("print viewmatrix.stride(1)", "continue")]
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
