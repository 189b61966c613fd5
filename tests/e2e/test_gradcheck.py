"""`gradcheck` finds mistakes in float32 backward passes, and never blames a right one."""

import json
import math
import os
import random
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F

from gdb_torch import gradcheck

SEEDS = int(os.environ.get("GDB_TORCH_TEST_SEEDS", 100))


def with_backward(forward, backward):
    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(context, grad):
            return backward(grad, *context.saved_tensors)

    return Custom.apply


def as_if_contiguous(grad):
    return grad.as_strided(grad.shape, torch.empty(grad.shape).stride())


def all_but_the_last(gradient):
    gradient.view(-1)[-1] = 0
    return gradient


def softmax_backward(grad, x):
    return x.softmax(-1) * (grad - (grad * x.softmax(-1)).sum(-1, keepdim=True))


calls = iter(range(10**9))
# Each is a forward pass, a wrong backward pass, and the pattern that is to be named.
MISTAKES = {
    "forgot the 2": (torch.square, lambda g, x: g * x, "factor"),
    "two percent off": (torch.sin, lambda g, x: 1.02 * g * x.cos(), "factor"),
    "sign": (torch.cos, lambda g, x: g * x.sin(), "sign"),
    "no residual": (lambda x: x + x.tanh(), lambda g, x: g / x.cosh() ** 2, "missing term"),
    "half a softmax": (lambda x: x.softmax(-1), lambda g, x: g * x.softmax(-1), ""),
    "half a product": (F.silu, lambda g, x: g * x.sigmoid(), ""),
    "x and y": (torch.exp, lambda g, x: (g * x.exp())[..., [1, 0, 2]], "swapped"),
    "transposed": (torch.exp, lambda g, x: (g * x.exp()).transpose(-1, -2), "swapped"),
    "no mask": (lambda x: x.clamp(min=0), lambda g, x: g.clone(), "extra term"),
    "last element": (torch.exp, lambda g, x: all_but_the_last(g * x.exp()), "missing term"),
    "strides": (
        torch.exp,
        lambda g, x: as_if_contiguous(g) * x.exp(),
        "needs a contiguous gradient",
    ),
    "no incoming gradient": (torch.exp, lambda g, x: x.exp(), "ignores the incoming gradient"),
    "half without it": (lambda x: x + x.exp(), lambda g, x: g + x.exp(), "not linear"),
    "race": (torch.exp, lambda g, x: g * x.exp() * (1 + next(calls) % 2), "differs between runs"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_in_a_small_operator(name):
    forward, backward, pattern = MISTAKES[name]
    x = torch.randn(30, 3, 3, generator=torch.Generator().manual_seed(1))
    report = gradcheck(with_backward(forward, backward), x, samples=32)
    assert not report.ok and (report.inputs[0].verdict, report.inputs[0].pattern) == (
        "wrong",
        pattern,
    )
    assert json.dumps(report.to_json(), allow_nan=False)


def test_one_wrong_element_among_thousands_is_found():
    def backward(grad, x):
        gradient = grad * x.cos()
        gradient[17, 123] = 5
        return gradient

    report = gradcheck(with_backward(torch.sin, backward), torch.linspace(1, 2, 8000).view(40, 200))
    assert [each.index for each in report.inputs[0].wrong] == [[17, 123]]


RIGHT = [
    with_backward(lambda x: x.softmax(-1), softmax_backward),
    lambda x: F.layer_norm(x, [5]) * x.relu(),
    lambda x: (x * 30).sin().cumsum(0) + (x + 1000) - 1000,
    lambda x: (x @ x.t()).logsumexp(0) * (x.sum() > 0),
    lambda x: torch.where(x > 0.3, x * x, 0) + x.floor() + x.abs().sqrt() + F.dropout(x),
    lambda x: (x.bfloat16() * 3).float() + (1 / x).clamp(-9, 9),
]


@pytest.mark.parametrize("number", range(len(RIGHT)))
def test_no_right_gradient_is_called_wrong(number):
    ok_count = 0
    for seed in range(SEEDS):
        x = torch.randn(2, 5, generator=torch.Generator().manual_seed(seed)) * 4.0 ** (seed % 5 - 3)
        report = gradcheck(RIGHT[number], x, seed=seed)
        assert not report.has_wrong, (seed, str(report))
        assert number > 0 or report.inputs[0].verdict == "right"
        ok_count += report.ok
    rounds_inside = number == len(RIGHT) - 1  # That hides most elements of some inputs.
    assert ok_count >= (0.7 if rounds_inside else 0.9) * SEEDS


def interpolated(x, cells):
    table = torch.arange(cells + 1.0).square().sin().to(x.dtype)
    cell = (x * cells).floor()
    return torch.lerp(table[cell.long() % cells], table[cell.long() % cells + 1], x * cells - cell)


# Each takes a power of two that sets how hard it is.
AWKWARD = [
    lambda x, _: 1 / x,
    lambda x, power: (x * 2.0**power).sin(),
    lambda x, power: (x * math.pi * 2.0**power).cos(),
    lambda x, power: interpolated(x, 2**power),
    lambda x, power: (x + 2.0**power) - 2.0**power,
    lambda x, power: (x + 2.0**power).sin() + x,
    lambda x, _: x.half().to(x.dtype) + x * x,
    lambda x, _: x.median(),
    lambda x, _: x.sort().values * x.max(),
    lambda x, _: x.relu() - (-x).relu(),
    lambda x, _: (1 + (-x).exp().clamp(max=1e9)).log() * (x.abs() < 60),
    lambda x, _: F.normalize(x, dim=1),
    lambda x, _: x.softmax(1).sum(1),
    lambda x, _: x - x.floor(),
]
SCALES = [
    lambda x: x,
    lambda x: x * 1e-3,
    lambda x: x * 20,
    lambda x: x.round(),
    lambda x: x.abs().neg().mul(6).exp() * 20,
]


def by_hand(function, factor=1):
    """Its backward pass is torch's own times the factor, but gradcheck cannot know that."""

    def backward(grad, x):
        with torch.enable_grad():
            leaf = x.detach().requires_grad_()
            return factor * torch.autograd.grad(function(leaf), leaf, grad)[0]

    return with_backward(function, backward)


def test_no_awkward_function_is_called_wrong():
    for seed in range(2 * SEEDS):
        choices = random.Random(seed)
        awkward, power = AWKWARD[seed % len(AWKWARD)], choices.randrange(4, 17)
        x = choices.choice(SCALES)(torch.randn(2, 3, generator=torch.Generator().manual_seed(seed)))
        report = gradcheck(by_hand(lambda x, f=awkward, p=power: f(x, p)), x, seed=seed)
        assert not report.has_wrong, (seed, str(report))


def test_stairs_too_fine_for_the_dtype_are_no_mistake():
    x = torch.tensor([51.8, -30.3, 40.6], dtype=torch.half)
    assert not gradcheck(lambda x: (x * 8).floor(), x).has_wrong
    assert gradcheck(lambda x: x * x.detach(), x.float())["x"].pattern == "factor"


SMOOTH = [
    torch.sin,
    torch.tanh,
    F.softplus,
    F.silu,
    lambda x: x.softmax(1),
    lambda x: x @ x.t() @ x,
]


def test_a_planted_factor_is_found_and_its_absence_is_ok():
    for seed in range(SEEDS // 2):
        choices = random.Random(seed)
        first, second = choices.choices(SMOOTH, k=2)
        factor = choices.choice([1, 1, -1, 0, 0.5, 1.1, 2])
        x = torch.randn(2, 3, generator=torch.Generator().manual_seed(seed))
        report = gradcheck(by_hand(lambda x, f=first, g=second: f(g(x)), factor), x, seed=seed)
        assert report.inputs[0].verdict == ("right" if factor == 1 else "wrong"), (
            seed,
            str(report),
        )


def test_a_loss_that_ignores_its_incoming_gradient_is_wrong_with_every_seed():
    loss = with_backward(lambda x: x.square().sum(), lambda _, x: 2 * x)
    patterns = {gradcheck(loss, torch.ones(2), seed=seed).inputs[0].pattern for seed in range(20)}
    assert patterns == {"ignores the incoming gradient"}


def test_what_cannot_be_measured_is_not_ok():
    report = gradcheck(with_backward(lambda x: x * math.nan, lambda g, _: g * 0), torch.ones(3))
    assert not report.ok and not report.has_wrong and "3 of 3 values of output 0" in str(report)
    report = gradcheck(lambda x, y: x * y.to_dense(), [torch.ones(2), torch.ones(2).to_sparse()])
    assert not report.ok and (report["x"].verdict, report["y"].verdict) == ("right", "cannot tell")


def test_elements_near_zero_do_not_vouch_for_those_that_cannot_be_told():
    doubled = with_backward(torch.sin, lambda g, x: 2 * g * x.cos())
    x = torch.tensor([1.54, -0.29, -2.18, 0.57, -1.08, -1.4], dtype=torch.bfloat16)
    assert not gradcheck(doubled, x).ok


def test_a_missing_gradient_that_only_shows_in_many_elements_together_is_not_ok():
    loss = with_backward(lambda x: 300 + x.square().mean(), lambda _, x: 0 * x)
    x = torch.randn(3000, generator=torch.Generator().manual_seed(0))
    assert not gradcheck(loss, x, samples=4).ok


@pytest.mark.parametrize("join", [tuple, torch.stack])
@pytest.mark.parametrize("scale", [255, 1e5])
@pytest.mark.parametrize("factor", [0, -1, 1])
def test_a_large_output_does_not_hide_a_small_one(join, scale, factor):
    small = by_hand(torch.sin, factor)
    x = torch.randn(9, generator=torch.Generator().manual_seed(0))
    report = gradcheck(lambda x: join([x * scale, small(x)]), x)
    assert report["x"].verdict == ("right" if factor == 1 else "wrong"), str(report)


def test_a_few_right_elements_do_not_make_a_wrong_gradient_ok():
    cubed = with_backward(torch.tanh, lambda g, x: g * (1 - x.tanh().abs() ** 3))
    for seed in range(4):
        x = torch.randn(30, generator=torch.Generator().manual_seed(seed)).bfloat16()
        assert not gradcheck(cubed, x).ok


def test_a_module_keeps_its_running_statistics():
    norm = torch.nn.BatchNorm1d(2)
    assert gradcheck(norm, torch.randn(8, 2, generator=torch.Generator().manual_seed(0))).ok
    assert norm.num_batches_tracked == 0 and norm.running_var.tolist() == [1, 1]


@dataclass(frozen=True)
class Scene:
    parts: dict


def test_tensors_inside_other_arguments_are_checked_and_the_rest_is_named():
    bad, weight = with_backward(torch.sin, lambda g, _: g), torch.ones(3, requires_grad=True)
    wave = torch.tensor([1j, 2, 3 - 1j], requires_grad=True)
    inputs = [[wave], Scene({"a": (torch.ones(3, requires_grad=True),)}), torch.ones(3)]

    def function(waves, scene, fixed):
        return waves[0].exp() * weight, bad(scene.parts["a"][0]), fixed

    report = gradcheck(function, inputs)
    verdicts = {each.name: each.verdict for each in report.inputs}
    assert verdicts == {"waves[0]": "right", "scene.parts['a'][0]": "wrong"}
    fixed, output, own = report.skipped
    assert fixed.startswith("fixed") and "output 2" in output and "of 1 tensor" in own


def test_a_step_cannot_be_told():
    x = torch.tensor([0.5, 1.0, 1.5], requires_grad=True)
    state = torch.get_rng_state()
    report = gradcheck(lambda x, scale: torch.where(x >= 1, scale * x, 0), [x, 2.0])
    assert report.ok and (report["x"].verdict, report["x"].undecided) == ("right", [[1]])
    assert x.grad is None and torch.equal(state, torch.get_rng_state())


def rendering(tiny, seed, names=("means3D", "opacity", "scales", "rotations", "sh")):
    scene = tiny.scenes.healthy(count=40, width=48, height=32, degree=1, seed=seed)
    inputs = {name: getattr(scene, name) for name in names}
    return lambda **given: tiny.render(scene._replace(**given)), inputs


# Each is an input, its place among the backward call's results, and what is done to its gradient.
IN_THE_EXAMPLE = {
    "no depth": ("means3D", 3, lambda g: g * torch.tensor([1, 1, 0]), "missing term"),
    "x and y": ("means3D", 3, lambda g: g[:, [1, 0, 2]], "swapped"),
    "half": ("scales", 6, lambda g: g / 2, "factor"),
    "conjugate": ("rotations", 7, lambda g: g * torch.tensor([1, -1, -1, -1]), "sign"),
    "w last": ("rotations", 7, lambda g: g.roll(1, 1), "swapped"),
    "neighbour": ("opacity", 2, lambda g: g.roll(1, 0), ""),
    "sign": ("opacity", 2, lambda g: -g, "sign"),
    "no higher bands": (
        "sh",
        5,
        lambda g: F.pad(g[:, :1], [0, 0, 0, g.shape[1] - 1]),
        "missing term",
    ),
}


@pytest.mark.parametrize("name", IN_THE_EXAMPLE)
def test_a_mistake_in_the_example(tiny, monkeypatch, name):
    field, position, spoil, pattern = IN_THE_EXAMPLE[name]
    right = tiny._C.rasterize_gaussians_backward

    def backward(*arguments):
        results = list(right(*arguments))
        results[position] = spoil(results[position])
        return results

    monkeypatch.setattr(tiny._C, "rasterize_gaussians_backward", backward)
    report = gradcheck(*rendering(tiny, 0, [field]), samples=24)
    assert (report[field].verdict, report[field].pattern) == ("wrong", pattern), str(report)


def test_the_example_is_right(tiny):
    for seed in range(max(1, SEEDS // 50)):
        report = gradcheck(*rendering(tiny, seed), samples=16, seed=seed)
        assert [each.verdict for each in report.inputs] == ["right"] * 5, str(report)


@pytest.mark.parametrize("function", [torch.log, torch.sqrt])
def test_an_output_that_is_not_finite_makes_no_gradient_wrong(function):
    report = gradcheck(function, torch.tensor([4.0, -1.0, 0.0, 9.0, 2.0, 3.0]))
    assert report.ok and [2] in report.inputs[0].undecided
