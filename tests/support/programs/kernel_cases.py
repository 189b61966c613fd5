"""Cases for the kernel check: python kernel_cases.py LIBRARY FOLDER_OF_MODULE CASE"""

import sys

import closing
import torch

torch.ops.load_library(sys.argv[1])
ops = torch.ops.fickle
RIGHT, STRIDES, ADDS, TAIL, OVERRUN, REFUSES, RACE, ATOMIC = range(8)
torch.manual_seed(0)
x = torch.rand(6, 9)


def strides():
    ops.twice(x, STRIDES)
    ops.twice(x.t(), STRIDES)


def adds_to_fresh_memory():
    ops.twice(x, ADDS)


def unwritten_and_used():
    (ops.twice(x, TAIL) * 3).t().sum()


def race():
    ops.twice(x, RACE)


def operator_in_python():
    @torch.library.custom_op("own::first_half", mutates_args=())
    def first_half(values: torch.Tensor) -> torch.Tensor:
        return values.as_strided([values.numel() // 2], [1]).clone()

    first_half(x.t())


def right():
    for _ in range(5):
        ops.twice(x.t(), RIGHT)


def only_contiguous_inputs():
    ops.twice(x, STRIDES)


def unwritten_and_unused():
    (ops.twice(x, TAIL) * 3)[:5].sum().item()


def atomic_sums():
    ops.twice(x, ATOMIC)


def side_effects():
    calls = []

    @torch.library.custom_op("own::noted", mutates_args=())
    def noted(values: torch.Tensor) -> torch.Tensor:
        calls.append(1)
        return values + len(calls)

    functions = [ops.count, ops.draw, ops.keep, ops.print, ops.rand, ops.torchs_rand]
    zero = torch.zeros(1)
    made = [each(zero, how).item() for how, each in enumerate(functions) for _ in range(3)]
    return [*made, *(noted(zero).item() for _ in range(3))]


def far_state():
    functions = [ops.pointer, ops.vector, ops.tensor, ops.helper, ops.tree, ops.local]
    zero = torch.zeros(1)
    return [[each(zero, how).item() for _ in range(3)] for how, each in enumerate(functions)]


def table_made_once():
    for _ in range(2):
        ops.with_table(x.t())


def written_for_channels_last():
    images = torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last)
    assert torch.equal(ops.in_one_layout(images + 1, 0), (images + 1) * 2)


def written_for_columns():
    assert torch.equal(ops.in_one_layout(torch.stack(x.unbind(1)).t(), 1), x * 2)


def written_for_columns_of_a_square():
    square = torch.rand(7, 7)
    assert torch.equal(ops.in_one_layout(square.t().contiguous().t(), 1), square * 2)


def convolved(channels=5):
    images = torch.rand(2, 3, 8, 8).to(memory_format=torch.channels_last)
    return torch.conv2d(images, torch.rand(channels, 3, 1, 1))


def pools_channels_last():
    features = convolved()
    torch.testing.assert_close(ops.pool(features, 0), features.sum((2, 3)))


def pools_as_many_channels_as_columns():
    ops.pool(convolved(channels=8), 0)


def pools_as_if_contiguous():
    ops.pool(convolved(), 1)


def channels_last_for_a_plain_kernel():
    images = torch.rand(2, 5, 4, 3).transpose(1, 2).contiguous()
    ops.twice(images.permute(0, 3, 1, 2), STRIDES)


def null_pointer_and_neighbour():
    ops.by_pointers(torch.arange(9.0)[3:], torch.Tensor([]))


def crashes_when_repeated():
    ops.needs_zeros(x)


def given_addresses():
    counter = torch.zeros(2)[1]
    table = torch.tensor([7, counter.data_ptr()]).view(torch.uint8)
    for _ in range(2):
        ops.by_address(x, counter.data_ptr())
        ops.by_table(x, table)
    return counter.item()


def own_random_numbers():
    for _ in range(2):
        ops.noise(x)


def state_in_a_large_buffer():
    return [ops.large(torch.zeros(1)).item() for _ in range(3)]


def built_for_debugging():
    sys.path.append(sys.argv[2])
    import giving

    for _ in range(3):
        giving.named_roots(x)


def kept_argument():
    counter = torch.zeros(1)
    for _ in range(3):
        ops.bind(counter)
        ops.bump()
    return counter.item()


closing.run_case(globals())
