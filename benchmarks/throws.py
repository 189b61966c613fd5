"""What a handled C++ exception costs under `gdb-torch run`, beside the same with no debugger.

Usage: python benchmarks/throws.py [DEBUGGER [ROUNDS [CASE...]]]
Each round starts a process for each side. The cases are the functions in CASES.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from typing import Any, Callable

from measuring import GDB_TORCH

THROWS = 200
Failing = Callable[[], object]


def dropped(fail: Failing) -> None:
    """The handler shows that the exception ends there."""
    try:
        fail()
    except RuntimeError as error:
        if "shapes" not in str(error):
            raise


def undecided(fail: Failing) -> None:
    """Only running the handler tells whether it raises the exception again."""
    try:
        fail()
    except RuntimeError as error:
        if len(error.args) != 1:
            raise


def kept(fail: Failing) -> Any:
    """The caller may raise it at any time."""
    try:
        return fail()
    except RuntimeError as error:
        return error


CASES = {each.__name__: each for each in (dropped, undecided, kept)}


def throw(case: str) -> None:
    import torch

    model = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Linear(256, 256)))
    inputs, milliseconds = torch.ones(64, 255), []
    for _ in range(THROWS):
        started = time.perf_counter()
        CASES[case](lambda: model(inputs))
        milliseconds.append(1000 * (time.perf_counter() - started))
    print("DONE", *milliseconds)


def times_of(case: str, *launcher: str) -> list[float]:
    command = [*launcher, sys.executable, __file__, "--throw", case]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [float(each) for each in output.partition("DONE")[2].splitlines()[0].split()]


def main(debugger: str = "gdb", rounds: str = "5", *cases: str) -> None:
    sides = {"no debugger": [], "run": [*GDB_TORCH, "run", "--batch", "--debugger", debugger, "--"]}
    for case in cases or CASES:
        runs: dict[str, list[list[float]]] = {side: [] for side in sides}
        for _ in range(int(rounds)):
            for side, launcher in sides.items():
                runs[side].append(times_of(case, *launcher))
        for side, times in runs.items():
            first = [each[0] for each in times]
            later = [statistics.median(each[1:]) for each in times]
            print(f"{case}, {side}: the first {spread(first)}; later ones {spread(later)}")


def spread(times: list[float]) -> str:
    return f"{statistics.median(times):,.2f} ms ({min(times):,.2f} to {max(times):,.2f})"


if __name__ == "__main__":
    if sys.argv[1:2] == ["--throw"]:
        throw(sys.argv[2])
    else:
        main(*sys.argv[1:])
