"""The tensor commands take Python's paths, and list tensors under them."""

import json
import textwrap

import numpy as np
import pytest

from tests.support.debugger import in_core_of

PROGRAM = """
    import collections, dataclasses, numpy, types
    from torch import nn
    torch.manual_seed(0)
    class Gaussians:
        shared = torch.rand(2)
        def __init__(self): self._xyz = torch.rand(4, 3)
        get_xyz = property(lambda self: self._xyz * 2)
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.plain = nn.Linear(3, 2), torch.rand(2)
            self.register_buffer("mean", torch.rand(3))
            self.layers = nn.Sequential(nn.Linear(2, 2, bias=False), nn.ReLU(), nn.Linear(2, 1))
            self.named = nn.Sequential(collections.OrderedDict(b=nn.Linear(1, 2), a=nn.PReLU(3)))
            self.blocks = nn.ModuleList(nn.Linear(2, n) for n in (1, 2, 3))
            self.heads = nn.ModuleDict({"rgb": nn.Linear(1, 3), "a b": nn.Linear(1, 1)})
            self.table = nn.ParameterDict({"scale": nn.Parameter(torch.rand(2))})
            self.listed = nn.ParameterList([nn.Parameter(torch.rand(n)) for n in (1, 2)])
    class Hooked(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *arguments): raise NotImplementedError
    gaussians, model, x = Gaussians(), Net(), torch.rand(2, 3, requires_grad=True)
    model.fc(x).sum().backward()
    optimizer = torch.optim.SGD.__new__(torch.optim.SGD)
    optimizer.state = collections.defaultdict(dict, {x: {"momentum": torch.rand(2)}})
    batch = {"ids": torch.arange(6).view(2, 3), "a]b c": torch.rand(1), 3: torch.rand(2), "n": 1}
    xs, key, step, large = [torch.rand(n) for n in (1, 2, 3)], "ids", 2, 10**12
    cfg = types.SimpleNamespace(lr=0.125, rows=numpy.int64(1), on=True, name="run")
    top, hooked = x.detach().max(0), torch.Tensor._make_subclass(Hooked, torch.rand(1))
    cycle = []; cycle.append(cycle)
"""
PATHS = """
    gaussians._xyz; gaussians._xyz[1:, 0]; gaussians.shared; Gaussians.shared; model.fc.weight
    model.fc.weight.grad; model.fc.weight.data; model.fc.weight.grad[0]; model.mean; model.plain
    model.layers[0].weight; model.layers[-1].bias; model.named[1].weight; model.named.b.bias
    model.blocks[step].bias; model.blocks[-2].weight; model.heads["rgb"].bias; model.heads.rgb.bias
    model.heads['a b'].weight; model.table["scale"]; model.table.scale; model.listed[-1]
    x.grad; x.data; x.data[0]; optimizer.state[x]["momentum"]; batch["ids"]; batch[key][1]
    batch["a]b c"]; batch[3]; batch[step + 1]; xs[-1]; xs[batch["n"]]; xs[step][cfg.rows:]
    batch["ids"][cfg.rows, step - batch["n"]]; batch["ids"][x.shape[0] - 1]; top.values; top[1]
    step; large; cfg.lr; cfg.on; x.shape[1]; x.ndim
"""
PATHS = [path.strip() for line in PATHS.strip().splitlines() for path in line.split(";")]
RUNNING = "so only running the program would give its value"
REFUSED = {
    "gaussians.get_xyz": f"gaussians.get_xyz is a property, {RUNNING}. It stores gaussians._xyz",
    "gaussians.get_xyz[0]": "gaussians.get_xyz is a property",
    "model.fc.wieght": "model.fc (Linear) stores no attribute wieght. It stores model.fc.weight",
    "model.fc": "model.fc is of type Linear, not a tensor",
    "model.fc[0]": "model.fc (Linear) has no items",
    "model.layers[3]": "index 3 is out of range for model.layers, whose length is 3",
    "model.layers[0].bias": "<model.layers[0].bias is None>",
    "model.mean.grad": "<model.mean.grad is None>",
    "model.mean.grad.data": "model.mean.grad is None",
    'batch["labels"]': 'batch has no key "labels"',
    "optimizer.state[xs[0]]": "optimizer.state has no key xs[0]",
    'xs["a"]': "an index of xs must be one integer",
    "x[cfg.lr]": "must be an integer",
    "x[cfg.name]": "cfg.name is of type str, not a number",
    "cycle[0][0][0]": "[[...]]",
    "absent.weight": 'No symbol "absent"',
}


def start(gdb, ending="show(x)"):
    gdb.start(textwrap.dedent(PROGRAM) + textwrap.dedent(ending))


def test_a_path_gives_what_python_gives_live_and_in_a_core(gdb, tmp_path):
    start(gdb, f"record([repr(eval(path)) for path in {PATHS}]); show(x)")
    wanted = dict(zip(PATHS, gdb.recorded()))
    assert {path: gdb.repr(path) for path in PATHS} == wanted
    for operand, message in REFUSED.items():
        assert message in gdb(f"torch-tensor-repr {operand}"), operand

    assert "__torch_function__" in gdb("torch-model hooked.grad")  # It takes only a path.

    with in_core_of(gdb, tmp_path) as core:
        assert {path: core.repr(path) for path in PATHS} == wanted


