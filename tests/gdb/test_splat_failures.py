"""The ways in which rasterizer calls go wrong, each reproduced in the example."""

import pytest

from tests.support.paths import DATA
from tests.support.splat_stops import SET_UP, errors, finding, stop_in

SMALL = "args = scenes.healthy(count=200, width=64, height=48, degree=DEGREE)\n"
COLOURS, SH = SMALL.replace("DEGREE", "None"), SMALL.replace("DEGREE", "2")


def inspect(gdb, scene, at="RasterizeGaussians"):
    stop_in(gdb, scene, at)
    return gdb.json("splat-inspect --json")


def test_the_prediction_for_a_real_crash(gdb, spring_gaus):
    """The figures are those of Inria's kernel on a GPU."""
    report = inspect(gdb, f"args = Arguments(*torch.load({str(spring_gaus)!r}, weights_only=True))")
    predicted = [
        report["prediction"][key] for key in ("visible", "intersections", "unwritten_keys")
    ]
    assert predicted == [10533, 69304, 33999]
    assert report["findings"][0]["cause"].startswith("rotations holds NaN or Inf")


@pytest.mark.parametrize("seed", range(3))
def test_the_model_agrees_with_the_rasterizer(gdb, seed):
    scene = f"""
args = scenes.healthy(count=3000, width=100, height=70, seed={seed})
args = args._replace(means3D=args.means3D * 4, scales=args.scales * {seed + 0.5})
args = args._replace(scale_modifier=0.8)
result = rasterize(args)
record([indices(result.radii > 0), result.num_rendered])
probe.stop_here()
"""
    gdb.start(SET_UP + scene + "rasterize(args)")
    gdb("tbreak RasterizeGaussians")
    gdb.resume()
    prediction = gdb.json("splat-inspect --json")["prediction"]
    visible, intersections = gdb.recorded()
    assert gdb.json("splat-inspect --json --where radius>0")["ids"] == visible
    assert (prediction["visible"], prediction["intersections"]) == (len(visible), intersections)
    assert prediction["culled"]["outside the image"] > 0


@pytest.mark.parametrize(
    ("change", "rule", "field", "words"),
    [
        ("opacity=args.opacity.bfloat16()", "dtype", "opacities", "opacity is bfloat16"),
        ("scales=args.scales[:150]", "row-count", "scales", "[150, 3], but [200, 3]"),
        ("degree=3", "sh-size", "sh", "[200, 9, 3], but degree 3 needs [200, 16, 3]"),
        ("sh=args.sh[:, 0]", "shape", "sh", "[200, 3], but [200, 9, 3]"),
        ("cov3D_precomp=torch.ones(200, 3, 3)", "shape", "covariances", "3, 3], but [200, 6]"),
        ("viewmatrix=args.viewmatrix.T", "camera-transposed", "camera", "viewmatrix is transposed"),
        ("projmatrix=args.projmatrix.T", "camera-transposed", "camera", "projmatrix is transposed"),
        ("viewmatrix=args.viewmatrix * 0", "camera-singular", "camera", "viewmatrix is singular"),
        ("opacity=args.opacity.logit()", "unactivated", "opacities", "looks like logits"),
        ("scales=args.scales.log()", "unactivated", "scales", "looks like logarithms"),
        ("rotations=args.rotations * 2", "quaternion-norm", "rotations", "not of unit length"),
        ("opacity=args.opacity - 9", "nothing-visible", "opacities", "200 too transparent"),
        (
            "means3D=args.means3D - 99 * args.viewmatrix[:3, 2]",
            "nothing-visible",
            "camera",
            "200 behind",
        ),
    ],
)
def test_bad_arguments(gdb, change, rule, field, words):
    found = finding(inspect(gdb, f"{SH}args = args._replace({change})"), rule, field)
    assert words in found["message"] + found["cause"]


def test_no_gaussians(gdb):
    assert errors(inspect(gdb, "args = scenes.healthy(count=0)")) == [("no-gaussians", "means")]


def test_more_intersections_than_32_bits_hold(gdb):
    scene = "args = scenes.healthy(count=34000, width=4096, height=4096); args.scales[5:] = 1e3"
    gdb.start(
        f"{SET_UP}{scene}\ntry: rasterize(args)\nexcept RuntimeError: pass", at="RasterizeGaussians"
    )
    report = gdb.json("splat-inspect --json")
    assert 0 <= report["prediction"]["intersections"] - 33995 * 256**2 < 5 * 256**2
    found = finding(report, "too-many-intersections", "scales")
    assert (found["severity"], found["count"], found["first"][0]) == ("error", 33995, 5)
    assert gdb.json("splat-inspect --json --top tiles")["top"][0]["tiles"] == 256**2


def corrupted(gdb, at, place, value):
    """The report while one element of a buffer holds `value`."""
    stop_in(gdb, COLOURS, at)
    gdb("up")
    gdb(f"set var $saved = {place}")
    gdb(f"set var {place} = {value}")
    report = gdb.json("splat-inspect --json")
    gdb(f"set var {place} = $saved")
    return report


