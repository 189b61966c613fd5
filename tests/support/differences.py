"""Records programs, and scores `diff` on the generated ones.

Usage: python -m tests.support.differences FIRST_SEED COUNT
"""

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from gdb_torch.runs import comparison
from tests.support.environment import GDB_TORCH
from tests.support.paths import PROGRAMS
from tests.support.processes import run


def record(folder, *program, options=("--standby",), **more):
    command = [*GDB_TORCH, "run", "--batch", "--record", folder, *options, "--", sys.executable]
    return run(*command, *program, **more)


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
