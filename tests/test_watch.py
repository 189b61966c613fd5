"""Case B11, and watching a training loop with and without a debugger."""

import os
import sys
import types

import pytest
import torch
from harness import GDB, GDB_TORCH, HAS_GPU, ROOT, debug, ex, last_json, run
from splat_files import report, rules

import gdb_torch

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def test_run_stops_at_the_bad_step_and_saves_it(rasterizer, tmp_path):
    env = {**os.environ, "PYTHONPATH": str(rasterizer), "TMPDIR": str(tmp_path)}
    script = ROOT / "examples/watch/train.py"
    commands = ex(
        "splat-save kept.ply", "torch-tensor-repr log_scales[17, 0]", "splat-inspect --json --id 17"
    )
    finished = run(
        *GDB_TORCH,
        "run",
        "--batch",
        "--watch",
        "--debugger",
        GDB,
        *commands,
        "--",
        sys.executable,
        script,
        30,
        cwd=tmp_path,
        env=env,
    )
    assert finished.returncode == 1 and "finished" not in finished.stdout
    assert "error: forward call 30 of the rasterizer has bad inputs" in finished.stdout
    assert "scales holds NaN or Inf for 1 Gaussian" in finished.stdout
    assert "loss = (render(args" in finished.stdout and "tensor(100.)" in finished.stdout
    assert last_json(finished.stdout)["inputs"]["scales"][0] == "inf"
    assert {path.name for path in tmp_path.glob("[!t]*")} == {"forward-30.snapshot", "kept.ply"}
    assert rules(report(tmp_path / "forward-30.snapshot"))[-1] == ("non-finite", "scales", [17])


def test_a_program_with_no_rasterizer_is_told_so():
    finished = debug("--watch", script="import torch")
    assert finished.returncode == 0 and "saw no call of a known rasterizer" in finished.stdout


def step(tiny, args, weight=1.0):
    means = args.means3D.clone().requires_grad_()
    image = tiny.render(args._replace(means3D=means))
    (image * weight).sum().backward()
    return image.detach(), means.grad


@pytest.mark.parametrize("device", DEVICES)
def test_it_changes_no_result_and_leaves_nothing_behind(tiny, tmp_path, device):
    args = tiny.scenes.with_covariances(tiny.scenes.healthy(device, count=200, degree=1))
    args.cov3D_precomp[0] = torch.tensor([1, 1, 0, 1, 0, 0]) / 100  # Flat, but valid.
    args.opacity[1] = 2  # Only worth a warning.
    original, wanted = tiny._C.rasterize_gaussians, step(tiny, args)
    with gdb_torch.watch(tmp_path) as watching:
        found = [step(tiny, args) for _ in range(3)][-1]
    assert found[0].equal(wanted[0]) and (HAS_GPU or found[1].equal(wanted[1]))
    assert watching.calls == 3 and tiny._C.rasterize_gaussians is original
    assert not list(tmp_path.iterdir())


def nan_in(tensor, index):
    tensor = tensor.clone()
    tensor[index] = float("nan")
    return tensor


FAULTS = {
    ("non-finite", "rotations"): lambda a, s: a._replace(rotations=nan_in(a.rotations, 3)),
    ("non-finite", "camera"): lambda a, s: a._replace(viewmatrix=nan_in(a.viewmatrix, 0)),
    ("not-positive-definite", "covariances"): lambda a, s: s.indefinite(a.means3D.device, count=50),
    ("dtype", "opacities"): lambda a, s: a._replace(opacity=a.opacity.bfloat16()),
    ("row-count", "colors"): lambda a, s: a._replace(colors=a.colors[:-1]),
    ("no-gaussians", "means"): lambda a, s: s.healthy(a.means3D.device, count=0),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: "-".join(fault))
def test_bad_inputs_never_reach_the_rasterizer(tiny, tmp_path, fault, device):
    args = tiny.scenes.healthy(device, count=50)
    with pytest.raises(gdb_torch.BadCall) as caught, gdb_torch.watch(tmp_path):
        step(tiny, args)
        step(tiny, FAULTS[fault](args, tiny.scenes))
    assert (caught.value.call, caught.value.backward) == (2, False)
    assert fault in [each[:2] for each in rules(caught.value.report)]
    assert report(caught.value.snapshot) == caught.value.report
    assert caught.value.report["fields"][-1]["device"].startswith(device)


@pytest.mark.parametrize("device", DEVICES)
def test_b11_finite_inputs_and_gradients_that_are_not(tiny, tmp_path, device):
    args = tiny.scenes.healthy(device, count=50)
    args.colors[7] = 1e30
    _, gradient = step(tiny, args, 1e10)
    wanted = (~gradient.isfinite().all(1)).nonzero().flatten().tolist()
    with pytest.raises(gdb_torch.BadCall, match="backward call 2") as caught, gdb_torch.watch(
        tmp_path
    ):
        step(tiny, args)
        step(tiny, args, 1e10)
    (found,) = (f for f in caught.value.report["findings"] if "dL_dmeans3D" in f["message"])
    assert wanted and (found["count"], found["first"]) == (len(wanted), wanted[:10])
    assert "the inputs are finite" in found["cause"]


