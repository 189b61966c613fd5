"""Runs samples of torch's own operators, forward and backward, and prints a digest of the results.

Run it by itself and under a check, and compare the two outputs. It needs the `expecttest` package.
Usage: python scripts/opinfo.py DEVICE SAMPLES [SHARD/SHARDS [OPERATOR TO SKIP...]]
"""

from __future__ import annotations

import itertools
import sys
import warnings
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves


def tensors_in(value: object) -> list[torch.Tensor]:
    leaves = tree_leaves(value)
    return [each for each in leaves if torch.is_tensor(each) and each.layout == torch.strided]


def digest(operator: Any, sample: Any) -> float:
    torch.manual_seed(0)
    results = tensors_in(operator(sample.input, *sample.args, **sample.kwargs))
    inputs = [each for each in tensors_in([sample.input, sample.args]) if each.requires_grad]
    losses = [each.abs().sum() for each in results if each.requires_grad]
    if inputs and losses:
        results += tensors_in(torch.autograd.grad(losses, inputs, allow_unused=True))
    return sum(
        each.detach().cpu().cdouble().abs().nan_to_num(0, 0).sum().item() for each in results
    )


def main(device: str, samples: str, share: str = "0/1", *skipped: str) -> None:
    warnings.simplefilter("ignore")
    shard, shards = map(int, share.split("/"))
    for operator in op_db[shard::shards]:
        if "empty" in operator.name or operator.name in skipped or "jiterator" in operator.name:
            continue
        for dtype in (torch.float32, torch.bfloat16, torch.int64):
            if not operator.supports_dtype(dtype, device):
                continue
            print(operator.full_name, dtype, end=" ", flush=True)
            has_grad = dtype in operator.supported_backward_dtypes(device)
            torch.manual_seed(0)
            made = operator.sample_inputs(device, dtype, requires_grad=has_grad)
            try:
                digests = [digest(operator, each) for each in itertools.islice(made, int(samples))]
                print(len(digests), repr(sum(digests)), flush=True)
            except (RuntimeError, TypeError) as error:
                print(0, type(error).__name__, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
