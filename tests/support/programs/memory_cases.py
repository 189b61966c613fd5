"""What the memory check must find, must count and must let pass. Each case runs in a fork.

Usage: python -m tests.support.programs.memory_cases LIBRARY
"""

import copy
import ctypes
import io
import json
import os
import signal
import sys
import threading

import numpy as np
import torch

from tests.support.checked_forks import CheckedForks

ops = torch.ops.careless
CASES = []


def case(function):
    CASES.append(function)
    return function


def gapped(height=10, dtype=torch.float32):
    """Its last two rows are unwritten, and the others are -1."""
    return ops.rows(-torch.ones(height, 2, dtype=dtype), height - 2, height)


@case
def another_nan_beside_the_gap():
    for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.float64):
        gapped(dtype=dtype).float().sqrt().to(dtype)[:8].sum().item()


@case
def another_nan_in_large_tensors():
    x = (gapped(50_000).bfloat16() + 1).clamp(max=-1)
    x[:5].sqrt_()
    x[:5].sum().item()
    (gapped(50_000).bfloat16() * 2).sqrt()[:-2].sum().item()


@case
def masked_comparison():
    ((gapped() > 0) & (torch.arange(10) < 8)[:, None]).sum().item()
    (gapped() > 0)[:8].tolist()
    mask = gapped() > 0
    mask[8:] = False
    mask.tolist()


@case
def masked_backward():
    shift = torch.ones(2, requires_grad=True)
    (gapped() + shift).clamp(min=0)[:8].sum().backward()


@case
def saving_the_written_part():
    x = gapped()
    torch.save(x[:8], io.BytesIO())
    copy.copy(x)


@case
def two_origins_of_nan():
    (gapped(dtype=torch.bfloat16).log() @ torch.ones(2, 2, dtype=torch.bfloat16))[:8].sum().item()


@case
def some_rows_of_argmax():
    gapped().argmax(1)[:8].tolist()


@case
def lent():
    np.from_dlpack(gapped())


@case
def sliced_in_numpy():
    assert gapped().numpy()[:8].sum() == -16


@case
def written_part_to_numpy():
    gapped()[:8].numpy()


@case
def back_from_numpy():
    torch.from_numpy(gapped().numpy()).sum().item()


@case
def one_memory_for_many_types():
    x = torch.ones(6, dtype=torch.float64)
    for dtype in (torch.float16, torch.float64, torch.uint8, torch.bfloat16, torch.float32):
        ops.update(x.view(dtype)[:5], 4, "add")


@case
def damage_before_another_type():
    x = torch.ones(8)
    halves = x.view(torch.float16)
    ctypes.memset(x.data_ptr() - 4, 0, 4)
    halves.data_ptr()


@case
def two_separate_writes():
    address = (x := torch.ones(8)).data_ptr()
    ctypes.memset(address - 40, 0, 4)
    ctypes.memset(address - 4, 0, 4)
    x.sum()


@case
def sums_of_garbage():
    ops.tally(torch.ones(4, dtype=torch.int32), 4, False).tolist()


def update_outside(dtype, index, how):
    return lambda: ops.update(torch.ones(3, dtype=getattr(torch, dtype)), index, how)


UPDATES = {
    f"{dtype} {index} {how}": update_outside(dtype, index, how)
    for dtype in ("float32", "float64", "float16", "bfloat16")
    for index, how in [(3, "add"), (-1, "multiply"), (-201, "add"), (3, "add zero"), (-2, "fmax")]
}


@case
def argmax():
    gapped().argmax().item()


@case
def comparison():
    (gapped() > 0)[9].tolist()


@case
def index():
    torch.ones(5)[gapped(dtype=torch.int64)]


@case
def saved():
    torch.save({"weight": torch.nn.Parameter(gapped())}, io.BytesIO())


@case
def large():
    (gapped(50_000).bfloat16() * 2).relu()[-1].sum().item()


@case
def second_of_two_gaps():
    torch.cat([gapped(), gapped(20)]).half().float().exp()[10:].sum().item()


@case
def grown():
    gapped().resize_(20, 2)[:10].sum().item()


@case
def classified():
    torch.nn.functional.cross_entropy(gapped(), torch.arange(10) % 2).item()


@case
def every_label_ignored():
    torch.nn.functional.cross_entropy(gapped(), torch.full([10], -100)).item()


@case
def sparse():
    gapped().to_sparse().to_dense().tolist()


@case
def size_of_a_selection():
    len(torch.ones(10, 2)[gapped() > -5])


@case
def bits():
    (gapped(dtype=torch.int64) | 1 << 48).tolist()


@case
def outsiders():
    array = torch.from_numpy(np.ones(8, np.float32))
    for _ in range(200):
        ops.poke(array, 0)
        ops.poke(torch.from_numpy(np.ones(8, np.float32)), 0)


@case
def narrow_output():
    gapped(dtype=torch.uint8).tolist()


@case
def batch_of_a_loader():
    (batch,) = torch.utils.data.DataLoader(torch.ones(10), batch_size=10, num_workers=1)
    ops.poke(batch, 10)


@case
def shared_by_name():
    torch.multiprocessing.set_sharing_strategy("file_system")
    ops.poke(torch.ones(10).share_memory_(), 12)


@case
def far_write_by_other_code():
    x = torch.ones(8)
    ctypes.memset(x.data_ptr() - 2000, 0, 4)


@case
def raw_memory():
    for size in range(1, 100, 7):
        assert ctypes.CDLL(sys.argv[1]).misalignment_of_raw_memory(size, None) == 0


@case
def doubts_of_a_child():
    if not (child := os.fork()):
        ops.poke(torch.from_numpy(np.ones(8, np.float32)), 0)
        ops.peek(torch.ones(8), -100)
        os._exit(0)
    os.waitpid(child, 0)


@case
def threads_and_forks():
    """A new thread's first act is to free a tensor, which takes both of the agent's locks."""
    release = ctypes.CDLL(sys.argv[1]).free_in_new_threads
    release()  # torch's own first-time work is not safe across a fork.
    is_done = threading.Event()

    def keep_releasing():
        while not is_done.is_set():
            release()

    workers = [threading.Thread(target=keep_releasing) for _ in range(2)]
    for worker in workers:
        worker.start()
    for _ in range(100):
        if not (child := os.fork()):
            signal.alarm(60)
            release()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    is_done.set()
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    torch.ops.load_library(sys.argv[1])
    forks = CheckedForks()
    cases = {**{each.__name__: each for each in CASES}, **UPDATES}
    print(json.dumps({name: forks.outcome_of(each) for name, each in cases.items()}), flush=True)
