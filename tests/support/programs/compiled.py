"""Failures in compiled code: python compiled.py BACKEND CASE...

With the back end "none" the same code runs in eager mode. With "--diagnose" after the back end, the
program prints the JSON of each case's failure, as standby would find it, and goes on. For a
case that does not fail, it prints what that returns.
"""

import contextlib
import io
import json
import sys
from types import SimpleNamespace
from unittest import mock

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

backend = sys.argv[1]


def compiled(function, **options):
    return function if backend == "none" else torch.compile(function, backend=backend, **options)


class Scale(nn.Module):
    def __init__(self, drops=0.0):
        super().__init__()
        self.mix, self.drop = nn.Linear(4, 4, bias=False), nn.Dropout(drops)

    def forward(layer, rows):  # A module need not call itself `self`.
        lengths = rows.square().sum(-1, keepdim=True).sqrt()
        return layer.mix(layer.drop(rows / lengths))


class Reader(nn.Module):
    def __init__(self, drops=0.0):
        super().__init__()
        self.words = nn.Embedding(20, 4, padding_idx=0)
        self.layers = nn.ModuleList([Scale(), Scale(drops)])

    def forward(self, tokens, labels):
        rows = self.words(tokens)
        for layer in self.layers:
            rows = layer(rows) + rows
        return nn.functional.cross_entropy(rows.mean(1), labels)


def train(model, run, token=1, label=1):
    texts, answers = torch.randint(1, 20, (12, 5)), torch.randint(0, 4, (12,))
    texts[9, 3], answers[10] = token, label
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for tokens, labels in DataLoader(TensorDataset(texts, answers), 4):
        optimiser.zero_grad()
        run(tokens, labels).backward()
        optimiser.step()


def healthy():
    model = Reader()
    train(model, compiled(model))
    print("weights", sum(each.double().sum().item() for each in model.parameters()).hex())
    counters = torch._dynamo.utils.counters
    print("counted", dict(counters["stats"]), dict(counters["graph_break"]))
    print("cached", counters["inductor"]["fxgraph_cache_hit"])


def unknown_token():
    model = Reader()
    train(model, compiled(model), token=23)


def padding_token():
    model = Reader()
    train(model, compiled(model), token=0)


def reversed_by_numpy():
    model = Reader()
    run = compiled(model)

    def reverse_and_run(tokens, labels):
        tokens.numpy()[:] = tokens.numpy()[::-1].copy()
        return run(tokens, labels)

    train(model, reverse_and_run, token=23)


def label_after_dropout():
    model = Reader(drops=0.25)
    train(model, compiled(model), label=7)


def narrow_layer():
    model = Reader()
    model.layers[1].mix = nn.Linear(3, 4)
    train(model, compiled(model))


def input_with_no_name():
    """Dynamo starts at a function of torch's, in which the input is `args[0]`."""
    model = compiled(nn.Sequential(nn.Embedding(20, 4), nn.Tanh()))
    tokens = torch.tensor([[1, 2], [23, 4]])
    model(tokens.clone())


def as_on_a_gpu():
    """The rerun is told of a GPU, and a launcher such as Inductor's has the input."""
    from gdb_torch.diagnosis import rerun_process

    def request_of_a_gpu(*arguments):
        rerun_process.request_for = request_for
        request = request_for(*arguments)
        for each in request.inputs:
            each["array"]["device"] = "cuda:1"
        shifted, _ = request.region["graphs"]["region"]["nodes"]
        assert shifted["device"] == "cpu"
        shifted["device"] = "cuda:2"
        return request

    request_for, rerun_process.request_for = rerun_process.request_for, request_of_a_gpu
    names = {"model": compiled(nn.Sequential(Shifted()), dynamic=False)}
    exec("def launcher(in_ptr0): model(in_ptr0)", names)
    names["launcher"](torch.ones(3, 2))


class Shifted(nn.Module):
    rows = torch.tensor([0, 2])

    def forward(self, *tables):
        return tables[0].index_select(0, self.rows + 1)


