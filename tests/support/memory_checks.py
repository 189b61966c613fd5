"""The right answer for each way in programs/exhausting.py to run out of memory."""

from tests.support.environment import GDB_TORCH
from tests.support.paths import PROGRAMS
from tests.support.processes import run

PROGRAM = PROGRAMS / "exhausting.py"
CAUSES = {
    "history_of_losses": ("the list history keeps", "such as loss, and with each its autograd"),
    "running_total": ("total keeps its autograd graph", "x float32[32768, 64]"),
    "slices_in_a_model": ("the dict trainer.model.seen keeps", "(kept whole by a slice)"),
    "broadcasting": ("a single request asked for 16.0 TiB", "predicted [2097152, 1] and target"),
}


def report_of(python, debugger, device, case):
    """What `gdb-torch run` prints about that case, from its verdict on."""
    options = ["--debugger", debugger, "--batch"]
    finished = run(*GDB_TORCH, "run", *options, "--", python, PROGRAM, device, case)
    _, verdict, rest = finished.stdout.partition("\nerror: out of memory")
    assert finished.returncode == 1 and verdict, finished.stdout
    assert "internal error" not in finished.stdout, finished.stdout
    return verdict + rest
