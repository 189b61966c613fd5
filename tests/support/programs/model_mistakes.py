"""Everyday mistakes in models, one in each function: python model_mistakes.py NAME...

With several names it goes on after each failure, so that one debugger sees them all. The line that
a report must blame first ends in "# blamed". The device "meta" stands for a GPU.
"""

import contextlib
import sys

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


class Tower(nn.Module):
    def __init__(self):
        super().__init__()
        self.floors = nn.ModuleList(nn.Linear(6, 6) for _ in range(5))

    def forward(self, rooms):
        for floor in self.floors:
            rooms = floor(rooms).tanh()
        return rooms


# Sizes.


def narrow_layer():
    tower = Tower()
    tower.floors[3] = nn.Linear(5, 6)  # blamed
    tower(torch.ones(2, 6))


def stale_counts():
    particles, counts = torch.ones(9), torch.zeros(9)
    for _ in range(2):
        counts += particles
        particles = particles.repeat(2)  # blamed


def short_piece():
    pieces = [torch.ones(2, 7) for _ in range(3)]
    pieces[0] = pieces[0][:, 1:]  # blamed
    torch.cat(pieces)


def wrong_flattening():
    maps = functional.max_pool2d(torch.ones(2, 3, 10, 10), 2)  # blamed
    maps.view(-1, 48)


def classes_last():
    scores = torch.ones(2, 5, 11)  # blamed
    words = torch.zeros(2, 5, dtype=torch.int64)
    functional.cross_entropy(scores, words)


def classes_in_a_regression():
    scores = torch.ones(3, 7)  # blamed
    functional.mse_loss(scores, torch.arange(3))


def old_selection():
    chosen = torch.ones(4, dtype=torch.bool)  # blamed
    rows = torch.ones(6, 3)
    return rows[chosen]


def short_attention_mask():
    allowed = torch.ones(4, 4, dtype=torch.bool)  # blamed
    tokens = torch.ones(1, 2, 5, 8)
    functional.scaled_dot_product_attention(tokens, tokens, tokens, allowed)


def flat_target():
    answers = torch.ones(4)  # blamed
    scores = torch.ones(4, 1)
    nn.BCEWithLogitsLoss()(scores, answers)


def grouped_channels():
    mixer = nn.Conv2d(6, 4, 3, groups=2)
    maps = torch.ones(1, 8, 5, 5)  # blamed
    mixer(maps)


def odd_subscript():
    """The size 1 broadcasts, and the same position has other subscripts."""
    gains, mixing = torch.ones(1), torch.ones(3, 7, 2)
    signals = torch.ones(9, 4, 5)  # blamed
    torch.einsum("j,...j,ijk->...ik", gains, signals, mixing)


def odd_ellipsis():
    signals = torch.ones(9, 4, 5)  # blamed
    mixing = torch.ones(6, 5, 2)
    torch.einsum("...j,...jk->...k", signals, mixing)


def long_equation():
    queries = torch.ones(2, 3, 6, 4, 8)  # blamed
    keys = torch.ones(2, 3, 6, 5, 7)
    torch.einsum("b  g  h  i  d,  b  g  h  j  d -> b g h i j", queries, keys)


def too_many_subscripts():
    signals = torch.ones(4, 5)  # blamed
    torch.einsum("bij,jk->bik", signals, torch.ones(5, 2))


def channels_last():
    mixer = nn.Conv1d(6, 4, 3)
    words = torch.ones(2, 9, 6)  # blamed
    mixer(words)


def channels_first():
    norm = nn.LayerNorm(6)
    maps = torch.ones(2, 6, 5, 5)  # blamed
    norm(maps)


def short_batch():
    for rows in torch.utils.data.DataLoader(torch.ones(19, 2), 8):  # blamed
        rows + torch.zeros(8, 2)


def last_batch():
    reader = nn.GRU(3, 8, batch_first=True)
    memory = torch.zeros(1, 16, 8)  # blamed
    reader(torch.ones(4, 5, 3), memory)


# Dtypes and devices.


def cast_layer():
    tower = Tower()
    tower.floors[1].double()  # blamed
    tower(torch.ones(2, 6))


def array_as_input():
    tower = Tower()
    rooms = torch.from_numpy(np.ones((2, 6)))  # blamed
    tower(rooms * 2)


def fractional_labels():
    labels = torch.zeros(3)  # blamed
    functional.cross_entropy(torch.ones(3, 4), labels)


