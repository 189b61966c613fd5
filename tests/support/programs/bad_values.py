"""Failures that bad values cause, one in each function: python bad_values.py DEVICE NAME...

With several names it uses the CPU, and goes on after each failure, so that one debugger sees them
all. A comment gives the public report of the same kind of mistake.
"""

import contextlib
import ctypes
import signal
import sys
import threading

import torch
from torch.nn import functional


def grey_levels_as_labels():  # github.com/milesial/Pytorch-UNet/issues/291
    mask = torch.zeros(2, 8, 8, dtype=torch.int64)
    mask[1, 4:, 6] = 192
    functional.cross_entropy(torch.randn(2, 3, 8, 8), mask)


def node_beyond_the_graph():  # github.com/rusty1s/pytorch_scatter/issues/57
    ends = torch.tensor([1, 2, 3, 4, 5, 6])
    torch.zeros(6).scatter_add_(0, ends, torch.ones(6))


def cold_sampling():  # github.com/pytorch/pytorch/issues/7014
    weights = (torch.tensor([[0.1, 0.2, 0.3], [0.2, 2.0, 0.1]]) / 0.01).exp()
    torch.multinomial(weights, 1)


def logits_as_probabilities():  # github.com/ray-project/ray/issues/17117
    scores = torch.tensor([0.5, 0.25, -1.5, 3.0])
    torch.nn.BCELoss()(scores, torch.ones(4))


def offset_beyond_the_bags():  # github.com/pytorch/pytorch/issues/175368
    starts = torch.tensor([0, 40, 5])
    torch.nn.EmbeddingBag(10, 4, mode="sum")(torch.arange(8), starts)


def remainder_by_zero():  # github.com/pytorch/pytorch/issues/42506
    torch.fmod(torch.arange(4), False)


def slice_of_a_sparse_tensor():  # github.com/pytorch/pytorch/issues/124168
    where = torch.tensor([[0, 7], [2, 3]])
    torch.sparse_coo_tensor(where, torch.ones(2), (1, 5), check_invariants=True)


def lowest_by_minus_one():  # github.com/pytorch/pytorch/issues/138425
    hashes = torch.tensor([[5, 6], [-(2**63), 7]])
    torch.div(hashes, -1, rounding_mode="trunc")


def wild_sparse_index():  # github.com/pytorch/pytorch/issues/182662
    where = torch.tensor([[0, 1, 2], [3, -(2**45), 1]])
    graph = torch.sparse_coo_tensor(where, torch.ones(3), (4, 4), check_invariants=False)
    graph.to_dense()


def wild_row_start():  # github.com/pytorch/pytorch/issues/141004
    starts, columns = torch.tensor([-(2**40), 1, 2, 3]), torch.tensor([0, 1, 2])
    matrix = torch.sparse_csr_tensor(starts, columns, torch.ones(3), (3, 3), check_invariants=False)
    matrix.to_sparse_coo()


def no_bags():  # github.com/pytorch/pytorch/issues/175370
    table = torch.ones(5, 3, dtype=torch.float64)
    functional.embedding_bag(torch.arange(4), table, torch.arange(0), mode="sum")


def wild_ctc_label():  # github.com/pytorch/pytorch/issues/92843
    text = torch.tensor([[3, 2**42, 1], [1, 2, -1]])
    functional.ctc_loss(torch.randn(12, 2, 5).log_softmax(2), text, (12, 12), (3, 2))


def wild_label_in_a_worker():
    torch.set_num_threads(2)  # The second thread gets the second row.
    text = torch.tensor([[1, 2, -1], [3, 2**42, 1]])
    functional.ctc_loss(torch.randn(12, 2, 5).log_softmax(2), text, (12, 12), (2, 3))


def too_few_pool_indices():  # github.com/pytorch/pytorch/issues/142459
    volume, gradient = torch.ones(2, 1, 4, 4, 4), torch.ones(2, 1, 2, 2, 2)
    winners = torch.zeros(0, 1, 2, 2, 2, dtype=torch.int64)
    window = ([2, 2, 2], [2, 2, 2], [0, 0, 0], [1, 1, 1], False)
    torch.ops.aten.max_pool3d_with_indices_backward(gradient, volume, *window, winners)


def unknown_token():
    tokens = torch.tensor([[4, 9, 2], [7, 50, 1]])
    torch.nn.Embedding(50, 8)(tokens)


def column_beyond_the_table():
    columns = torch.tensor([-5, 5, 0])
    torch.ones(3, 5)[:, columns]


def accumulation_beyond_the_table():
    rows = torch.tensor([0, 3, 1])
    torch.ones(3, 5).index_put_((rows,), torch.ones(5), accumulate=True)


def padding_as_a_class():
    functional.one_hot(torch.tensor([2, 0, -1]), 3)


def label_changed_before_backward():
    labels = torch.tensor([0, 1, 2])
    loss = functional.nll_loss(torch.randn(3, 4, requires_grad=True), labels)
    labels.data[1] = 4
    loss.backward()


def wrong_type_and_bad_index():
    torch.ones(3).index_select(0, torch.tensor([9], dtype=torch.int16))


def run_each(functions):
    """Run each in a thread of its own. One that crashes sleeps for ever in the signal's handler."""
    ended = threading.Semaphore(0)

    @ctypes.CFUNCTYPE(None, ctypes.c_int)
    def sleep_for_ever(number):
        ended.release()
        threading.Event().wait()

    def attempt(function):
        torch.set_num_threads(1)
        with contextlib.suppress(RuntimeError, IndexError):
            function()
        ended.release()

    for number in (signal.SIGSEGV, signal.SIGFPE, signal.SIGABRT):
        ctypes.CDLL(None).signal(number, sleep_for_ever)
    for function in functions:
        threading.Thread(target=attempt, args=[function], daemon=True).start()
        ended.acquire()


if __name__ == "__main__":
    device, *names = sys.argv[1:]
    if len(names) > 1:
        run_each([globals()[name] for name in names])
    else:
        torch.set_default_device(None if device == "cpu" else device)
        globals()[names[0]]()
        torch.ones(1).item()  # This waits for the device.
