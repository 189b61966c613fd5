"""A training step with a breakpoint that does not stop, beside the same under `run` with none.

Usage: python benchmarks/breakpoints.py [ROUNDS]
"""

from __future__ import annotations

import sys

from measuring import GDB_TORCH, paired
from training_loop import started

BREAKPOINTS = (
    "aten::conv2d",  # The program never calls it.
    "aten::addmm if step == 1000000",
    "torch/nn/modules/conv.py:Conv2d.forward",  # The program never runs it.
    "torch.nn.Conv2d",
    "aten::mean if self.max() < 0",  # It is evaluated once in each step.
)


def main(rounds: str = "30") -> None:
    launcher = [*GDB_TORCH, "run", "--batch", "--debugger", "gdb"]
    with started("narrow transformer", *launcher, "--") as baseline:
        for each in BREAKPOINTS:
            with started("narrow transformer", *launcher, "-b", each, "--") as ours:
                paired(f"a step with -b '{each}'", baseline, ours, int(rounds))


if __name__ == "__main__":
    main(*sys.argv[1:])
