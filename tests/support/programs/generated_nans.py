"""Runs generated programs under the NaN check: python generated_nans.py DEVICE FIRST_SEED COUNT

The right answer comes from torch: each program is first run with no check and no loss scaler, with
and without its mistake. The last line printed is JSON, with the seeds that had each outcome.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

import gdb_torch

sys.path.insert(0, str(Path(__file__).parents[1]))
from nan_programs import PLANTED, program

device = sys.argv[1]
torch.set_num_threads(1)


def roots(x):
    with np.errstate(invalid="ignore"):
        return torch.from_numpy(np.sqrt(x.cpu().numpy())).to(device)


library = torch.library.Library("generated", "DEF")
library.define("roots(Tensor x) -> Tensor")
library.impl("roots", roots, device.upper())


class Halve(torch.autograd.Function):
    @staticmethod
    def forward(context, x, divisor=1):
        context.divisor = divisor
        return x / 2

    @staticmethod
    def backward(context, gradient):
        return gradient / 2 / context.divisor, None


def ones():
    return torch.ones(8, 6, device=device)


def stale():
    """An empty tensor, which most likely has the NaN of one that has been freed."""
    torch.full([16, 6], torch.nan, device=device)
    return torch.empty(16, 6, device=device)


def from_numpy(value, row, column):
    values = np.ones((8, 6), np.float32)
    values[row, column] = value
    return torch.from_numpy(values).to(device)


def run(source, seed, is_planted, may_scale):
    """Returns whether every loss, gradient and weight was finite."""
    torch.manual_seed(seed)
    weights = [torch.randn(6, 6, device=device).div(3).requires_grad_() for _ in range(3)]
    bias = torch.full([6], 0.1, device=device).requires_grad_()
    norm = torch.nn.BatchNorm1d(6).to(device)
    parameters, verdicts = [*weights, bias, *norm.parameters()], []

    def spoiled(value, row, column):
        values = ones()
        values[row, column] = value if names["faulty"] else 1
        return values

    def observe(loss):
        if not may_scale:
            tensors = [loss, *parameters, *(p.grad for p in parameters if p.grad is not None)]
            verdicts.extend(bool(tensor.isfinite().all()) for tensor in tensors)

    names = {**globals(), **locals(), "F": torch.nn.functional, "checkpoint": checkpoint}
    names["keep"] = torch.arange(8, device=device)[:, None] > 0
    names["future"] = torch.ones(8, 8, device=device).triu(1).bool()
    exec(compile(source, "generated.py", "exec"), names)
    return all(verdicts)


def blamed_line(text):
    patterns = ("in the forward pass, .*? at PLACE", "at PLACE had made", "called at PLACE")
    hits = (re.search(each.replace("PLACE", r"generated.py:(\d+)"), text) for each in patterns)
    found = next(filter(None, hits), None)
    return int(found[1]) if found else None


def outcome(seed):
    """Also returns what the check has said."""
    source = program(seed)
    if not run(source, seed, is_planted=False, may_scale=False):
        return "unusable", ""
    is_healthy = run(source, seed, is_planted=True, may_scale=False)
    try:
        with gdb_torch.watch(check="nan"):
            run(source, seed, is_planted=True, may_scale=True)
    except gdb_torch.BadCall as error:
        finding, text = error.report["findings"][0], str(error)
    else:
        return "all-clear" if is_healthy else "false all-clear", ""
    if is_healthy:
        return "false alarm", text
    lines = source.splitlines()
    (planted,) = (number for number, line in enumerate(lines, 1) if PLANTED in line)
    is_data = lines[planted - 1].endswith("data")
    if finding["severity"] != "error":
        is_listed = "with the data" in text if is_data else f"generated.py:{planted}" in text
        return "guess" if is_listed else "wrong guess", text
    is_right = finding["rule"] == "non-finite-data" if is_data else blamed_line(text) == planted
    return "cause" if is_right else "wrong cause", text


outcomes = defaultdict(list)
for seed in range(int(sys.argv[2]), int(sys.argv[2]) + int(sys.argv[3])):
    name, text = outcome(seed)
    outcomes[name].append(seed)
    if name not in ("cause", "all-clear"):
        listing = (f"{at:3} {line}" for at, line in enumerate(program(seed).splitlines(), 1))
        print(f"seed {seed}: {name}", text, *listing, sep="\n")
print(json.dumps(outcomes))
