"""A training loop to set breakpoints in. A comment names each line that a test stops at."""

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

threading.Thread(target=in_a_thread, args=[41]).run()
worker = threading.Thread(target=in_a_thread, args=[42])
worker.start()
worker.join()
scene = tiny_rasterizer.scenes.healthy(count=20, width=16, height=8).to(device)
image = tiny_rasterizer.rasterize(scene).color  # before the extension
print("ended", flush=True)
