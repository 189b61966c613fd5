"""`gradcheck` finds mistakes in float32 backward passes, and never blames a right one."""

import json
import os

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
    for seed in range(SEEDS):
        x = torch.randn(2, 5, generator=torch.Generator().manual_seed(seed)) * 4.0 ** (seed % 5 - 3)
        report = gradcheck(RIGHT[number], x, seed=seed)
        assert report.ok, (seed, str(report))
        assert number > 0 or report.inputs[0].verdict == "right"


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