@pytest.mark.parametrize(
    ("at", "place", "rule", "field"),
    [
        ("duplicateWithKeysCPU", "geomState.point_offsets[7]", "offsets", "point_offsets"),
        ("identifyTileRangesCPU", "binningState.point_list[7]", "id-out-of-range", "point_list"),
        ("renderCPU", "imgState.ranges[1].end", "range-out-of-bounds", "ranges"),
    ],
)
def test_broken_buffers_with_clean_inputs_blame_the_binary(gdb, at, place, rule, field):
    report = corrupted(gdb, at, place, 10**6)
    assert errors(report) == [(rule, field)]
    found = finding(report, rule, field)
    assert found["cause"] == "the inputs are clean, so the kernel or the binary is at fault"
    assert rule != "offsets" or (found["first"] == [7] and "-fno-gnu-unique" in found["fix"])


def test_a_kernel_that_never_ran(gdb):
    """As when it was built for another GPU: the launch fails, and the call goes on."""
    stop_in(gdb, COLOURS, "scanTiles")
    gdb("up")
    gdb("python [gdb.execute(f'set var radii[{i}] = 0') for i in range(200)]")
    report = gdb.json("splat-inspect --json")
    gdb("python [gdb.execute(f'set var geomState.tiles_touched[{i}] = 0') for i in range(200)]")
    assert errors(report) == [("kernel-did-not-run", "radii")]
    assert "architecture" in report["findings"][0]["fix"]


def test_stepping_through_a_healthy_call_raises_no_alarm(gdb):
    stop_in(gdb, SH, "tiny::cpu::forward")
    stages = []
    while "rendered, out_color" not in gdb("frame"):
        report = gdb.json("splat-inspect --json")
        assert report["findings"] == [], gdb("frame")
        stages.append(len(report["stages_done"]))
        gdb("next")
    report = gdb.json("splat-inspect --json")
    assert sorted(set(stages)) == [0, 1, 2, 3, 4, 5, 6]
    assert report["findings"] == [] and {"point_offsets", "ranges", "n_contrib"} <= {
        *report["buffers"]
    }


def test_the_garden_is_clean(gdb):
    if not (DATA / "garden.npz").exists():
        pytest.skip("needs the shared data folder")
    scene = f"""
import numpy
garden = {{name: torch.tensor(value) for name, value in numpy.load({str(DATA / "garden.npz")!r}).items()}}
K, view, count = garden["Ks"][0].tolist(), garden["viewmats"][0].float(), len(garden["means3d"])
camera = scenes.Camera(int(garden["width"]), int(garden["height"]), K[0][0], K[1][1], K[0][2], K[1][2], view[:3, :3], view[:3, 3])
filler = scenes.healthy(count=count)
args = scenes.arguments(camera, garden["means3d"].float(), filler.opacity, scales=filler.scales / 20,
                        rotations=filler.rotations, colors=garden["colors"] / 255)
"""  # noqa: E501
    report = inspect(gdb, scene, "renderCPU")
    assert (report["count"], report["findings"]) == (138766, [])
    gdb("up")
    assert abs(report["prediction"]["intersections"] - int(gdb.print("num_rendered"))) <= 10
    gdb("down")
    gdb("return")  # Rendering it without the optimiser takes long.


BACKWARD = """
from tiny_rasterizer import _C
result, a = rasterize(args), args
gradients = _C.rasterize_gaussians_backward(
    a.background, a.means3D, result.radii, a.colors, a.scales, a.rotations, 1.0, a.cov3D_precomp,
    a.viewmatrix, a.projmatrix, a.tan_fovx, a.tan_fovy, torch.ones_like(result.color), a.sh, a.degree,
    a.campos, result.geom_buffer, result.num_rendered, result.binning_buffer, result.img_buffer, False)
record([gradients[3][5].tolist(), result.color[:, 12, 30].tolist()])
"""  # noqa: E501


@pytest.mark.parametrize(
    "at", ["RasterizeGaussiansBackward", "renderBackwardCPU", "preprocessBackwardCPU"]
)
def test_a_healthy_backward_call_from_every_frame(gdb, at):
    gdb.start(SET_UP + SH + BACKWARD, at=at)
    report = gdb.json("splat-inspect --json")
    pixel = gdb.json("splat-inspect --json --pixel 30,12")
    assert (report["pass"], report["findings"], report["notes"]) == ("backward", [], [])
    assert {"point_offsets", "point_list_keys", "ranges", "n_contrib"} <= {*report["buffers"]}
    gdb.finish()
    assert pixel["contributors"] and pixel["color"] == pytest.approx(gdb.recorded()[1], abs=1e-5)


def test_a_story_ends_with_the_gradients(gdb):
    gdb.start(SET_UP + SH + BACKWARD, at="tiny::cpu::backward")
    gdb("finish")
    gradients = gdb.json("splat-inspect --json --id 5")["gradients"]
    gdb.finish()
    assert any(gdb.recorded()[0]) and gradients["dL_dmeans3D"] == gdb.recorded()[0]


def test_strided_inputs_in_backward(gdb):
    strided = "args = args._replace(scales=args.scales.t().contiguous().t())"
    gdb.start(SET_UP + SH + strided + BACKWARD, at="RasterizeGaussiansBackward")
    (found,) = gdb.json("splat-inspect --json")["findings"]
    assert (found["rule"], found["severity"], found["field"]) == ("strides", "warning", "scales")


def test_a_forks_buffers_are_not_read_by_the_wrong_layout(gdb):
    gdb.start(SET_UP + SH.replace("200", "900") + BACKWARD, at="RasterizeGaussiansBackward")
    report = gdb.json("splat-inspect --json --profile 2dgs")
    assert report["buffers"] == ["radii"] and "were not decoded" in report["notes"][0]
