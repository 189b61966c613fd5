"""The right answers to the cases of programs/nans.py, on any device."""

# Each is the operator, the element, and words of the message.
ANSWERS = {
    "log_of_a_negative": (
        *("aten::log", [3, 7]),
        ["aten::log made NaN at [3, 7], because ", "[3, 7] is -2", "reached the loss"],
    ),
    "zero_by_zero": ("aten::div", [2, 0], ["divided 0 by 0 at [2, 0]", "the last is [2, 3]"]),
    "overflow_in_half": ("aten::exp", [5], ["aten::exp made Inf at [5], because ", "[5] is 12"]),
    "masked_root": (
        *("SqrtBackward0", [7]),
        ["sqrt's backward divided 0 by NaN at [7], because x[7] is -1", "the last is [500]"],
    ),
    "root_of_zero": (
        "SqrtBackward0",
        [0],
        ["sqrt's backward divided 1 by 0 at [0], which made Inf"],
    ),
    "in_the_data": (None, [1, 2], ["NaN came with the data: ", "float32[4, 3], had it at [1, 2]"]),
    "row_with_no_keys": ("aten::softmax", [0, 0], ["its input had -Inf, from aten::masked_fill"]),
    "after_a_harmless_one": ("aten::acos", [0], ["aten::acos made NaN at [0]", "is -1.5"]),
    "optimiser_with_no_epsilon": ("aten::_foreach_addcdiv_", [2], ["made NaN at [2]"]),
    "in_an_extension": ("nans::roots", [1], ["made NaN at [1], where ", "[1] is -4"]),
    "scaler_that_never_recovers": ("SqrtBackward0", [0], ["has skipped 30 steps in a row"]),
}


def check(report, case):
    operator, index, phrases = ANSWERS[case]
    finding = report["findings"][0]
    assert (finding["severity"], finding["index"]) == ("error", index)
    assert finding["rule"] == ("first-nan" if operator else "non-finite-data")
    assert operator in (None, report["operator"]["name"])
    assert report["operator"]["called_at"]["function"] == case
    assert [phrase for phrase in phrases if phrase not in finding["message"]] == []
