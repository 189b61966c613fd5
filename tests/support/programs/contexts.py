"""Mistakes in training loops. Each argument names one, and all but the last are survived."""

import contextlib
import ctypes
import json
import sys
import types

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils import data
from torch.utils.checkpoint import checkpoint

import gdb_torch

BAD_ROW = 21


class Stage(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(6, 6)
        self.register_buffer("shift", torch.zeros(6))

    def forward(self, x):
        if getattr(self, "complains", False):
            raise KeyError("no such head")
        return self.mix(x) + self.shift


class Tower(nn.Module):
    def __init__(self, holder=nn.ModuleList, call=lambda stage, x: stage(x)):
        super().__init__()
        self.stages, self.call = holder([Stage() for _ in range(3)]), call
        self.head = nn.Linear(6, 4)

    def forward(self, x):
        for stage in self.stages:
            x = self.call(stage, x)
        return self.head(x)


def narrowed(tower):
    tower.stages[1].mix = nn.Linear(5, 6)
    return tower


def in_a_later_step():
    tower, global_step = Tower(), 100
    optimiser = torch.optim.SGD(tower.parameters(), 0.1)
    for epoch in range(3):
        for turn, x in enumerate(torch.ones(4, 2, 6)):
            if (epoch, turn) == (1, 2):
                narrowed(tower)
            tower(x).sum().backward()  # The loop's line.
            optimiser.step()
            global_step += 1


def trained(tower, optimiser, steps):
    for _ in range(steps):
        tower(torch.ones(2, 6)).sum().backward()
        optimiser.step()


def with_a_new_optimiser():
    tower = Tower()
    trained(tower, torch.optim.SGD(tower.parameters(), 0.1), 3)
    trained(narrowed(tower), torch.optim.SGD(tower.parameters(), 0.1), 1)


def with_a_reloaded_optimiser():
    tower = Tower()
    optimiser = torch.optim.SGD(tower.parameters(), 0.1)
    trained(tower, optimiser, 3)
    optimiser.load_state_dict(optimiser.state_dict())
    trained(tower, optimiser, 2)
    trained(narrowed(tower), optimiser, 1)


def asking_for_too_much():
    """It is a std::vector that cannot be had, and not a tensor."""
    tower = Tower()
    tower.stages[2].forward = lambda x: x[0, :1].expand(1 << 50).unbind()
    tower(torch.ones(2, 6))


def in_a_buffer():
    tower = Tower()
    tower.stages[2].shift = torch.zeros(5)
    tower(torch.ones(2, 6))


def in_a_plain_list():
    tower = narrowed(Tower(holder=list))
    tower(torch.ones(2, 6))


def in_a_checkpoint():
    tower = narrowed(Tower(call=lambda stage, x: checkpoint(stage, x, use_reentrant=False)))
    tower(torch.ones(2, 6))


def held_by_a_trainer():
    class Trainer:
        def fit(self):
            for part in self.model.stages:
                part(torch.ones(2, 6))

    trainer = Trainer()
    trainer.model = narrowed(Tower())
    trainer.fit()


def held_far_away():
    held = types.SimpleNamespace(inner={"parts": [[narrowed(Tower())]]})
    held.inner["parts"][0][0](torch.ones(2, 6))


def start_one_rank():
    if not torch.distributed.is_initialized():
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)


def in_fsdp2():
    from torch.distributed.fsdp import fully_shard

    start_one_rank()
    tower, mesh = narrowed(Tower()), torch.distributed.device_mesh.init_device_mesh("cpu", (1,))
    for part in (*tower.stages, tower):
        fully_shard(part, mesh=mesh)
    tower(torch.ones(2, 6))


def in_ddp():
    start_one_rank()
    wrapped = nn.parallel.DistributedDataParallel(narrowed(Tower()))
    wrapped(torch.ones(2, 6))


def in_a_module_with_no_name():
    nn.Linear(5, 6)(torch.ones(2, 6))


def raised_by_python():
    tower = Tower()
    tower.stages[2].complains = True
    for step in range(2):
        tower(torch.ones(step + 1, 6))


def with_no_optimiser():
    tower = Tower()
    for step in range(3):
        if step == 2:
            narrowed(tower)
        tower(torch.ones(2, 6)).sum().backward()


