"""splat-inspect finds the Gaussians at a stop, and names those that are bad."""

import pytest

from tests.support.splat_stops import BROKEN, ENTRY, assert_broken_scene, errors, finding, stop_in


@pytest.mark.parametrize("at", [ENTRY, "tiny::cpu::forward", "preprocessCPU", "renderCPU"])
def test_the_diagnosis_is_the_same_from_every_frame(gdb, at):
    stop_in(gdb, BROKEN, at)
    frame = gdb("frame")
    assert_broken_scene(gdb.json("splat-inspect --json"), gdb.recorded())
    assert gdb("frame") == frame


def test_the_text_names_variables_and_gaussians(gdb):
    stop_in(gdb, BROKEN)
    text = gdb("splat-inspect")
    lost, indefinite = gdb.recorded()
    assert text.startswith("2,000 Gaussians")
    assert "cov3D_precomp  float32[2000, 6]" in text
    assert f"cov3D_precomp is not positive definite for {len(indefinite)} Gaussians" in text
    assert f"first: {', '.join(map(str, lost))}" in text


@pytest.mark.parametrize("at", [ENTRY, "preprocessCPU"])
def test_a_real_crash(gdb, spring_gaus, at):
    safely = "weights_only=torch.__version__ >= (2, 0)"  # Before, that refuses a float.
    stop_in(gdb, f"args = Arguments(*torch.load({str(spring_gaus)!r}, {safely}))", at)
    report = gdb.json("splat-inspect --json")
    found = finding(report, "non-finite", "rotations")
    assert (report["count"], found["count"], found["first"][:3]) == (49561, 39028, [0, 1, 2])
    assert [field for rule, field in errors(report) if rule == "non-finite"] == ["rotations"]


@pytest.mark.parametrize("seed", range(4))
def test_planted_values_are_counted_by_gaussian(gdb, seed):
    scene = f"""
import random
rng = random.Random({seed})
args = scenes.healthy(count=300, width=32, height=32, degree=3)
args = args._replace(scales=args.scales.t().contiguous().t(), sh=args.sh.repeat(1, 1, 2)[..., ::2])
planted = {{}}
for field, name in dict(means="means3D", scales="scales", rotations="rotations", opacities="opacity", sh="sh").items():
    tensor = getattr(args, name)
    for _ in range(rng.randrange(1, 40)):
        tensor[tuple(map(rng.randrange, tensor.shape))] = rng.choice([math.nan, math.inf, -math.inf])
    finite = tensor[tensor.isfinite()]
    planted[field] = [indices(~tensor.isfinite().flatten(1).all(1)), finite.min().item(), finite.max().item()]
record(planted)
"""  # noqa: E501
    stop_in(gdb, scene, at=[ENTRY, "preprocessCPU"][seed % 2])
    report = gdb.json("splat-inspect --json")
    ranges = {column["field"]: [column["min"], column["max"]] for column in report["fields"]}
    for field, (rows, *extent) in gdb.recorded().items():
        found = finding(report, "non-finite", field)
        assert (found["count"], found["first"], ranges[field]) == (len(rows), rows[:10], extent)


def test_flat_gaussians_are_no_false_alarm(gdb):
    scene = """
args = scenes.healthy(count=3000, width=32, height=32)
args.scales[:1000, 0] = 0
args.scales[1000:2000, :2] = 1e-7
args = scenes.with_covariances(args)
record(len(indices(torch.linalg.eigvalsh(full(args.cov3D_precomp))[:, 0] < 0)))
"""
    stop_in(gdb, scene)
    assert gdb.recorded() > 500  # Rounding alone makes these eigenvalues negative.
    assert gdb.json("splat-inspect --json")["findings"] == []


def test_a_non_finite_camera(gdb):
    stop_in(gdb, "args = scenes.healthy(count=9); args.viewmatrix[3, 0] = math.nan")
    assert (
        "viewmatrix" in finding(gdb.json("splat-inspect --json"), "non-finite", "camera")["message"]
    )


