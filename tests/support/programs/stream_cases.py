"""Cases for the stream check, on a GPU: python stream_cases.py LIBRARY CASE"""

import sys

import closing
import torch
from torch import nn

torch.ops.load_library(sys.argv[1])
ops = torch.ops.fickle_gpu
turn = ops.turn
RIGHT, DEFAULT_STREAM, DEFAULT_STREAM_WITH_WAITS, NO_BARRIER, ATOMIC = range(5)
side, main = torch.cuda.Stream(), torch.cuda.current_stream()
x = torch.rand(256, 1024, device="cuda")
torch.cuda.synchronize()


def read_of_a_view():
    with torch.cuda.stream(side):
        x[:, :600].zero_()
    x[:, 599:].sum()


def write_after_a_read():
    with torch.cuda.stream(side):
        x.sum()
    x.add_(1)


def early_reuse(is_recorded=False):
    weights = torch.ones(1 << 20, device="cuda")
    side.wait_stream(main)
    with torch.cuda.stream(side):
        weights.sum()
    if is_recorded:
        weights.record_stream(side)
    del weights
    scratch = torch.zeros(1 << 20, device="cuda")
    return scratch.numel()


def wrong_stream():
    with torch.cuda.stream(side):
        turn(x + 1, DEFAULT_STREAM)


def pinned_overwritten():
    staging = torch.ones(64).pin_memory()
    staging.to("cuda", non_blocking=True)
    staging.fill_(2)


def pinned_changed_by_numpy():
    staging = torch.ones(64).pin_memory()
    for step in range(2):
        staging.numpy()[:] = step
        staging.to("cuda", non_blocking=True)


def early_list():
    total = x.sum(1).to("cpu", non_blocking=True)
    total.tolist()


def missing_barrier():
    turn(torch.rand(4096, 1024, device="cuda"), NO_BARRIER)


def missing_barrier_beside_handles():
    for _ in range(2):
        ops.with_handles(torch.rand(4096, 1024, device="cuda"), NO_BARRIER)


def state_on_the_gpu():
    functions = [ops.variable, ops.managed, ops.constant, ops.buffer, ops.held_buffer, ops.tensor]
    return [[each(x, how).item() for _ in range(3)] for how, each in enumerate(functions)]


def kernel_on_pinned_memory():
    values = torch.rand(1024).pin_memory()
    for _ in range(2):
        assert torch.equal(ops.from_host(values).cpu(), values.flip(0))


def early_reuse_after_the_default_stream():
    pinned = torch.rand(4096).pin_memory()
    for _ in range(3):
        with torch.cuda.stream(side):
            batch = pinned.to("cuda", non_blocking=True)
        main.wait_stream(side)
        batch.sum()


def adds_to_fresh_memory():
    ops.add_to_empty(x).sum().item()


def early_item():
    x.sum().to("cpu", non_blocking=True).item()


def other_columns():
    with torch.cuda.stream(side):
        x[:, :600].zero_()
    x[:, 600:].sum()


def recorded():
    for _ in range(20):
        early_reuse(is_recorded=True)


def each_kind_of_wait():
    def poll():
        while not side.query():
            pass

    waits = [side.synchronize, torch.cuda.synchronize, poll, lambda: main.wait_stream(side)]
    for wait in [*waits, lambda: side.record_event().synchronize()]:
        side.wait_stream(main)
        with torch.cuda.stream(side):
            x.add_(1)
        wait()
        x.mul_(0.5)


def right_extensions():
    with torch.cuda.stream(side):
        for how in (RIGHT, DEFAULT_STREAM_WITH_WAITS, ATOMIC):
            turn(x + 1, how).sum()
    turn(x, DEFAULT_STREAM).sum()


def train(model, batches):
    optimiser = torch.optim.Adam(model.parameters())
    for batch in batches:
        optimiser.zero_grad()
        model(batch).square().mean().backward()
        optimiser.step()


def net():
    return nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 1)).cuda()


def prefetcher():
    def ahead(loader):
        ready = None
        for batch in loader:
            with torch.cuda.stream(side):
                coming = batch.cuda(non_blocking=True).float()
            if ready is not None:
                yield ready
            main.wait_stream(side)
            coming.record_stream(main)
            ready = coming

    data = torch.rand(2000, 64, device="cpu").half()
    train(net(), ahead(torch.utils.data.DataLoader(data, 50, num_workers=2, pin_memory=True)))


def graphed():
    model = torch.cuda.make_graphed_callables(net(), (x[:, :64].clone(),))
    train(model, x.split(64, 1))


def compiled():
    train(torch.compile(net(), mode="reduce-overhead"), x.split(64, 1))


closing.run_case(globals())