def rows(label=0, width=6):
    made = [(torch.ones(6), torch.tensor([1, 2, 3])) for _ in range(32)]
    made[BAD_ROW] = torch.ones(width), torch.tensor([1, label, 3])
    return made


def train(dataset, prepare=lambda labels: labels[:, 1], **options):
    """The batch has as many samples as the model has classes."""
    torch.manual_seed(0)
    tower = Tower()
    for x, labels in data.DataLoader(dataset, 4, shuffle=True, **options):
        labels = prepare(labels)
        scores = tower(x).repeat(len(labels) // len(x), 1)
        functional.cross_entropy(scores, labels).backward()


def bad_label():
    train(rows(label=4))


def bad_label_from_workers():
    train(rows(label=4), num_workers=2)


def bad_label_flattened():
    train(rows(label=4), lambda labels: (labels.int() + 0).long()[:, 1:].reshape(-1))


def bad_label_transposed():
    train(rows(label=4), lambda labels: labels.t().contiguous().view(-1))


def bad_label_in_a_subset():
    train(data.Subset(rows(label=4), list(range(8, 32))))


def bad_label_shuffled_again():
    train(rows(label=4), lambda labels: labels[torch.randperm(4), 1])


def bad_label_overwritten():
    train(rows(label=4), lambda labels: labels.copy_(labels.flip(0))[:, 1])


def train_on_labels_moved_through(as_array):
    def reverse(labels):
        array = as_array(labels)
        array[:] = array[::-1].copy()
        return labels[:, 1] + 0

    train(rows(label=4), reverse)


def bad_label_moved_by_numpy():
    train_on_labels_moved_through(torch.Tensor.numpy)


def bad_label_moved_by_dlpack():
    train_on_labels_moved_through(np.from_dlpack)


def bad_label_moved_by_address():
    def at_address(labels):
        first = ctypes.cast(labels.data_ptr(), ctypes.POINTER(ctypes.c_int64))
        return np.ctypeslib.as_array(first, labels.shape)

    train_on_labels_moved_through(at_address)


def bad_label_sorted_by_collation():
    train(rows(label=4), collate_fn=lambda batch: data.default_collate(batch[::-1]))


def bad_label_from_a_stream():
    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(rows(label=4))

    for x, labels in data.DataLoader(Stream(), 4):
        functional.cross_entropy(x[:, :4], labels[:, 1])


def short_sample():
    train(rows(width=5))


def short_sample_from_workers():
    train(rows(width=5), num_workers=1)


def short_sample_first():
    next(iter(data.DataLoader(rows(width=5), batch_sampler=[[BAD_ROW, 3, 4]])))


def unreadable_sample():
    class Files(list):
        def __getitem__(self, index):
            if index == BAD_ROW:
                raise OSError("truncated file")
            return super().__getitem__(index)

    train(Files(rows()))


def nan_in_a_sample():
    dataset = [(x.numpy().copy(), labels) for x, labels in rows()]
    dataset[BAD_ROW][0][2] = float("nan")
    train(dataset)


def context_of_nan(dataset):
    tower = Tower()
    optimiser = torch.optim.SGD(tower.parameters(), 1e-5)  # It must not diverge by itself.
    try:
        with gdb_torch.watch(check="nan"):
            for turn, x in enumerate(data.DataLoader(dataset(), 4)):  # noqa: B007
                tower(x).sum().backward()
                optimiser.step()
    except gdb_torch.BadCall as error:
        return {**error.context, "text": str(error)}


def nans_in_data():
    def with_a_zero(place):
        values = torch.ones(32, 6)
        values[place] = 0
        return values / values

    in_a_row = context_of_nan(lambda: with_a_zero((BAD_ROW, 2)))
    print(json.dumps([in_a_row, context_of_nan(lambda: with_a_zero((..., 2)))]))


def watched():
    tower = Tower()
    optimiser = torch.optim.SGD(tower.parameters(), 0.1)
    tower.stages[2].forward = lambda x: x * tower.level.sqrt()
    try:
        with gdb_torch.watch(check="nan"):
            for turn in range(3):
                tower.level = torch.tensor(0.5 - turn)
                tower(torch.ones(2, 6)).sum().backward()
                optimiser.step()
    except gdb_torch.BadCall as error:
        print(error, json.dumps(error.context), sep="\n")


for case in sys.argv[1:-1]:
    with contextlib.suppress(Exception):
        globals()[case]()
globals()[sys.argv[-1]]()
