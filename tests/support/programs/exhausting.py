"""Ways to run out of memory: `python exhausting.py DEVICE NAME`."""

import contextlib
import resource
import sys

import torch

ROWS = 1 << 15
STEP_BYTES = 2 * ROWS * 64 * 4  # The graph of a step saves its input, and the result of tanh.


@contextlib.contextmanager
def limited(device, more=200 << 20):
    """Allow only so many more bytes."""
    if device == "cuda":
        torch.cuda.set_per_process_memory_fraction(more / torch.cuda.mem_get_info()[1])
        yield
        return
    torch.ones(1 << 20).tanh()  # It starts the threads, whose stacks count too.
    with open("/proc/self/statm") as file:
        mapped = int(file.read().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + more, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def history_of_losses(device):
    layer, history = torch.nn.Linear(64, 64).to(device), []
    layer(torch.randn(ROWS, 64, device=device))
    with limited(device):
        while True:
            loss = layer(torch.randn(ROWS, 64, device=device)).tanh().mean()
            history.append(loss)


def running_total(device):
    layer, total = torch.nn.Linear(64, 64).to(device), 0
    layer(torch.randn(ROWS, 64, device=device))
    with limited(device):
        while True:
            total = total + layer(torch.randn(ROWS, 64, device=device)).tanh().mean()


class Trainer:
    def __init__(self, device):
        self.model = torch.nn.Linear(64, 64).to(device)
        self.model.seen = {}


def slices_in_a_model(device):
    trainer = Trainer(device)
    with limited(device):
        for step in range(1000):
            trainer.model.seen[step] = torch.ones(ROWS, 64, device=device)[0]


def broadcasting(device):
    predicted, target = torch.ones(1 << 21, 1, device=device), torch.ones(1 << 21, device=device)
    with limited(device):
        return predicted - target


def after_searching_for_a_batch_size(device):
    with limited(device):
        for _ in range(6):
            with contextlib.suppress(RuntimeError):
                torch.empty(1 << 28, device=device)
    history_of_losses(device)


def fragmenting(device):
    with limited(device, 1 << 30):
        torch.empty(960 << 20, dtype=torch.uint8, device=device)  # This is the one segment.
        pieces = [torch.empty(32 << 20, dtype=torch.uint8, device=device) for _ in range(30)]
        del pieces[::2]
        return torch.empty(128 << 20, dtype=torch.uint8, device=device)


if __name__ == "__main__":
    globals()[sys.argv[2]](sys.argv[1])