@pytest.mark.parametrize("device", DEVICES)
def test_the_first_bad_view_of_a_batch_is_caught_before_the_optimiser(tiny, tmp_path, device):
    args = tiny.scenes.healthy(device, count=50)
    before, engine = args.means3D.clone(), torch.autograd._engine_run_backward
    optimiser = torch.optim.SGD([args.means3D.requires_grad_()], lr=1)
    with pytest.raises(gdb_torch.BadCall, match="backward call 2"), gdb_torch.watch(tmp_path):
        sum((tiny.render(args) * weight).sum() for weight in (1, float("nan"), 1)).backward()
        optimiser.step()
    assert args.means3D.equal(before) and torch.autograd._engine_run_backward is engine


def test_a_bad_gradient_from_the_loss_is_blamed_on_the_loss(tiny, tmp_path):
    with pytest.raises(gdb_torch.BadCall) as caught, gdb_torch.watch(tmp_path):
        step(tiny, tiny.scenes.healthy(count=50), float("nan"))
    first, second, *_ = caught.value.report["findings"]
    assert first["rule"] == "non-finite-gradient" and "the image's gradient" in second["cause"]


@pytest.mark.parametrize("device", DEVICES)
def test_an_image_that_is_not_finite(tiny, tmp_path, device):
    args = tiny.scenes.healthy(device, count=50, degree=3)
    args.sh[:] = 3.4e38 * args.sh.sign()
    with pytest.raises(gdb_torch.BadCall, match=r"call 1 .* an image") as caught, gdb_torch.watch(
        tmp_path
    ):
        tiny.rasterize(args)
    assert rules(caught.value.report) == [("non-finite-output", "image", [])]


FAKE_GSPLAT = """
import torch

def rasterization(
    means, quats, scales, opacities, colors, viewmats, Ks, width, height,
    camera_model="pinhole", render_mode="RGB", rasterize_mode="classic", covars=None
):
    channels, whole = {"RGB": 3, "RGB+ED": 4}[render_mode], means.sqrt().sum()
    return *(whole * torch.ones(1, height, width, n) for n in (channels, 1)), {}
"""


def after_means():
    """The other arguments, for five Gaussians."""
    gaussians = [torch.ones(5, 4), torch.ones(5, 3), torch.ones(5), torch.ones(5, 3)]
    return [*gaussians, torch.eye(4)[None], torch.eye(3)[None], 8, 8]


@pytest.fixture
def module(monkeypatch):
    """gsplat's kernels need a GPU, so a function with its arguments stands for them here."""
    module = types.ModuleType("gsplat.rendering")
    exec(FAKE_GSPLAT, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


@pytest.mark.parametrize(("output", "whose"), [(0, "image's"), (1, "alphas'")])
def test_gsplat_is_not_blamed_for_the_loss_and_replays_it(module, tmp_path, output, whose):
    means = torch.ones(5, 3, requires_grad=True)
    with pytest.raises(gdb_torch.BadCall, match="call 2") as caught, gdb_torch.watch(tmp_path):
        for weight in (1, float("nan")):
            results = module.rasterization(means, *after_means(), render_mode="RGB+ED")
            (results[output] * weight).sum().backward()
    first, second = caught.value.report["findings"]
    assert f"gradient holds NaN or Inf in {results[output].numel()} places" in first["message"]
    assert second["cause"] == f"the {whose} gradient holds NaN or Inf"

    (tmp_path / "stand_in.py").write_text(FAKE_GSPLAT)
    command = ["replay", "--batch", "--debugger", GDB, "--module", "stand_in"]
    replayed = run(*GDB_TORCH, *command, caught.value.snapshot, cwd=tmp_path)
    assert "15 of its results' values are not finite" in replayed.stdout


def test_a_gradient_is_not_copied(module, tmp_path):
    means, seen = torch.ones(5, 3, requires_grad=True), []
    means.register_hook(lambda gradient: seen.append(gradient.data_ptr()))
    with gdb_torch.watch(tmp_path):
        image, *_ = module.rasterization(means, *after_means())
        image.sum().backward()
    assert seen == [means.grad.data_ptr()]


def test_gsplats_signature(module, tmp_path):
    means = torch.ones(5, 3)
    means[3, 0] = 0
    with pytest.raises(gdb_torch.BadCall) as caught, gdb_torch.watch(tmp_path):
        image, *_ = module.rasterization(means.requires_grad_(), *after_means())
        image.sum().backward()
    assert caught.value.report["profile"] == "gsplat"
    assert rules(caught.value.report) == [("non-finite-output", "means", [3])]

    rest = after_means()
    rest[3] = nan_in(rest[3], 2)
    with pytest.raises(gdb_torch.BadCall) as caught, gdb_torch.watch(tmp_path):
        module.rasterization(means, *rest)
    assert rules(caught.value.report) == [("non-finite", "colors", [2])]


def test_a_degree_that_outgrows_the_coefficients_is_caught(tiny, tmp_path):
    """The tensors are the same as in the sound calls before it."""
    args = tiny.scenes.healthy(count=50, degree=1)
    with pytest.raises(gdb_torch.BadCall) as caught, gdb_torch.watch(tmp_path):
        for degree in (0, 1, 1, 2):
            tiny.rasterize(args._replace(degree=degree))
    assert (caught.value.call, rules(caught.value.report)[0][0]) == (4, "sh-size")
