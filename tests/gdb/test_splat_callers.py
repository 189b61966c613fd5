"""splat-inspect where the inputs are known only to Python: release builds, and gsplat's stages."""

import shutil

import pytest

from tests.support.debugger import Session
from tests.support.fake_gsplat import write_package
from tests.support.processes import succeed
from tests.support.splat_stops import BROKEN, SET_UP, assert_broken_scene, errors, finding, stop_in

GSPLAT = """
means = torch.rand(9, 3)
gaussian_ids = torch.tensor([1, 4, 7])
means2d = torch.tensor([[4.0, 5], [6, 5], [20, 8]])
conics, colors = torch.tensor([[0.1, 0.02, 0.2]]).repeat(3, 1), torch.rand(3, 3)
opacities = torch.tensor([0.5, 0.9, 0.7])
offsets, ids = torch.tensor([[[0, 2]]]).int(), torch.tensor([1, 0, 2]).int()

def render():
    call("like_gsplats_render", means2d, conics, colors, opacities, offsets, ids)

def rasterization(means, quats, scales, viewmats, Ks, gaussian_ids, covars=None):
    render()

def whole():
    scales = torch.ones(9, 3)
    scales[4, 0] = means2d[1, 0] * 0 + 1
    camera = torch.eye(4)[None], torch.eye(3)[None]
    rasterization(means, torch.ones(9, 4), scales, *camera, gaussian_ids)
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory, probe, rasterizer):
    folder = tmp_path_factory.mktemp("release")
    shutil.copytree(rasterizer / "tiny_rasterizer", folder / "tiny_rasterizer")
    succeed("strip", "--strip-debug", *folder.glob("tiny_rasterizer/*.so"))
    with Session(folder, probe, folder) as session:
        yield session


def test_registers_at_the_entry(release):
    scene = "args = scenes.healthy(count=70, degree=1); record(rasterize(args).num_rendered)"
    release.start(f"{SET_UP}\n{scene}", at="RasterizeGaussians")
    report = release.json("splat-inspect --json")
    release.finish()
    assert (report["profile"], report["count"], report["findings"]) == ("inria", 70, [])
    assert report["prediction"]["intersections"] == release.recorded()
    assert "gdb-torch build" in report["notes"][0]


def test_pythons_arguments_deep_in_the_call(release):
    stop_in(release, BROKEN, "renderCPU")
    assert_broken_scene(release.json("splat-inspect --json"), release.recorded())


def test_a_python_variable_can_be_printed(gdb):
    gdb.start("def step(loss): show(torch.ones(1))\nstep(torch.nn.Parameter(torch.ones(2)).exp())")
    assert gdb.repr("loss") == "tensor([2.7183, 2.7183], grad_fn=<ExpBackward0>)"
    assert gdb("torch-tensor-repr lost") == 'No symbol "lost" in current context.'


def test_a_pixel_of_gsplats_render_stage(gdb):
    weights = """
x, y = (means2d[[1, 0]] - torch.tensor([5.5, 4.5])).T
first, second = opacities[[1, 0]] * (-0.05 * x * x - 0.1 * y * y - 0.02 * x * y).exp()
record((first * colors[1] + (1 - first) * second * colors[0]).tolist())
"""
    gdb.start(f"{GSPLAT}{weights}whole()")
    report = gdb.json("splat-inspect --json")
    assert (report["profile"], report["count"], report["findings"]) == ("gsplat", 9, [])
    assert report["prediction"] is None and "flatten_ids" in report["buffers"]
    answer = gdb.json("splat-inspect --json --pixel 5,4")
    assert [contributor["id"] for contributor in answer["contributors"]] == [4, 1]
    assert answer["color"] == pytest.approx(gdb.recorded(), abs=1e-6)
    assert gdb.json("splat-inspect --json --tile 1,0")["ids"] == [7]


def test_a_bad_row_is_traced_to_its_gaussian_and_its_input(gdb):
    gdb.start(f"{GSPLAT}means2d[1, 0] = float('nan'); whole()")
    found = finding(gdb.json("splat-inspect --json"), "non-finite", "means2d")
    assert (found["first"], found["cause"]) == ([4], "scales holds NaN or Inf")


def test_gsplats_render_stage_alone(gdb):
    gdb.start(f"{GSPLAT}colors[2] = float('inf'); ids[0] = 3; offsets[0, 0, 1] = 4; render()")
    report = gdb.json("splat-inspect --json")
    assert errors(report) == [
        ("id-out-of-range", "flatten_ids"),
        ("non-finite", "colors"),
        ("range-out-of-bounds", "tile_offsets"),
    ]
    assert finding(report, "non-finite", "colors")["first"] == [2]
    assert "each index is a row" in report["notes"][0]


def test_the_release_is_found_at_a_stop(gdb, tmp_path):
    source = write_package(tmp_path, "1.7.0") / "gsplat/stages.py"
    source.write_text("def rasterization(means, quats, scales, viewmats, Ks, stop): stop()")
    gdb.start(f"""
        import runpy
        function = runpy.run_path({str(source)!r})["rasterization"]
        camera = torch.eye(4)[None], torch.eye(3)[None]
        function(*(torch.ones(5, n) for n in (3, 4, 3)), *camera, lambda: show(torch.ones(1)))
    """)
    assert "no model of gsplat 1.7" in gdb("splat-inspect width=8 height=8")
