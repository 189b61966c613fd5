"""Programs with CUDA graphs, most of which have a mistake. The argument names one."""

import sys

import torch
from torch import nn

torch.manual_seed(0)


class Normalise(nn.Module):
    def forward(self, x):
        return x / x.square().mean(-1, keepdim=True).sqrt()


def network():
    return nn.Sequential(nn.Embedding(50, 8, padding_idx=0), Normalise(), nn.Linear(8, 3)).cuda()


def batch_for(step, bad_token=1):
    tokens = torch.randint(1, 50, (4, 6))
    if step == 5:
        tokens[2, 3] = bad_token
    return tokens.cuda()


def warm_up(work):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(2):
            work()
    torch.cuda.current_stream().wait_stream(side)


def train_in_one_graph(bad_token):
    model, tokens, graph = network(), batch_for(0), torch.cuda.CUDAGraph()
    optimiser = torch.optim.Adam(model.parameters(), capturable=True)

    def take_step():
        optimiser.zero_grad()
        loss = model(tokens).square().mean()
        loss.backward()
        optimiser.step()
        return loss.detach()

    warm_up(take_step)
    with torch.cuda.graph(graph):
        loss = take_step()
    losses = []
    for step in range(2, 9):
        tokens.copy_(batch_for(step, bad_token))
        graph.replay()
        losses.append(loss.clone())
    print(torch.stack(losses).tolist())


def nan_in_a_whole_step():
    train_in_one_graph(0)


def index_in_a_whole_step():
    train_in_one_graph(57)


def train(model, bad_token):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(9):
        loss = model(batch_for(step, bad_token)).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    print(round(loss.item(), 4))  # Inductor tunes its kernels anew in each process.


def nan_in_a_graphed_callable():
    train(torch.cuda.make_graphed_callables(network(), (batch_for(0),)), 0)


def nan_with_reduce_overhead():
    train(torch.compile(network(), mode="reduce-overhead"), 0)


def index_with_reduce_overhead():
    train(torch.compile(network(), mode="reduce-overhead"), 57)


def index_in_one_of_a_pool():
    model, pool, graphs = network().requires_grad_(False), torch.cuda.graph_pool_handle(), {}
    for size in (8, 4, 2):
        tokens = torch.ones(size, 3, dtype=torch.long, device="cuda")
        warm_up(lambda tokens=tokens: model(tokens))
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool):
            graphs[size] = graph, tokens, model(tokens + 1)
    graph, tokens, result = graphs[4]
    tokens[2, 1] = 76
    graph.replay()
    print(result.sum().item())


class Length(nn.Module):
    def forward(self, x):
        return x.square().sum(-1).sqrt()


def nan_in_a_graphed_backward():
    model = nn.Sequential(nn.Linear(4, 4, bias=False), Length()).cuda()
    model = torch.cuda.make_graphed_callables(model, (torch.ones(3, 4, device="cuda"),))
    for value in (1, 0):
        rows = torch.ones(3, 4, device="cuda")
        rows[2] = value
        model(rows).sum().backward()


def nan_before_the_graph():
    given, graph = torch.ones(3, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = given * 2
    for value in (4.0, -1.0):
        given.copy_(torch.tensor([1, value, 1], device="cuda").log())
        graph.replay()
        print(doubled.sum().item())


def nan_across_two_graphs():
    given, first, second = torch.ones(3).cuda(), torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        roots = given.sqrt() + 1
    with torch.cuda.graph(second, pool=first.pool()):
        total = roots.sum()
    for value in (4, -1):
        given[2] = value
        first.replay()
        second.replay()
        print(total.item())


def input_freed():
    static, graph = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = static * 2
    for step in range(3):
        static = torch.full((4,), step + 1.0, device="cuda")
        graph.replay()
        print(doubled.tolist())


def index_freed():
    table, graph = torch.ones(5, 2, device="cuda"), torch.cuda.CUDAGraph()
    picks = torch.zeros(4, dtype=torch.long, device="cuda")
    with torch.cuda.graph(graph):
        rows = table.index_select(0, picks)
    del picks
    others = torch.full((4,), 1000, device="cuda")
    graph.replay()
    print(rows.tolist(), others.tolist())


def weight_replaced():
    layer, given, graph = nn.Linear(2, 2).cuda(), torch.ones(2).cuda(), torch.cuda.CUDAGraph()
    with torch.no_grad():
        warm_up(lambda: layer(given))
        with torch.cuda.graph(graph):
            result = layer(given)
    layer.weight.data = torch.eye(2, device="cuda")
    graph.replay()
    print(result.tolist())


def input_rebound():
    data, graph = torch.arange(16.0, device="cuda").view(4, 4), torch.cuda.CUDAGraph()
    row = data[0]
    with torch.cuda.graph(graph):
        total = row.sum()
    for at in range(1, 4):
        row = data[at]
        graph.replay()
        print(total.item())


class Doubler:
    def __init__(self):
        self.given, self.graph = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.doubled = self.given * 2

    def __call__(self, value):
        self.given.fill_(value)
        self.graph.replay()
        return self.doubled


def outputs_collected():
    double, results = Doubler(), []
    for value in range(4):
        results.append(double(value))
    print(torch.stack(results).tolist())


def outputs_in_a_comprehension():
    double = Doubler()
    print(torch.stack([double(value) for value in range(4)]).tolist())


def output_of_the_last_turn():
    double, previous = Doubler(), torch.zeros(4, device="cuda")
    for value in range(4):
        current = double(value)
        print((current - previous).tolist())
        previous = current


def output_kept():
    double = Doubler()
    first = double(1)
    second = double(2)
    print((second - first).tolist())


def compiled_output_kept():
    double = torch.compile(lambda x: x * 2, mode="reduce-overhead")
    first = double(torch.ones(4, device="cuda"))
    second = double(torch.ones(4, device="cuda"))
    print((second - first).tolist())


def compiled_output_kept_later():
    double = torch.compile(lambda x: x * 2, mode="reduce-overhead")
    for _ in range(5):
        double(torch.ones(4, device="cuda"))
    first = double(torch.ones(4, device="cuda"))
    second = double(torch.zeros(4, device="cuda"))
    print((second - first).tolist())


def item_in_capture():
    given, graph = torch.ones(3, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        scale = given.max().item()
        given.mul_(scale)


def mask_in_capture():
    given, graph = torch.ones(3, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        given[given > 0].sum()


def synchronize_in_capture():
    given, graph = torch.ones(3, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        given.mul_(2)
        torch.cuda.synchronize()


def upload_in_capture():
    given, graph = torch.ones(3, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        given.mul_(torch.tensor([1.0, 2.0, 3.0], device="cuda"))


def first_product_in_capture():
    given, graph = torch.ones(3, 3, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        given @ given
    graph.replay()


def healthy():
    train_in_one_graph(1)
    train(torch.cuda.make_graphed_callables(network(), (batch_for(0),)), 1)
    train(torch.compile(network(), mode="reduce-overhead"), 1)

    double, results = Doubler(), []
    for value in range(4):
        result = double(value)
        results.append(result.clone())
    other = double(9)
    print(torch.stack(results).tolist(), other.tolist(), result.shape)

    data, graphs, totals = torch.arange(16.0, device="cuda").view(4, 4), [], []
    for row in data:
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1]):
            totals.append(row.masked_fill(row < 1, -torch.inf).softmax(0).nan_to_num().sum())
    for graph in graphs * 3:
        graph.replay()
    print([each.item() for each in totals])


globals()[sys.argv[1]]()
