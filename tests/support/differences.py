"""Records programs, and scores `diff` on the generated ones.

Usage: python -m tests.support.differences FIRST_SEED COUNT
"""

import json
import runpy
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from gdb_torch.runs import comparison
from tests.support.environment import GDB_TORCH
from tests.support.paths import PROGRAMS
from tests.support.processes import run


def record(folder, *program, options=("--standby",), **more):
    command = [*GDB_TORCH, "run", "--batch", "--record", folder, *options, "--", sys.executable]
    return run(*command, *program, **more)


def fingerprint_of(tensor):
    """As docs/reference/formats.md defines it."""
    array = np.ascontiguousarray(tensor.numpy()).reshape(-1)
    bits = array.view(f"u{min(array.itemsize, 8)}").astype("u8")
    low, half = np.uint64(0xFFFFFFFF), np.uint64(32)
    keyed = bits + np.arange(1, len(bits) + 1, dtype="u8") * np.uint64(0x9E3779B97F4A7C15)
    stirred = keyed + (keyed & low) * np.uint64(0xC2B2AE3C)
    return int((stirred + (stirred & low) * (stirred >> half)).sum())


def seeded_fingerprints():
    return list(
        map(fingerprint_of, runpy.run_path(str(PROGRAMS / "two_runs.py"))["seeded_tensors"]())
    )


def outcomes(folder, first_seed, count):
    """The seeds for each outcome, with what was said of them."""
    for version in ("first", "second"):
        program = [PROGRAMS / "generated_differences.py", version, folder, first_seed, count]
        finished = record(folder / version, *program, timeout=3000)
        assert finished.returncode == 0, finished.stdout
    answers = json.loads((folder / "answers.json").read_text())
    found = defaultdict(list)
    for each in comparison.compare(folder / "first", folder / "second").compared:
        if seed := each.processes[0].name:
            said = each.origin and [each.origin.cause, *each.origin.notes]
            found[_outcome(each.origin, answers[seed], folder, seed)].append((seed, said))
    return dict(found)


def _outcome(origin, answer, folder, seed):
    if answer is None:
        return "false alarm" if origin else "equal"
    if origin is None:
        return "missed"
    line, step = answer
    planted = (folder / f"second_{seed}.py").read_text().splitlines()[line - 1].strip()
    call = origin.shown or origin.calls[0]
    is_named = call.place.source == planted or f"_{seed}.py:{line}" in " ".join(origin.notes)
    return "named" if is_named and call.step == step else "wrong call"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for outcome, seeds in outcomes(Path(temporary), *sys.argv[1:]).items():
            print(
                outcome, len(seeds), *(() if outcome in ("named", "equal") else seeds), sep="\n  "
            )