def test_raw_pointers_with_no_tensors_in_any_frame(gdb):
    gdb.start("""
        means, scales = torch.zeros(5, 3), torch.ones(5, 3)
        scales[2:, 1] = float("inf")
        call("pointers", means.data_ptr(), scales.data_ptr())
    """)
    report = gdb.json("splat-inspect --json")
    assert (report["profile"], report["count"]) == ("unknown", 4)
    assert finding(report, "non-finite", "scales")["first"] == [2, 3]


def test_an_unreadable_input_is_reported_and_the_rest_checked(gdb):
    gdb.start("means = torch.full((4, 3), float('nan')); call('pointers', means.data_ptr(), 64)")
    report = gdb.json("splat-inspect --json")
    assert finding(report, "non-finite", "means")["count"] == 4
    assert "scales was not checked" in finding(report, "unavailable", "scales")["message"]


def test_no_gaussians_in_sight(gdb):
    gdb.start("show(torch.ones(1))")
    assert gdb("splat-inspect").startswith("no Gaussians found in show or its callers")


def test_fields_can_be_named_by_hand(gdb):
    gdb.start("t = torch.ones(6, 3); t[4] = float('nan'); call('pointers', t.data_ptr(), 0)")
    report = gdb.json("splat-inspect --json means=0 + means + 3 scales=means count=N + 1")
    assert report["count"] == 5
    assert finding(report, "non-finite", "means")["first"] == [3]
    assert finding(report, "non-finite", "scales")["first"] == [4]
    assert gdb("splat-inspect nose=means").startswith("there is no field nose")
    assert gdb("splat-inspect means").startswith("expected options, then FIELD=EXPR")


def test_a_profile_of_ones_own(gdb, tmp_path):
    gdb.start("t = torch.ones(4, 3); t[1] = float('nan'); call('pointers', t.data_ptr(), 0)")
    file = tmp_path / "mine.json"
    file.write_text('{"extends": "inria", "names": {"count": ["N"], "colors": ["means"]}}')
    report = gdb.json(f"splat-inspect --json --profile {file}")
    assert (report["profile"], finding(report, "non-finite", "colors")["first"]) == ("mine", [1])
    for text in (
        "{",
        '{"extends": "nobody"}',
        '{"extends": "inria", "names": {"count": "N"}}',
        "{}",
    ):
        file.write_text(text)
        assert gdb(f"splat-inspect --profile {file}").startswith(f"the profile {file} is unusable")


def test_gsplats_names_and_conventions(gdb):
    gdb.start("""
        means = torch.tensor([[0.0, 0, 2]]).repeat(5, 1)
        means[1, 2], means[2, 0] = -1, 50
        quats, opacities = torch.full((5, 4), 3.0), torch.ones(5)
        quats[4], opacities[3] = 0, 0.001
        K = torch.tensor([[[50.0, 0, 32], [0, 50, 24], [0, 0, 1]]])
        call("like_gsplat", means, quats, torch.full((5, 3), 0.05), opacities, torch.eye(4)[None], K)
    """)  # noqa: E501
    report = gdb.json("splat-inspect --json")
    assert report["profile"] == "gsplat"
    assert [(f["rule"], f["first"]) for f in report["findings"]] == [("quaternion-norm", [4])]
    assert [report["prediction"]["visible"], *report["prediction"]["culled"].values()] == [1] * 5


def test_an_unknown_fork_is_bound_by_shapes_and_says_so(gdb):
    gdb.start("""
        sigma = torch.tensor([[1.0, 0, 0, 1, 0, 1]]).repeat(7, 1)
        sigma[5, 3] = -1
        call("like_a_fork", torch.rand(7, 3), torch.rand(7, 3), sigma, torch.rand(7), torch.rand(7, 3))
    """)  # noqa: E501
    report = gdb.json("splat-inspect --json")
    assert (report["profile"], errors(report)) == (
        "unknown",
        [("not-positive-definite", "covariances")],
    )
    assert report["findings"][0]["first"] == [5]
    guesses = "means = splat_xyz, opacities = occ, colors = tint_rgb, covariances = sigma"
    assert report["notes"][0].endswith(guesses) and "not checked" in report["notes"][1]