def layer_in_a_list():
    tower = Tower()
    tower.annexes = [nn.Linear(6, 2)]  # blamed
    tower.to("meta")
    tower.annexes[0](torch.ones(2, 6, device="meta"))


# Changes in place.


def scaled_in_place():
    weights = torch.ones(3, requires_grad=True)
    shares = weights.softmax(0)
    shares *= 2 + weights.detach()  # blamed
    shares.sum().backward()


def both_changed():
    """The product is changed too, and has the same shape, but no call has saved it."""
    weights, signal = torch.ones(3, requires_grad=True), torch.ones(3)
    product = weights * signal
    signal[0] = 2  # blamed
    product.add_(1)
    product.sum().backward()


def stepped_too_soon():
    tower = Tower()
    optimiser = torch.optim.SGD(tower.parameters(), lr=0.1)
    rooms = tower(torch.ones(2, 6))
    rooms.sum().backward(retain_graph=True)
    optimiser.step()  # blamed
    rooms.mean().backward()


def retained_state():
    tower, memory = Tower(), torch.ones(2, 6)
    optimiser = torch.optim.SGD(tower.parameters(), lr=0.1)
    for _ in range(2):
        memory = tower(memory)
        memory.sum().backward(retain_graph=True)
        optimiser.step()  # blamed


# A second backward pass.


def carried_state():
    """The running total has an old graph too, but no backward pass reaches that."""
    reader, memory, total = nn.LSTM(3, 4), None, 0
    for _ in range(2):
        words, memory = reader(torch.ones(5, 2, 3), memory)  # blamed
        loss = words.sum()
        loss.backward()
        total = total + loss


def computed_once():
    weights = torch.ones(3, requires_grad=True)
    scales = weights.exp()
    for _ in range(2):
        (scales * 2).sum().backward()  # blamed


def two_losses():
    shared = torch.ones(3, requires_grad=True).exp()
    first, second = shared.sum(), shared.mean()
    first.backward()  # blamed
    second.backward()


# No graph.


def detached():
    rooms = Tower()(torch.ones(2, 6)).detach()  # blamed
    rooms.square().sum().backward()


def switched_off():
    weights = torch.ones(3, requires_grad=True)
    with torch.no_grad():
        doubled = weights * 2  # blamed
    doubled.sum().backward()


def left_switched_off():
    tower = Tower()
    torch.set_grad_enabled(False)  # blamed
    with torch.no_grad():
        tower(torch.ones(2, 6))
    tower(torch.ones(2, 6)).sum().backward()


def through_data():
    doubled = torch.ones(3, requires_grad=True) * 2
    loss = doubled.data.sum()  # blamed
    loss.backward()


def through_a_number():
    tower = Tower()
    loss = torch.tensor(tower(torch.ones(2, 6)).sum().item())  # blamed
    (loss / 2).backward()


def through_an_array():
    tower = Tower()
    clipped = np.clip(tower(torch.ones(2, 6)).detach().numpy(), 0, 1)
    rooms = torch.from_numpy(clipped)  # blamed
    rooms.sum().backward()


def hard_choice():
    choices = Tower()(torch.ones(2, 6)).argmax(1)  # blamed
    functional.mse_loss(choices.float(), torch.ones(2)).backward()


def all_frozen():
    tower = Tower().double().requires_grad_(False)
    loss = tower(torch.ones(2, 6).double()).sum()  # blamed
    loss.backward()


def frozen_input():
    tower = Tower()
    rooms = checkpoint(tower, torch.ones(2, 6), use_reentrant=True)  # blamed
    rooms.sum().backward()


# Recomputation.


def another_branch():
    visits = []

    def activate(values):
        visits.append(1)
        values = values.sin()
        if len(visits) == 1:
            return values.cos().exp()
        return values.relu()  # blamed

    checkpoint(activate, torch.ones(3, requires_grad=True), use_reentrant=False).sum().backward()


def stacked_weights():
    functional.linear(torch.ones(2, 3), torch.ones(4, 5, 3))


def growing_window():
    widths = [2, 3]

    def crop(values):
        window = values.exp()[: widths.pop(0)]  # blamed
        return (window * 2).sin()

    checkpoint(crop, torch.ones(5, requires_grad=True), use_reentrant=False).sum().backward()


def after_many_caught():
    for is_last in [False] * 12 + [True]:
        try:
            both_changed()
        except RuntimeError:
            if is_last:
                raise


if __name__ == "__main__":
    *earlier, last = sys.argv[1:]
    for name in earlier:
        with contextlib.suppress(RuntimeError, IndexError):
            globals()[name]()
    globals()[last]()
