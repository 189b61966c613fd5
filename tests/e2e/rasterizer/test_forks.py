"""Forks that resemble a known rasterizer are told from it, in dumps and by the watch."""

import pytest
import torch

import gdb_torch
from tests.support.splat_calls import NAN, backward_arguments, mip
from tests.support.splat_files import inspect, read, report, rules, saved

ABSENT = torch.empty(0)


def fastgs(a):
    metric_map = torch.zeros(a.image_height * a.image_width, dtype=torch.int32)
    harmonics = [a.sh[:, :1], a.sh[:, 1:], a.degree]
    return [*a[:8], metric_map, *a[8:14], *harmonics, a.campos, 0.5, False, False, False]


def accel(a):
    return [*a[:14], a.sh[:, :1], a.sh[:, 1:], *a[15:], False]


def with_a_third_matrix(a):
    return [*a[:10], a.viewmatrix.inverse() @ a.projmatrix, *a[10:]]


def with_an_absent_tensor(a):
    """It has the place of diff_gauss's mask."""
    return [*a[:8], ABSENT, *a[8:]]


def with_a_switch(arguments_of):
    """A fork of a fork, which no profile describes."""
    return lambda a: [*arguments_of(a), False]


FORKS = [*map(with_a_switch, (fastgs, accel, mip)), with_a_third_matrix, with_an_absent_tensor]


@pytest.mark.parametrize("arguments_of", FORKS)
@pytest.mark.parametrize("most", [0, 1, 3])
def test_a_healthy_fork_raises_no_alarm(tiny, fork, tmp_path, arguments_of, most):
    args = tiny.scenes.healthy(count=50, degree=most)
    with gdb_torch.watch(tmp_path) as watching:
        for degree in range(most + 1):
            fork.rasterize_gaussians(*arguments_of(args._replace(degree=degree)))
    assert watching.calls == most + 1 and not list(tmp_path.iterdir())
    dump = saved(tmp_path / "snapshot_fw.dump", tuple(arguments_of(args)))
    found = report(dump)
    assert (found["profile"], found["findings"], found["prediction"]) == ("unknown", [], None)
    assert "320x240" in inspect(dump).text and read(dump)["view"].equal(args.viewmatrix)


def with_nan(args, name, index):
    getattr(args, name)[index] = NAN
    return args


FAULTS = {
    "first coefficient": (lambda a: with_nan(a, "sh", (3, 0)), ("non-finite", "sh", [3])),
    "last coefficient": (lambda a: with_nan(a, "sh", (4, 3)), ("non-finite", "sh", [4])),
    "scale": (lambda a: with_nan(a, "scales", 5), ("non-finite", "scales", [5])),
    "tangent": (lambda a: a._replace(tan_fovx=NAN), ("non-finite", "camera", [])),
    "degree": (lambda a: a._replace(degree=2), ("sh-size", "sh", [])),
    "view": (lambda a: a._replace(viewmatrix=a.viewmatrix.T), ("camera-transposed", "camera", [])),
}


@pytest.mark.parametrize("arguments_of", [fastgs, accel, mip, *FORKS[:3]])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_forks_faults_are_still_named(tiny, fork, tmp_path, arguments_of, fault):
    spoil, wanted = FAULTS[fault]
    args = tiny.scenes.healthy(count=50, degree=1)
    with pytest.raises(gdb_torch.BadCall, match="--module fork ") as caught, gdb_torch.watch(
        tmp_path
    ):
        fork.rasterize_gaussians(*arguments_of(args))
        fork.rasterize_gaussians(*arguments_of(spoil(args)))
    # The models of these two predict what such a scale does to their keys.
    loses_keys = fault == "scale" and arguments_of in (accel, mip)
    effects = [("unwritten-keys", "tiles_touched", [5])] if loses_keys else []
    assert (caught.value.call, rules(caught.value.report)) == (2, [*effects, wanted])


def test_a_forks_input_with_stale_rows_is_an_error(tiny, tmp_path):
    args = tiny.scenes.healthy(count=50, degree=1)
    dump = saved(tmp_path / "x.dump", tuple(fastgs(args._replace(rotations=args.rotations[:40]))))
    assert rules(report(dump)) == [("row-count", "rotations", [])]


def test_the_order_of_a_forks_matrices_is_not_assumed(tiny, fork, tmp_path, capsys):
    args = tiny.scenes.healthy(count=50)
    arguments = with_a_switch(mip)(
        args._replace(viewmatrix=args.viewmatrix.T, projmatrix=args.projmatrix.T)
    )
    with gdb_torch.watch(tmp_path):
        fork.rasterize_gaussians(*arguments)
    found = report(saved(tmp_path / "snapshot_fw.dump", tuple(arguments)))
    assert found["findings"] == [] and any("row-major" in note for note in found["notes"])
    assert "row-major" in capsys.readouterr().err