class Root(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        context.save_for_backward(values)
        return values.abs().sqrt()

    @staticmethod
    def backward(context, gradient):
        (values,) = context.saved_tensors
        return gradient / (2 * values.sqrt())


def own_function():
    def loss_of(values):
        return Root.apply(values * 2).sum()

    weights = torch.tensor([1.0, -1.0], requires_grad=True)
    compiled(loss_of)(weights).backward()
    weights.grad.sum().item()


class Positions(nn.Module):
    def __init__(self, length):
        super().__init__()
        self.table = nn.Parameter(torch.ones(length, 2))
        self.register_buffer("seen", torch.zeros((), dtype=torch.long))

    def forward(self, steps):
        steps = steps * 2
        torch._dynamo.graph_break()
        self.seen += 1
        places = steps + self.seen
        return self.table[places].sum()


def counter_after_a_graph_break():
    """Both run the same code, with dynamic sizes, and it changes its own input."""
    heads = {"long": Positions(30), "short": Positions(9)}
    for head in heads.values():
        if backend != "none":
            head.compile(backend=backend, dynamic=True)
    for count in (3, 4, 5):
        for head in heads.values():
            head(torch.arange(count))


def root_in_a_checkpoint():
    def spread(points):
        return (points - points[0]).square().sum(-1).sqrt()

    def loss_of(points):
        return checkpoint(spread, points, use_reentrant=False).sum()

    weights = torch.rand(5, 3).requires_grad_()
    compiled(loss_of)(weights * 2).backward()


def chance_of_a_zero():
    def loss_of(weights):
        return (nn.functional.dropout(weights) / nn.functional.dropout(weights)).sum()

    compiled(loss_of)(torch.ones(1000).requires_grad_()).backward()


def beside_an_unused_nan():
    def features(sizes, weights):
        shares = (sizes - 1) * weights
        return sizes.sqrt(), shares / shares.sum(1, keepdim=True)

    sizes = torch.tensor([[4.0, -1.0], [1.0, 1.0]])
    compiled(features)(sizes, torch.ones(2).requires_grad_())[1].sum().backward()


def changed_by_numpy():
    weights = nn.Parameter(torch.tensor([1.0, -1.0]))
    loss = compiled(lambda given: given.log().sum())(weights)
    weights.detach().numpy()[1] = 1
    loss.backward()


def overflow_of_inductors():
    """For so few elements, only Inductor uses the vector sinh, which overflows a little early."""

    def lift(radii):
        return radii.sinh()

    radii = torch.ones(6)
    radii[1] = 89.1
    (compiled(lift)(radii).max() + torch.ones(1).requires_grad_()).backward()


def given_to_compiled_code():
    roots = torch.tensor([1.0, 2.0, -1.0], requires_grad=True).sqrt()
    compiled(lambda values: values.sin() + 1)(roots).sum().backward()


def in_many_threads():
    """An exception in a thread of OpenMP's ends the process."""

    def look_up(table, batch):
        shifted = batch["ids"] + 1
        return table[shifted].tanh()

    torch.set_num_threads(2)
    weights, batch = torch.ones(50, 256), {"ids": torch.zeros(64, 128, dtype=torch.long)}
    batch["ids"][60, 100] = 49
    model = compiled(nn.Sequential(nn.Linear(7, 5)))  # noqa: F841 (The debugger is asked for it.)
    compiled(look_up)(weights, batch)


def wrong_compiler():
    def adds_a_logarithm(graph, _inputs):
        return lambda *inputs: [each.log() for each in graph(*inputs)]

    def shift(values):
        return values - 2

    wrong = torch.compile(shift, backend=adds_a_logarithm)
    wrong(torch.tensor([5.0, 1.0], requires_grad=True)).sum().backward()


def crash_of_the_rerun():
    """The program only raises an error, as it would for a GPU's fault. Eager code gets SIGFPE."""

    def fails_otherwise(_graph, _inputs):
        return lambda hashes: [hashes.index_select(0, hashes)]

    def negate(hashes):
        return torch.div(hashes, -1, rounding_mode="trunc")

    torch.compile(negate, backend=fails_otherwise)(torch.tensor([5, -(2**63)]))


@torch.library.custom_op("compiled_cases::pick", mutates_args=())
def pick(table: torch.Tensor, row: torch.Tensor) -> torch.Tensor:
    return table.index_select(0, row)


pick.register_fake(lambda table, row: table.new_empty(len(row), table.shape[1]))


def after_an_own_operator():
    def look_up(table, rows):
        picked = pick(table, rows % 3)
        return picked[rows].sum()

    compiled(look_up)(torch.ones(3, 2), torch.tensor([0, 1, 5]))


def nan_after_an_own_operator():
    def shares(table, rows):
        picked = pick(table, rows)
        return picked / picked.sum(1, keepdim=True)

    compiled(shares)(torch.eye(3, 2), torch.tensor([0, 2])).sum().item()


def skipped_in_a_healthy_job():
    """It has a constant NaN, which the compiler reads."""
    from gdb_torch.agent.coverage import Coverage
    from gdb_torch.checks.nan import start as nan

    def masked(values):
        return torch.where(values > 0, values, torch.tensor(torch.nan))

    compiled(masked)(torch.ones(3)).sum().item()
    return Coverage.at(nan._library.gdb_torch_nan_coverage()).skipped


def unknown_internals():
    """Dynamo lacks what is asked of it: first as it compiles, and then as it is imported."""
    from gdb_torch.calls.compiled import capture, describing

    with contextlib.redirect_stderr(io.StringIO()) as said:
        with mock.patch.object(describing, "region_of", side_effect=AttributeError):
            results = [compiled(each)(torch.ones(1)).item() for each in (torch.neg, torch.sign)]
        capture._say_unknown.cache_clear()
        dynamo = SimpleNamespace(OutputGraph=type("OutputGraph", (), {}))
        capture.start(None, dynamo)
        print("compiling", file=sys.stderr)
        dynamo.OutputGraph(), dynamo.OutputGraph()
    return {"results": results, "said": said.getvalue().splitlines()}


def diagnose(case, agent):
    """The imports are here, so that the other modes have nothing of gdb-torch."""
    from gdb_torch.agent import abi
    from gdb_torch.checks.nan import start as nan
    from gdb_torch.diagnosis import checks
    from gdb_torch.diagnosis.investigation import Investigation
    from gdb_torch.target.own_memory import OwnMemory
    from gdb_torch.target.worker_errors import as_last_exception

    def stopped():
        program = OwnMemory(agent, torch)
        program.is_stopped = True
        return program

    def on_nan(_account):
        program = stopped()
        found.append(Investigation(program).complete(checks.aborted_for(program).as_failure()))
        nan.forget_finding()

    found, listener = [], abi.Listener(on_nan)
    nan.switch_on(agent, torch, listener)
    result = None
    try:
        result = case()
    except Exception as error:
        program = stopped()
        program.is_at_final_exception = True
        with as_last_exception(error):
            found.append(Investigation(program).of_held_exception())
    nan.switch_off(listener, waits=False)
    print(json.dumps(found[0].to_json() if found else result), flush=True)


def main(*names):
    agent = None
    if names[0] == "--diagnose":
        from gdb_torch.agent import loading

        agent, names = loading.start(torch), names[1:]
        agent.gdb_torch_serve_standby(None)
    for name in names:
        torch.manual_seed(0)
        diagnose(globals()[name], agent) if agent else globals()[name]()


main(*sys.argv[2:])
