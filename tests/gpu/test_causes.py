"""A bad value gets the same answer from a kernel's fault as from the CPU's exception or crash."""

import pytest

from gdb_torch.system import debuggers
from tests.support.value_causes import CRASHES, EXCEPTIONS, answer, reports

NAMES = [
    "unknown_token",
    "node_beyond_the_graph",
    "column_beyond_the_table",
    "accumulation_beyond_the_table",
    "padding_as_a_class",
    "grey_levels_as_labels",
    "cold_sampling",
    "logits_as_probabilities",
    "wild_ctc_label",
]


@pytest.mark.parametrize("name", NAMES)
def test_the_cause_of_a_fault_in_a_kernel(name):
    report = reports("cuda", [name], debugger=debuggers.choose(None))[name]
    assert report["kind"] == "cuda"
    assert answer(report) == {**EXCEPTIONS, **CRASHES}[name]
