"""torch-eval, torch-python and the tensor commands give what Python gives in the program."""

import random
import sys
import textwrap

import numpy as np

from tests.support.debugger import in_core_of, stopped

PROGRAM = """
    import collections, enum, types, numpy as np, torch.nn.functional as F
    from torch import nn
    torch.manual_seed(0)
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.width = nn.Linear(3, 2), 2
            self.layers = nn.Sequential(nn.Linear(2, 2, bias=False), nn.ReLU(), nn.LayerNorm(2))
            self.register_buffer("mean", torch.rand(3))
        def forward(self, x): return self.layers(self.fc(x))
        half_width = property(lambda self: self.width // 2)
    class Sized:
        def __len__(self): return 0
    Mode, Pair = enum.Enum("Mode", "A B"), collections.namedtuple("Pair", "left right")
    model, a, b = Net(), torch.rand(2, 3), torch.rand(3, 2).t()
    hidden = model.fc(a)
    (model(a) * torch.arange(2)).sum().backward()
    ids, brain, z = torch.tensor([1, 0]), a.bfloat16(), torch.tensor([1 + 2j]).conj()
    batch = {"ids": ids, "names": ["x", "é\\n"], 3: (1.5, None, {2})}
    ordered = collections.OrderedDict(p=1, q=2); ordered.move_to_end("p")
    state = {model.fc.weight: {"step": 7}}
    cfg = types.SimpleNamespace(lr=0.125, dtype=torch.float16, device=torch.device("meta"), z=2j)
    rows, pair, top = np.arange(6, dtype=np.int32).reshape(2, 3)[:, ::-1], Pair(a, 2), a.max(0)
    shape, sized, mode, text, nothing = a.shape, Sized(), Mode.A, "ab" * 20000, None
    sparse, ghost, many = a.to_sparse(), torch.empty(2, device="meta"), [0] * 200000
    huge = torch.zeros(1).expand(1 << 40)
    max = 3
    import dataclasses, decimal, pathlib
    class Split(str, enum.Enum): TRAIN = "train"
    Options = dataclasses.make_dataclass("Options", ["lr", "weight"])
    options, same = Options(0.5, a), Options(0.5, a)
    split, level = Split.TRAIN, enum.IntEnum("Level", "LOW").LOW
    others = [b"ab", range(1, 9, 2), slice(1, None), -(7**60), np.float16(1.5), np.bool_(True)]
    path, amount, words = pathlib.Path("/a"), decimal.Decimal("1.5"), np.array(["a", "bc"])
    lstm, normed = nn.LSTM(3, 2), nn.utils.weight_norm(nn.Linear(3, 1))
    encoder = nn.TransformerEncoderLayer(3, 1, 4, dropout=0.0, activation="gelu")
    queue, relu = collections.deque([1], maxlen=2), F.relu
"""
EXPRESSIONS = """
    (a - b).abs().max(); a.T; a.shape; b.stride(); b.is_contiguous(); a.dtype; a.device; a[ids]
    a[a > 0.5]; a[:, [2, 0]]; torch.allclose(a, b); F.softmax(a, -1); a @ b.T; brain * 2; z * 2
    a.data_ptr(); b[1:].shape; b.storage_offset(); hidden; hidden * 2; hidden.is_leaf; [hidden]
    model.fc.weight; model.fc.weight.grad.norm(); model.fc.weight.requires_grad; model.mean.grad
    model.fc(a); model.layers(hidden); model.layers[-1].eps; model; model.width; model.training
    [(name, p.grad.norm().item()) for name, p in model.named_parameters()]; list(model.state_dict())
    sum(p.numel() for p in model.parameters()); isinstance(model.fc, nn.Linear); len(model.layers)
    type(model).__name__; hasattr(model, "absent"); model.fc.weight is next(model.parameters())
    batch; batch["names"][1]; batch[3][:2]; sorted(map(str, batch)); batch.get("absent", 4)
    list(ordered); state[model.fc.weight]["step"]; [state.get(p) for p in model.parameters()]
    cfg.lr * 2; a.to(cfg.dtype); cfg.device; cfg.z; rows; rows.sum(0); np.median(rows); pair
    pair.right; top.indices; top[0]; shape; shape.numel(); mode is Mode.A; len(text); nothing
    sparse.shape; ghost + 1; many[-1]; len(many); huge.shape; huge[5]; f"{cfg.lr:.1e}"; "text"; max
    (lambda a: a.real)(3); [a.shape for a in (ids, b)]; float(a[0, 0]); int(ids.sum())
    others; a[others[2]]; split == "train"; {"train": 1}[split]; split.value; level + 1; mode
    mode.name; isinstance(options, Options); isinstance(a, (Net, int)); rows.strides; relu(-a)
    isinstance(ordered, collections.OrderedDict); lstm(a)[0]; normed(a); encoder(a)
    model.layers[1:]; type(hidden.grad_fn).__name__; a.get_device(); options.lr
    mode == Mode.B
    vars(cfg); len(batch[3][2]); len(a); len(rows); len([1])
"""
EXPRESSIONS = [
    each.strip() for line in EXPRESSIONS.strip().splitlines() for each in line.split(";")
]
RUNNING = "so only running the program would give its value"
REFUSED = {
    "torch.is_grad_enabled()": "would mislead",
    "torch.backends.cudnn.benchmark": "would mislead",
    "torch.cuda.memory_allocated()": "would mislead",
    "absent + 1": "NameError: there is no variable absent here",
    "a +": "that is not Python",
    "a @ a": "RuntimeError: mat1 and mat2 shapes cannot be multiplied (2x3 and 2x3)",
    "model(a)": f"model.forward is a method, {RUNNING}",
    "model.half_width": f"model.half_width is a property, {RUNNING}",
    "model.fc.wieght": "stores no attribute wieght. It stores model.fc.weight",
    "bool(sized)": "that needs sized.__len__, and the code of its class, Sized, is not copied",
    "options == same": "that needs options.__eq__",
    "amount == 1.5": "that needs amount.__eq__",
    "amount in {1.5}": "that needs amount.__hash__",
    "str(path)": "that needs path.__str__",
    "words == 'a'": "that needs words.__eq__",
    "queue.maxlen": "queue.maxlen is a property",
    "b._base": "b._base is not copied",
    "hidden.grad_fn.next_functions": "torch-graph shows it",
    "record(1)": "that needs record.__call__",
    "hidden.sum().backward()": "the program's autograd graph is not copied",
    "sparse * 2": "sparse cannot be copied",
    "sum(many)": "many has 200,000 items, and at most 100,000 are copied",
    "batch['absent']": "batch has no key 'absent'",
    "input()": "EOFError",
    "exit()": "SystemExit",
    "__import__('signal').raise_signal(9)": "was killed by SIGKILL. Your program is as it was",
}


