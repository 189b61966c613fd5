"""What `pytest --gdb-torch` costs a suite that passes, in wall time and in processor time.

Usage: python benchmarks/pytest_plugin.py ROUNDS training|tiny [TESTS]
       python benchmarks/pytest_plugin.py ROUNDS PATH
"""

from __future__ import annotations

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "gdb_torch.plugins.pytest"]
WAYS = {
    "plain": [],
    "--gdb-torch": ["--gdb-torch"],
    "with -n 0": ["--gdb-torch", "-n", "0"],
    "-n 1 alone": ["-n", "1"],
}
HEAD = """
import pytest, torch

@pytest.mark.parametrize("seed", range({tests}))
def test_it(seed):
"""
BODIES = {
    "training": """
    torch.manual_seed(seed)
    model = torch.nn.TransformerEncoderLayer(128, 8, 512, batch_first=True)
    optimiser, batch = torch.optim.AdamW(model.parameters()), torch.randn(4, 64, 128)
    for _ in range(3):
        optimiser.zero_grad()
        model(batch).square().mean().backward()
        optimiser.step()
    assert model(batch).isfinite().all()
""",
    "tiny": """
    assert torch.full([3], seed).sum() == 3 * seed
""",
}


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(*arguments: str) -> tuple[float, float]:
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    wall, processor = time.perf_counter(), processor_seconds()
    subprocess.run([*PYTEST, *arguments], check=True, stdout=subprocess.DEVNULL, env=environment)
    return time.perf_counter() - wall, processor_seconds() - processor


def compare(path: str, rounds: int) -> None:
    """The ways take turns, after a run that builds the agent and warms the caches."""
    timed("--gdb-torch", path)
    runs = [{way: timed(*options, path) for way, options in WAYS.items()} for _ in range(rounds)]
    for way in WAYS:
        for column, clock in enumerate(["wall", "processor"]):
            seconds = statistics.median(run[way][column] for run in runs)
            ratios = [run[way][column] / run["plain"][column] for run in runs]
            spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            print(f"{way}, {clock} time: {seconds:.1f} s, ratio {spread}")


def main(rounds: str, suite: str, tests: str = "300") -> None:
    with tempfile.TemporaryDirectory() as folder:
        if suite in BODIES:
            path = Path(folder, "test_suite.py")
            path.write_text(HEAD.format(tests=int(tests)) + BODIES[suite])
            suite = str(path)
        compare(suite, int(rounds))


if __name__ == "__main__":
    main(*sys.argv[1:])
