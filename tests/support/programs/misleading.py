"""Failures whose evidence is easily mistaken or lost. The argument is the case."""

import contextlib
import ctypes
import mmap
import multiprocessing
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import torch

rows = torch.ones(5, 2)


def look_up(*indices):
    return torch.embedding(rows, torch.tensor(indices))


def tolerate(index):
    with contextlib.suppress(IndexError):
        look_up(index)


def later_throw_in_a_thread():
    try:
        look_up(0, 7)
    finally:
        other = threading.Thread(target=tolerate, args=[70])
        other.start()
        other.join()


def first_of_several_futures(count=3):
    with ThreadPoolExecutor(1) as pool:
        futures = [pool.submit(look_up, 7 + number) for number in range(count)]
    futures[0].result()


def first_of_many_futures():
    first_of_several_futures(12)


def raised_again_in_other_words():
    try:
        look_up(7)
    except IndexError as error:
        tolerate(70)
        raise ValueError(f"a bad batch: {error}") from error


def raised_from_it():
    try:
        look_up(7)
    except IndexError as error:
        tolerate(70)
        raise ValueError("a bad batch") from error


def kept_through_a_hundred():
    for turn in range(100):
        if turn:
            tolerate(70)
            continue
        try:
            look_up(7)
        except IndexError as error:
            first = error
    raise first


def raised_again_as_text():
    messages = []
    for index in (7, 70):
        try:
            look_up(index)
        except IndexError as error:
            messages.append(str(error))
    raise ValueError(messages[0])


def in_a_data_loader():
    def collate(samples):
        return look_up(*samples)

    list(torch.utils.data.DataLoader([0, 7, 70], num_workers=1, collate_fn=collate))


def handled_in_the_parent():
    with contextlib.suppress(IndexError):
        in_a_data_loader()
    print("went on")


def in_a_pool():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        list(pool.imap(look_up, [0, 7, 70]))


def in_an_executor():
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        list(pool.map(look_up, [0, 7, 70]))


def write_towards_the_log():
    library = torch.library.Library("misleading", "DEF")
    library.define("overwrite(Tensor rows, int count) -> ()")

    def overwrite(_rows, _count):
        from gdb_torch.agent import abi

        log = abi.Log.in_dll(ctypes.CDLL(agent), abi.SYMBOL)
        running = abi.ThreadRecord.from_address(log.threads).running
        ctypes.memset(running - 1, 0, 4096)  # As a write that runs on from a neighbour would.

    with open("/proc/self/maps") as maps:
        agent = next(line.split()[-1] for line in maps if "libgdb_torch_agent" in line)
    library.impl("overwrite", overwrite, "CPU")
    torch.ops.misleading.overwrite(rows, 3)


def overwritten_heap():
    """to_dense believes the row starts, and fills the heap to its end with one row's number."""
    starts = torch.tensor([0, 1, 1 << 24, 3])
    shape = (3, 3)
    matrix = torch.sparse_csr_tensor(
        starts, torch.arange(3), torch.ones(3), shape, check_invariants=False
    )
    matrix.to_dense()


def overwritten_indices():
    """The row starts lie right behind the result, so they are the first to go."""
    library = torch.library.Library("misleading", "DEF")
    library.define("expand(Tensor matrix) -> ()")
    memory = torch.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), dtype=torch.int64)
    ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.data_ptr() + mmap.PAGESIZE), mmap.PAGESIZE, 0)
    result, starts = memory[:6].view(2, 3), memory[6:10]
    starts.copy_(torch.tensor([0, 1 << 24, 2, 3]))

    def expand(matrix):
        parts = matrix.crow_indices(), matrix.col_indices()
        torch._convert_indices_from_csr_to_coo(*parts, out=result)

    library.impl("expand", expand, "CompositeExplicitAutograd")
    parts = starts, torch.arange(3), torch.ones(3)
    torch.ops.misleading.expand(torch.sparse_csr_tensor(*parts, (3, 3), check_invariants=False))


globals()[sys.argv[1]]()