def start(gdb, ending="show(a)"):
    gdb.start(textwrap.dedent(PROGRAM) + textwrap.dedent(ending))


def evaluated(gdb, expression):
    return gdb.json(f"torch-eval --json {expression}")["repr"]


def test_an_expression_gives_what_python_gives_live_and_in_a_core(gdb, tmp_path):
    start(gdb, f"record([repr(eval(each, globals())) for each in {EXPRESSIONS}]); show(a)")
    wanted = dict(zip(EXPRESSIONS, gdb.recorded()))
    assert {each: evaluated(gdb, each) for each in EXPRESSIONS} == wanted
    assert gdb("torch-eval max(1, 2)") == "2"
    assert gdb("torch-eval options") == "<Options lr=0.5, weight=...>"
    assert "does not fit in 64 bits" in gdb('print $torch_eval("2**70")')
    assert gdb.json("torch-eval --json ids.sum()")["number"] == 1
    assert gdb.json("torch-eval --json a.sum() / 0")["number"] is None

    with in_core_of(gdb, tmp_path) as core:
        assert {each: evaluated(core, each) for each in EXPRESSIONS} == wanted


def test_what_cannot_be_known_is_refused_and_nothing_changes(gdb):
    start(gdb, "before = a.clone(); show(a); assert torch.equal(a, before)")
    before = gdb("torch-eval a * 1")
    for expression, message in REFUSED.items():
        assert message in gdb(f"torch-eval {expression}"), expression
    assert gdb("torch-eval a.zero_().sum()") == "tensor(0.)"
    assert gdb("torch-eval a * 1") == before


def test_the_tensor_commands_take_expressions(gdb, tmp_path):
    operands = ["a.T", "(a - b).abs()", "a[ids]", "a[[1]]", "a.shape", "batch['names']"]
    start(gdb, f"record([[repr(eval(each)) for each in {operands}], (a - b).tolist()]); show(a)")
    texts, difference = gdb.recorded()
    assert [gdb.repr(each) for each in operands] == texts
    difference = np.array(difference, np.float32)
    assert gdb.json("torch-tensor-stats --json a - b")["max"] == difference.max()
    gdb(f"torch-tensor-save (a - b).T {tmp_path}/difference.npy")
    assert (np.load(tmp_path / "difference.npy") == difference.T).all()
    assert "all 6 elements are equal" in gdb("torch-tensor-diff (a + b) (b + a)")
    assert "6 of 6 elements differ" in gdb("torch-tensor-diff a.exp() b.exp()")
    assert gdb("torch-tensor-repr --shape 2,1 ids * 2").endswith("tensor([[2],\n        [0]])")
    assert "is of type Size, not a tensor" in gdb("torch-tensor-stats a.shape[:1] + shape")
    at_address = "torch-tensor-repr --dtype int64 --shape 1 ids.data_ptr()"
    assert gdb(at_address).endswith("tensor([1])")
    assert gdb.json("torch-tensor-stats --json ids.numel() * 3")["max"] == 6
    assert "computed from copies" in gdb("torch-graph hidden * 2")
    assert gdb.print('$torch_numel("a[a >= 0]")') == "6"


