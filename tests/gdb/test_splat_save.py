"""What splat-save writes holds the call that was stopped."""

import pytest
import safetensors.torch
import torch

from tests.support.splat_files import read, report, rules
from tests.support.splat_stops import BROKEN, SET_UP, assert_broken_scene, stop_in


@pytest.mark.parametrize("at", ["RasterizeGaussians", "renderCPU"])
def test_a_snapshot_from_the_debugger(gdb, tmp_path, at):
    stop_in(gdb, BROKEN, at)
    file = tmp_path / "call.snapshot"
    assert "the forward call" in gdb(f"splat-save {file}")
    assert "--force" in gdb(f"splat-save {file}")
    assert_broken_scene(report(file), gdb.recorded())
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
