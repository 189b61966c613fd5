"""A training loop to set breakpoints in. A comment names each line that a test stops at."""

import asyncio
import sys
import threading

print("starting", flush=True)  # before torch

import tiny_rasterizer.scenes  # noqa: E402
import torch  # noqa: E402
from torch import nn  # noqa: E402


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2  # in backward


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        h = Doubled.apply(self.fc(x))
        return torch.stack(  # of many lines
            [h[:, at] for at in range(4)],
            dim=1,
        )


def in_a_thread(number):
    return number + 1  # in a thread


async def waiting():
    await asyncio.sleep(0.01)  # before a wait
    return 1


def for_ever():
    return for_ever()


device = sys.argv[1]
model = nn.Sequential(Block(), Block(), Block()).to(device)
optimiser = torch.optim.Adam(model.parameters())
for turn in range(300):
    batch = torch.full((2, 4), float(turn), device=device)  # first of the loop
    with torch.enable_grad():  # a with
        loss = model(batch).sum()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

try:
    torch.mv(batch, batch)
except RuntimeError:  # a handler
    asyncio.run(waiting())
try:
    for_ever()
except RecursionError:
    batches = [batch + at for at in range(20)]
del batches  # after a recursion
for x, library in enumerate(["_sqlite3", "_lzma", "_curses"]):
    __import__(library)
    x += 0  # after a library

threading.Thread(target=in_a_thread, args=[41]).run()
worker = threading.Thread(target=in_a_thread, args=[42])
worker.start()
worker.join()
scene = tiny_rasterizer.scenes.healthy(count=20, width=16, height=8).to(device)
image = tiny_rasterizer.rasterize(scene).color  # before the extension
print("ended", flush=True)
