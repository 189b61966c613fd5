"""Slices and raw pointers, against NumPy and torch."""

import random

import numpy as np
import pytest
import torch

T = torch.arange(24.0).reshape(2, 3, 4)
FLAT = T.flatten()


def random_index(rng, shape):
    def bound(size):
        return rng.choice(["", "", str(rng.randint(-size - 2, size + 2))])

    items = []
    for size in shape[: rng.randint(1, len(shape))]:
        step = rng.choice(["", "", ":2", ":-1", ":-3"])
        is_single = size and rng.random() < 0.3
        items.append(
            str(rng.randrange(-size, size)) if is_single else f"{bound(size)}:{bound(size)}{step}"
        )
    if rng.random() < 0.2:
        items.insert(rng.randint(0, len(items)), "None")
    if rng.random() < 0.2:
        items.append("...")
    return ", ".join(items)


def test_random_slices(types):
    rng = random.Random(0)
    for _ in range(300):
        name, whole = rng.choice([("t", T), ("view", T.transpose(0, 2)), ("packed", T)])
        index = random_index(rng, whole.shape)
        wanted = torch.tensor(np.array(eval(f"whole.numpy()[{index}]")))
        assert types.repr(f"{name}[{index}]") == repr(wanted), index


@pytest.mark.parametrize(
    ("options", "operand", "wanted"),
    [
        ("", "t[..., -1][1]", T[1, :, -1]),
        ("", "t[P - 7, :limits::rows, ::2]", T[1, :2, ::2]),
        ("", "tensors[1][0, 1]", T[0, 1]),
        ("", "tensor_list[-1][0]", T[0]),
        ("", "any_list[0]", torch.arange(3)),
        ("", "indices[0]", torch.arange(3)),
        ("", "accessor[1]", T.transpose(0, 2)[1]),
        ("", "ptr[:P]", FLAT[:8]),
        ("", "(ptr + 2)[1:7:2]", FLAT[3:9:2]),
        ("", "points[:2]", FLAT[:6].view(2, 3)),
        ("", "points[2]", FLAT[6:9]),
        ("", "quats[1:3, 0]", FLAT[4:12:4]),
        ("", "point", FLAT[3:6]),
        ("", "grid[:, 1:]", torch.tensor([[2, 3], [5, 6]]).short()),
        ("", "doubles", torch.tensor([0.5, 1.5]).double()),
        ("--shape P,3", "ptr", FLAT.view(8, 3)),
        ("--shape P/4", "points", FLAT[:6].view(2, 3)),
        ('--shape "P, 3"', "ptr[-1]", FLAT[-3:]),
        ("--shape -1,6", "t[1]", FLAT.view(-1, 6)[1]),
        ("--dtype int32", "t[0, 0]", T.view(torch.int32)[0, 0]),
        ("--dtype torch.bfloat16", "raw[:4]", FLAT[:2].view(torch.bfloat16)),
        ("--dtype float --shape 2,2", "(long)raw", FLAT[:4].view(2, 2)),
    ],
)
def test_operands(types, options, operand, wanted):
    assert types.json(f"torch-tensor-repr --json {options} {operand}")["repr"] == repr(wanted)


@pytest.mark.parametrize(
    ("operand", "message"),
    [
        ("t[2]", "index 2 is out of range for dimension 0, of size 2"),
        ("t[0, 0, 0, 0]", "too many indices"),
        ("t[::0]", "step cannot be zero"),
        ("t[..., ...]", "only one ..."),
        ("t[1:2:3:4]", "START:STOP:STEP"),
        ("t[0.5]", "must be an integer"),
        ("t[0,,1]", "is missing"),
        ("t[0", "brackets"),
        ("t[nothing]", 'No symbol "nothing"'),
        ("tensors[2]", "out of range for a list of 2"),
        ("tensors[:1]", "needs one integer first"),
        ("ptr", "write ptr[:N]"),
        ("ptr[2:]", "no end to count from"),
        ("ptr[:-1]", "no end to count from"),
        ("raw[:4]", "--dtype"),
        ("ptr[:1L << 40]", "unavailable"),
        ("--shape 5,5 t", "does not fit in its 24 elements"),
        ("--shape -1,5 t", "do not make the shape"),
        ("--shape -1 ptr", "no length"),
        ("--shape 24 view", "contiguous"),
        ("--dtype float33 t", "there is no dtype float33"),
    ],
)
def test_a_mistake_gets_one_line(types, operand, message):
    answer = types(f"torch-tensor-repr {operand}")
    assert message in answer and "\n" not in answer


def test_every_command_has_help_with_an_example_and_completes(types):
    commands = types("complete torch-").split() + types("complete splat-").split()
    assert len(commands) >= 15
    report_nothing = ["torch-python", "torch-break", "torch-next", "torch-step", "torch-finish"]
    for command in commands:
        assert f"Example: {command}" in types(f"help {command}")
        if command not in report_nothing:
            assert types(f"complete {command} --js") == f"{command} --json"
    assert "torch-tensor-stats accessor" in types("complete torch-tensor-stats accesso")
    assert types("complete torch-tensor-save t /de").startswith("torch-tensor-save t /dev")