def test_other_commands_and_functions_take_paths(gdb, tmp_path):
    start(gdb, "record(model.fc.weight.grad.tolist()); loss = {'l': (x * x).sum()}; show(x)")
    grad = np.array(gdb.recorded(), np.float32)
    assert gdb.json("torch-tensor-stats --json model.fc.weight.grad")["max"] == grad.max()
    gdb(f'torch-tensor-save model._modules["fc"].weight.grad {tmp_path}/grad.npy')
    assert (np.load(tmp_path / "grad.npy") == grad).all()
    assert "are equal" in gdb('torch-tensor-diff batch["a]b c"] batch["a]b c"].data')
    assert gdb('torch-graph loss["l"]').startswith("SumBackward0")
    assert gdb.print("""$torch_max("batch['ids'][0]")""") == "2"
    assert gdb.print(r'$torch_numel("batch[\"ids\"]")') == "6"
    assert gdb.print('$torch_item("step") == 2 && $torch_max("cfg.lr") < 0.2') in ("true", "1")


def test_a_number_in_a_condition(gdb):
    snippet = "for step in range(4): show(torch.ones(1))"
    gdb.start(snippet, at='show if $torch_item("step") == 3')
    stops = [gdb.resume() for _ in range(3)]  # The function also stops by itself, at its end.
    assert ["Temporary breakpoint" in stop for stop in stops] == [False, False, True]


def test_self_is_the_users_and_otherwise_a_librarys(gdb):
    gdb.start("""
        class Outer(torch.nn.Module):
            def forward(self, x): return self.inner(x)
        outer, layer = Outer(), torch.nn.Linear(1, 1)
        outer.w, outer.inner = torch.arange(4).view(2, 2), layer
        layer.forward = show
        record(repr(layer.bias))
        outer(outer.w)
        layer(outer.w)
    """)
    assert gdb.repr("self.w[1:, 0]") == "tensor([2])"
    gdb.resume()
    assert gdb.repr("self.bias") == gdb.recorded()


def test_the_python_frame_is_listed_beside_the_compiled_one(gdb):
    gdb.start("show(torch.arange(6))")
    compiled, python = gdb.json("torch-tensors --json")["frames"]
    assert compiled["frame"] == "show"
    by_name = {each["name"]: each for each in python["tensors"]}
    assert python["frame"] == "call (Python)" and list(by_name) == ["things[0]"]
    assert by_name["things[0]"]["shares"] == compiled["tensors"][0]["shares"] == "A"

    gdb.start("""
        def train(batch, layer, many):
            probe.stop_here()
        train({"ids": torch.arange(6)}, torch.nn.Linear(2, 3), list(torch.rand(40)))
    """)
    listed = gdb.json("torch-tensors --json")["frames"][0]
    names = [each["name"] for each in listed["tensors"]]
    assert names[:4] == ['batch["ids"]', "layer.weight", "layer.bias", "many[0]"]
    assert (listed["frame"], len(names) + listed["omitted"]) == ("train (Python)", 43)


def test_accessors_are_listed(types):
    frame = types.json("torch-tensors --json")["frames"][0]
    listed = {each["name"]: each for each in frame["tensors"]}
    for accessor, tensor in (("accessor", "view"), ("packed", "t")):
        for key in ("shape", "strides", "dtype"):
            assert listed[accessor][key] == listed[tensor][key]


def test_torch_memory_gives_names_that_lead_back_to_the_storage(gdb):
    start(gdb, "kept = [(torch.rand(321, 7, requires_grad=True) + 1).sin().sum()]; show(x)")
    storages = gdb.json("torch-memory --json")["devices"]["cpu"]["storages"]
    named = {each["names"][0]: each for each in storages if each["names"]}
    wanted = {"gaussians._xyz", "model.layers[2].bias", "model.fc.weight.grad", 'batch["a]b c"]'}
    assert wanted <= named.keys()
    for name in (*wanted, 'model.heads._modules["a b"].weight', "batch[3]", "model.listed[1]"):
        numel = gdb.print(f"$torch_numel({json.dumps(name)})")
        assert int(numel) == np.prod(named[name]["shape"])
    saved = [each["graph_of"] for each in storages if each["shape"] == [321, 7]]
    assert saved == ["kept[0]", "kept[0]"]
    assert ", in the graph of kept[0]" in gdb("torch-memory --top 1000")


STATEMENT = """
import torch
def run(self, batch, stop, i=0):
    unrelated, pair = torch.ones(1), [torch.ones(2), 5, torch.ones(3)]
    out = stop(
        self.fc(batch["x"]).sum(), batch["all"][i + 1].float(), self.fc.weight.grad,
        pair, self.training, [unrelated for unrelated in ()],
    )
"""


def test_the_tensors_of_the_users_statement(gdb, tmp_path):
    (tmp_path / "statement.py").write_text(STATEMENT)
    gdb.start(f"""
        import runpy
        net = torch.nn.ModuleDict({{"fc": torch.nn.Linear(4, 5)}})
        batch = {{"x": torch.ones(6, 4), "all": (torch.ones(7), torch.ones(8))}}
        net.fc(batch["x"]).sum().backward()
        library = {{"probe": probe}}
        exec(compile("def stop(*_): probe.stop_here()", "/site-packages/a.py", "exec"), library)
        runpy.run_path("{tmp_path}/statement.py")["run"](net, batch, library["stop"])
    """)
    variables = gdb.json("torch-why --json")["variables"]
    assert {each["name"]: each["shape"] for each in variables} == {
        "self.fc.weight": [5, 4],
        "self.fc.bias": [5],
        'batch["x"]': [6, 4],
        'batch["all"][i + 1]': [8],
        "self.fc.weight.grad": [5, 4],
        "pair[0]": [2],
        "pair[2]": [3],
    }


@pytest.mark.parametrize("words", ["--help", "-h", "--json --help", "t --help"])
def test_every_command_takes_help(types, words):
    for command in types("complete torch-").split() + types("complete splat-").split():
        if "--json" not in words or "--json" in types(f"help {command}"):
            assert types(f"{command} {words}") == types(f"help {command}").rstrip()
