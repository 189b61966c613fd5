"""What the benchmarks share."""

from __future__ import annotations

import inspect
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Callable, ContextManager, Iterator

GDB_TORCH = [sys.executable, "-m", "gdb_torch"]


def paired(
    name: str,
    baseline: Callable[[], object],
    ours: Callable[[], object],
    rounds: int,
    around_ours: Callable[[], ContextManager[object]] = nullcontext,
) -> None:
    """Times the two in turn, after a round that warms both, and prints the medians."""
    times: list[list[float]] = [[], []]
    for _ in range(rounds + 1):
        for seconds, action, around in zip(times, (baseline, ours), (nullcontext, around_ours)):
            with around():
                started = time.perf_counter()
                action()
                seconds.append(time.perf_counter() - started)
    before, after = (1000 * statistics.median(seconds[1:]) for seconds in times)
    print(
        f"{name}: {after:,.2f} ms, baseline {before:,.2f} ms, ratio {after / before:.2f}",
        flush=True,
    )


@contextmanager
def taking_turns(*command: object, **variables: str) -> Iterator[Callable[[], list[str]]]:
    """Starts a program that works for each line of its input, and then prints "DONE" and figures.

    Two such programs live side by side and take turns, so that a busy machine slows both alike.
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 1, "text": True}
    environment = {**os.environ, "OMP_NUM_THREADS": "1", **variables}
    process = subprocess.Popen([*map(str, command)], env=environment, **pipes)

    def turn() -> list[str]:
        process.stdin.write("\n")
        return next(line for line in process.stdout if "DONE" in line).split()[1:]

    yield turn
    process.communicate()


def without_context() -> ContextManager[object]:
    """In the debugger: the worker leaves the GPU, as it does when the program goes on."""
    from gdb_torch.debugger.inferior import worker

    worker.leave_gpu()
    return nullcontext()


def peak_megabytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    kilobytes = int(status.partition("VmHWM:")[2].split()[0])
    return kilobytes // 1024


def at_breakpoint(
    location: str, program: str, function: Callable[..., None], *arguments: object
) -> None:
    """Runs Python code up to a location, and then a function inside the debugger."""
    with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
        script.write(
            f"import gdb, sys; sys.path.append({str(Path(__file__).resolve().parent)!r})\n"
            f"from measuring import *\n{inspect.getsource(function)}\n"
            f"{function.__name__}{arguments!r}"
        )
        script.flush()
        options = ["--batch", "-b", location, "-ex", f"source {script.name}"]
        subprocess.run(
            [*GDB_TORCH, "run", *options, "--", sys.executable, "-c", program], check=True
        )