def test_the_names_of_a_compiled_frame(gdb):
    gdb.start("""
        x = torch.arange(6.0).view(2, 3).requires_grad_()
        (x * x).sum().backward()
        record([repr(x.T * 2), repr(x.grad + 1)])
        show(x, torch.ones(2))
    """)
    product, gradient = gdb.recorded()
    assert gdb("torch-eval t.T * count") == product
    assert gdb.repr("t.T * count") == product
    assert gdb("torch-eval t.grad + 1") == gradient
    assert "Python" not in gdb("torch-tensor-stats --shape 6 t.data_ptr<float>()")
    assert gdb("torch-eval (t - x).abs().max().item()") == "0.0"


def test_a_condition_may_be_any_expression(gdb):
    snippet = "for step in range(4): x = torch.full((2,), step); show(x)"
    gdb.start(snippet, at='show if $torch_eval("(x * x).sum() > 8 and step % 2 == 1")')
    stops = [gdb.resume() for _ in range(3)]  # The function also stops by itself, at its end.
    assert ["Temporary breakpoint" in stop for stop in stops] == [False, False, True]


def test_the_prompt_keeps_its_variables_and_its_changes(gdb):
    start(gdb)
    lines = [
        "a[0] = 5",
        "def first(x):",
        "    return x[0, 0].item()",
        "",
        "1 / 0",
        "ids = ids + 10",
        "print('seen', first(a), ids.tolist(), batch['ids'].tolist())",
        "print(model.double().mean.dtype, model.fc.weight.dtype)",
        "exit()",
    ]
    output = gdb("\n".join(["torch-python", *lines]))
    assert "ZeroDivisionError" in output and "seen 5.0 [11, 10] [1, 0]" in output
    assert "torch.float64 torch.float64" in output
    assert gdb("torch-eval bool((a < 1).all()), ids.tolist()") == "(True, [1, 0])"


def test_any_view_is_copied_with_its_values_and_its_strides(gdb):
    generator = random.Random(0)
    steps = [".t()", "[::2]", "[:, 1:]", "[1:, ::3]", "[:1].expand(3, -1)", "[:0]", ".flip(0)"]
    dtypes = ["float64", "float16", "bfloat16", "int8", "bool", "complex64"]
    views = [
        f"(torch.rand(8, 9) * 4).to(torch.{generator.choice(dtypes)})"
        + "".join(generator.sample(steps[:4], 2))
        + generator.choice(steps)
        for _ in range(40)
    ]
    summary = "[(v.tolist(), v.stride(), v.dtype) for v in views]"
    gdb.start(f"views = [{', '.join(views)}]; record(repr({summary})); show(views[0])")
    assert evaluated(gdb, summary) == gdb.recorded()


def test_the_values_of_a_program_that_has_no_python(types):
    wanted = {
        "ptr[:P].sum()": "tensor(28.)",
        "ptr[3]": "tensor(3.)",
        "points[:2].shape": "torch.Size([2, 3])",
        "point.y + quat[3].item()": "11.0",
        "grid.T.tolist()": "[[1, 4], [2, 5], [3, 6]]",
        "doubles * 2": "tensor([1., 3.], dtype=torch.float64)",
        "sizes, small, sizes[-1], len(sizes)": "([2, 3, 4], [4, 5, 6], 4, 3)",
        "[each.shape[0] for each in tensors]": "[3, 2]",
        "tensor_list[0] + 1": "tensor([1, 2, 3])",
        "no_type, brain, z": "(None, -3.5, (0.5+2j))",
        "torch.equal(accessor, view)": "True",
        "huge.shape, device.index_": "(torch.Size([16384, 16384]), 1)",
        "ptr.sum()": "ptr is a pointer, which has no length: write ptr[:N]",
        "sizes[3]": "index 3 is out of range for sizes, of length 3",
    }
    assert {each: types(f"torch-eval {each}") for each in wanted} == wanted


def test_with_no_torch_the_slices_still_work(types_program, tmp_path):
    bare = tmp_path / "python"
    bare.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    bare.chmod(0o755)
    with stopped(types_program) as gdb:
        gdb(f"set torch python {bare}")
        for command in ("torch-eval t.T", "torch-tensor-repr other + 1"):
            assert f"needs a Python with torch, and none was found. {bare}:" in gdb(command)
        assert gdb.repr("other[1:]") == "tensor([1, 2])"
