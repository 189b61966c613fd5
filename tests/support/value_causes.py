"""The right answer to each failure of programs/bad_values.py, and a way to get the real answers."""

import sys

from tests.support.environment import GDB
from tests.support.paths import PROGRAMS
from tests.support.processes import reports_of_cases

INDEX, LABEL = "index-out-of-range", "label-out-of-range"
SPARSE, PROBABILITY = "invalid-sparse-tensor", "invalid-probability"

# Each is the rule, the operator, the argument, the first bad element, and how many there are.
EXCEPTIONS = {
    "grey_levels_as_labels": (LABEL, "cross_entropy_loss", "target", [1, 4, 6], 4),
    "node_beyond_the_graph": (INDEX, "scatter_add_", "index", [5], 1),
    "cold_sampling": (PROBABILITY, "multinomial", "self", [1, 1], 1),
    "logits_as_probabilities": (PROBABILITY, "binary_cross_entropy", "self", [2], 2),
    "offset_beyond_the_bags": ("invalid-offsets", "embedding_bag", "offsets", [1], 1),
    "remainder_by_zero": ("integer-division-by-zero", "fmod", "other", [], 1),
    "slice_of_a_sparse_tensor": (SPARSE, "sparse_coo_tensor", "indices", [0, 1], 1),
    "unknown_token": (INDEX, "embedding", "indices", [1, 1], 1),
    "column_beyond_the_table": (INDEX, "index", "indices[1]", [1], 1),
    "accumulation_beyond_the_table": (INDEX, "index_put_", "indices[0]", [1], 1),
    "padding_as_a_class": (INDEX, "one_hot", "self", [2], 1),
    "label_changed_before_backward": (LABEL, "nll_loss_backward", "target", [1], 1),
}
CRASHES = {
    "lowest_by_minus_one": ("integer-division-overflow", "div", "self", [1, 0], 1),
    "wild_sparse_index": (SPARSE, "to_dense", "self.indices", [1, 1], 1),
    "wild_row_start": (SPARSE, "to_sparse", "self.crow_indices", [0], 1),
    "no_bags": ("invalid-offsets", "embedding_bag", "offsets", None, 0),
    "wild_ctc_label": (LABEL, "ctc_loss", "targets", [0, 1], 1),
    "too_few_pool_indices": (
        "too-few-indices",
        "max_pool3d_with_indices_backward",
        "indices",
        None,
        0,
    ),
}
ON_A_GPU = [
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
RULES = {rule for rule, *_ in [*EXCEPTIONS.values(), *CRASHES.values()]}


def reports(device, names, *options, debugger=GDB):
    """The JSON report of each of these failures, which all happen in one run."""
    program = [sys.executable, PROGRAMS / "bad_values.py", device]
    return reports_of_cases(program, names, *options, debugger=debugger)


def answer(report):
    """The report's verdict, in the form of the tables above. No other value may be blamed."""
    finding, *others = report["findings"]
    assert not RULES & {other["rule"] for other in others}
    assert finding["severity"] == "error" and finding["operator"] == report["operator"]["name"]
    operator = finding["operator"].removeprefix("aten::")
    return finding["rule"], operator, finding["field"], finding["index"], finding["count"]
