"""Tells which of the two readers of a GPU's memory has done the work."""

import json
import re

import pytest

# In the debugger, `counted()` then prints how many bytes it has read itself since the last time.
COUNTING = """\
from gdb_torch.debugger.inferior import cuda, device_copy
sizes = []
def counting(read):
    def read_and_count(*arguments):
        content = read(*arguments)
        if "parameter" not in arguments:
            sizes.append(len(content))
        return content
    return read_and_count
cuda.read, device_copy.Copier.read = counting(cuda.read), counting(device_copy.Copier.read)
def counted(label):
    print(f"{label}: the debugger has read {sum(sizes)}")
    sizes.clear()
"""


def start_counting(folder):
    (folder / "counting.py").write_text(COUNTING)
    return f"source {folder}/counting.py"


def counts_in(output):
    found = re.findall(r"^(\S+): the debugger has read (\d+)$", output, re.MULTILINE)
    return {label: int(count) for label, count in found}


def records_in(output):
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def assert_same_statistics(ours, numpys):
    """Only the last digits of the sums may differ."""
    rounded = [key for key in ("mean", "std") if numpys[key] is not None]
    for key in rounded:
        slack = 1e-13 * (numpys["std"] or 0)
        assert ours[key] == pytest.approx(numpys[key], rel=1e-12, abs=slack), (key, numpys)
    assert {**ours, **{key: numpys[key] for key in rounded}} == numpys
