"""A job in which one rank goes wrong at its third step.

gdb-torch run --report out --hang-after 5 -- torchrun --nproc-per-node 3 train.py stall
gdb-torch report out
"""

import sys
import time

import torch
import torch.distributed as dist

ODD_RANK = 1


def load_batch(step: int, fault: str) -> torch.Tensor:
    if step == 2 and dist.get_rank() == ODD_RANK:
        if fault == "stall":
            time.sleep(3600)
        elif fault == "shape":
            return torch.ones(2, 3) @ torch.ones(2, 3)
    return torch.ones(4)


dist.init_process_group("gloo")
for step in range(5):
    batch = load_batch(step, sys.argv[1])
    dist.all_reduce(batch)
dist.destroy_process_group()
