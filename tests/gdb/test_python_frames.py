"""torch-up and torch-down select a Python frame, and torch-model lists a module's parameters."""

import textwrap

import pytest

CALLS = """
    class Block(torch.nn.Module):
        def forward(self, x):
            t = x + 10
            return inner(x + 1)
    def inner(x): show(x)
    x, block = torch.tensor([0]), Block()
    block(x + 100)
    inner(x + 1000)
"""
MODEL = """
    import types
    from torch import nn
    torch.manual_seed(0)
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(5, 4), nn.Linear(4, 5, bias=False)
            self.blocks = nn.ModuleList(nn.Linear(4, 4) for _ in range(2))
            self.extra = [nn.Linear(4, 1, bias=False)]
            self.head.weight = self.embed.weight
            self.register_buffer("mean", torch.rand(3))
    model = Net()
    model.blocks[1].bias.requires_grad_(False)
    model.head(model.blocks[0](model.embed(torch.tensor([1, 2])))).square().sum().backward()
    model.blocks[1].weight.data[0, :2] = torch.tensor([float("nan"), float("inf")])
    optimizer = torch.optim.SGD.__new__(torch.optim.SGD)
    optimizer.param_groups = [{"params": list(model.blocks[0].parameters())}]
    run = types.SimpleNamespace(optimizer=optimizer)
    del optimizer
    record([
        [p.min().item(), p.max().item(), p.grad.norm().item()]
        for p in list(model.parameters())[:3]
    ])
    show(model.mean)
"""


def test_names_are_those_of_the_selected_frame_until_the_program_goes_on(gdb):
    gdb.start(CALLS)
    functions = [gdb.json(f"torch-up --json {count}")["frame"]["function"] for count in (0, 1, 1)]
    assert functions == ["call", "show", "inner"]
    assert (gdb.repr("x"), gdb.repr("t")) == ("tensor([101])", "tensor([101])")  # t is C++'s.
    assert gdb("torch-up").startswith("forward at ")
    assert (gdb.repr("x"), gdb.repr("t")) == ("tensor([100])", "tensor([110])")
    assert gdb("torch-eval (t - x).item()") == "10"
    listing = gdb.json("torch-tensors --json")["frames"][-1]
    assert listing["frame"] == "forward (Python)"
    assert [each["name"] for each in listing["tensors"]] == ["t", "x"]
    assert gdb("torch-up").startswith("<module> at <string>")  # torch's own frames are skipped.
    assert gdb.repr("x") == "tensor([0])"
    assert gdb("torch-down").startswith("forward at ")
    assert "server.py" in gdb("torch-up 99")
    assert "is the outermost Python frame" in gdb("torch-up")
    assert "give a number of frames" in gdb("torch-down far")
    gdb.resume()
    assert gdb.repr("x") == "tensor([1000])"
    assert "is the innermost Python frame" in gdb("torch-down")


def test_a_models_table_has_what_torch_gives(gdb):
    gdb.start(textwrap.dedent(MODEL))
    answer = gdb.json("torch-model --json")
    (model,) = answer["models"]
    assert (model["name"], model["class"], answer["optimisers"]) == (
        "model",
        "Net",
        ["run.optimizer"],
    )
    assert [(each["name"], bool(each["optimisers"])) for each in model["parameters"]] == [
        ("model.embed.weight", False),
        ("model.blocks[0].weight", True),
        ("model.blocks[0].bias", True),
        ("model.blocks[1].weight", False),
        ("model.blocks[1].bias", False),
        ("model.extra[0].weight", False),
    ]
    for each, wanted in zip(model["parameters"], gdb.recorded()):
        found = [each["values"]["min"], each["values"]["max"], each["gradient"]["norm"]]
        assert found == pytest.approx(wanted, rel=1e-5)
    *_, broken, frozen, unregistered = gdb("torch-model").splitlines()
    assert "1 NaN, 1 Inf" in broken and "None (frozen)" in frozen
    assert "(not registered)" in unregistered
    part = gdb("torch-model model.blocks[0]")
    assert part.startswith("model.blocks[0] (Linear): 2 parameters, 20 elements")
    assert "of type Tensor, not an nn.Module" in gdb("torch-model model.mean")
    assert "no Python variable" in gdb("torch-model absent")