def test_only_a_forks_first_map_is_taken_for_its_image(tiny, fork, tmp_path):
    arguments = with_a_switch(fastgs)(tiny.scenes.healthy(count=50, degree=1))
    image, depths = torch.zeros(3, 4, 4), torch.full((1, 4, 4), float("inf"))
    fork.results = (7, 2, image, depths)
    with pytest.raises(gdb_torch.BadCall, match="call 2") as caught, gdb_torch.watch(tmp_path):
        fork.rasterize_gaussians(*arguments)
        image[0] = NAN
        fork.rasterize_gaussians(*arguments)
    assert caught.value.report["findings"][0]["message"].startswith("the_image holds NaN")


def test_an_argument_that_was_not_placed_is_mentioned_and_searched(tiny, fork, tmp_path, capsys):
    args, features = tiny.scenes.healthy(count=50), torch.zeros(50, 7)
    arguments = (*args[:8], features, *args[8:], 0.25)
    text = inspect(saved(tmp_path / "healthy.dump", arguments)).text
    assert "argument_8 float32[50, 7]" in text and "argument_20 = 0.25" in text
    assert "no problems found in the arguments that were placed" in text

    features[11, 2] = NAN
    (found,) = report(saved(tmp_path / "bad.dump", arguments))["findings"]
    assert (found["severity"], found["field"], found["first"]) == ("warning", "argument_8", [11])
    with gdb_torch.watch(tmp_path):
        fork.rasterize_gaussians(*arguments)
        fork.rasterize_gaussians(*arguments)
    assert capsys.readouterr().err.count("argument_8") == 1


def test_ashawkeys_backward_is_not_diff_gauss(tiny, tmp_path):
    """It has Inria's geometry, and an image buffer that lacks the first field."""
    arguments = backward_arguments(tiny, tiny.scenes.healthy(count=50))
    plane = torch.ones(1, 240, 320)
    arguments[19] = arguments[19][4 * plane.numel() :].clone()
    arguments = [*arguments[:13], plane, plane, *arguments[13:20], plane, False]
    found = report(saved(tmp_path / "snapshot_bw.dump", tuple(arguments)))
    assert (found["profile"], found["pass"], found["findings"]) == ("ashawkey", "backward", [])


def test_mip_splattings_offsets_are_not_the_images_gradient(tiny, tmp_path):
    arguments = backward_arguments(tiny, tiny.scenes.healthy(count=50))
    arguments[12][1, 2, 3] = NAN
    arguments[12:12] = [0.1, torch.zeros(240, 320, 2)]
    dump = saved(tmp_path / "snapshot_bw.dump", tuple(arguments))
    assert rules(report(dump)) == [("non-finite-gradient", "image", [])]
    assert "320x240, mip_splatting rasterizer, backward" in inspect(dump).text


def test_2dgs_with_precomputed_transforms(tiny, fork, tmp_path):
    transforms = torch.tensor([2.0, 0, 40, 0, 3, 24, 0, 0, 1]).repeat(50, 1)  # A disc at 40,24.
    args = tiny.scenes.healthy(count=50)
    args = args._replace(scales=ABSENT, rotations=ABSENT, cov3D_precomp=transforms)
    found = report(saved(tmp_path / "snapshot_fw.dump", tuple(args)))
    assert (found["profile"], found["findings"]) == ("2dgs", [])
    assert found["prediction"]["intersections"] == 9 * found["prediction"]["visible"] > 0
    with pytest.raises(gdb_torch.BadCall, match="call 2") as caught, gdb_torch.watch(tmp_path):
        fork.rasterize_gaussians(*args)
        transforms[6, 8] = NAN
        fork.rasterize_gaussians(*args)
    assert rules(caught.value.report) == [("non-finite", "covariances", [6])]


def test_covariances_that_were_not_packed_do_not_pass_for_transforms(tiny, tmp_path):
    args = tiny.scenes.with_covariances(tiny.scenes.healthy(count=50))
    args = args._replace(cov3D_precomp=args.cov3D_precomp[:, [0, 1, 2, 1, 3, 4, 2, 4, 5]])
    dump = saved(tmp_path / "snapshot_fw.dump", tuple(args))
    assert rules(report(dump)) == [("shape", "covariances", [])]
    with pytest.raises(gdb_torch.BadCall) as caught, gdb_torch.watch(tmp_path):
        tiny.rasterize(args)  # Its signature has Inria's six results, and not 2DGS's seven.
    assert caught.value.report["profile"] == "inria" and "[50, 6] is needed" in str(caught.value)


def test_nan_in_a_depths_gradient_is_not_blamed_on_the_kernel(tiny, fork, tmp_path):
    arguments = backward_arguments(tiny, tiny.scenes.healthy(count=50))
    arguments.insert(13, torch.full((1, 240, 320), NAN))
    fork.results = (torch.full((50, 3), NAN),)
    with pytest.raises(gdb_torch.BadCall) as caught, gdb_torch.watch(tmp_path):
        fork.rasterize_gaussians_backward(*arguments)
    assert "argument_13" in caught.value.report["findings"][0]["cause"]
