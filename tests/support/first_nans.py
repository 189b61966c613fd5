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
    "entropy_of_a_banned_column": ("aten::mul", [0, 0], ["its input had -Inf, from aten::fill_"]),
    "number_filled_in": ("aten::log", [], ["aten::log made NaN, because "]),
    "after_a_harmless_one": ("aten::acos", [0], ["aten::acos made NaN at [0]", "is -1.5"]),
    "optimiser_with_no_epsilon": ("aten::_foreach_addcdiv_", [2], ["made NaN at [2]"]),
    "in_an_extension": ("nans::roots", [1], ["made NaN at [1], where ", "[1] is -4"]),
    "made_in_numpy_by_an_extension": ("numpy_nans::load", [1], ["load made NaN at [1]"]),
    "overflow_in_a_layer": (
        *("aten::linear", [0, 1]),
        ["overflowed float16 at [0, 1], which made Inf from finite", "the loss, as NaN"],
    ),
    "in_code_that_is_freed": ("aten::log", [1], ["aten::log made NaN at [1]"]),
    "given_to_a_determinant": ("aten::sqrt", [0, 1], ["[0, 1] is -1"]),
    "in_a_deep_copy": ("aten::sqrt", [2], ["[2] is -4"]),
    "inside_a_backward_formula": (
        *("AsinBackward0", [1]),
        ["asin's backward made Inf at [1]\n", "that was aten::rsqrt", "which was given 0"],
    ),
    "overflow_as_autocast_casts": ("aten::linear", [0, 0], ["overflowed float16 at [0, 0]"]),
    "overflow_in_a_loss": (
        "aten::mse_loss",
        [],
        ["overflowed float32, which made Inf from finite"],
    ),
    "count_of_zero": ("aten::div", [], ["divided 3 by 0, which made Inf"]),
    "just_past_one": ("aten::acos", [1], ["[1] is 1.0000001"]),
    "beside_a_padding_row": ("aten::log", [2], ["made NaN at [2], because ", "[2] is -3"]),
    "through_running_statistics": ("aten::sqrt", [1, 1], ["[1, 1] is -5"]),
    "learning_rate_of_nan": ("aten::add_", [0], ["was given the number NaN as alpha"]),
    "update_through_data": ("aten::div_", [1], ["made Inf at [1], where other[1] is 0"]),
    "in_complex_numbers": ("aten::div", [1], ["complex64[3], has NaN in 2 parts"]),
    "in_float8": ("aten::to", [2], ["made Inf at [2], because ", "is 70000", "float8_e5m2[3]"]),
    "nan_loss_under_a_scaler": ("aten::rsqrt", [1], ["[1] is -1", "reached the loss"]),
    "root_of_zero_under_a_scaler": ("SqrtBackward0", [1, 0], ["divided 65536 by 0 at [1, 0]"]),
    "scaler_that_never_recovers": ("ToCopyBackward0", [], ["has skipped 30 steps in a row"]),
}


def check(report, case):
    operator, index, phrases = ANSWERS[case]
    finding = report["findings"][0]
    assert (finding["severity"], finding["index"]) == ("error", index)
    assert finding["rule"] == ("first-nan" if operator else "non-finite-data")
    assert operator in (None, report["operator"]["name"])
    assert report["operator"]["called_at"]["function"] in (case, "<lambda>")
    assert report["operator"]["called_at"]["file"].endswith("cell.py") == ("freed" in case)
    assert [phrase for phrase in phrases if phrase not in finding["message"]] == []


# The cases of programs/nan_roots.py, each with lines of its message. Their order matters, because
# they share one count of steps, and a stop inside an optimiser ends that.
ROOTS = {
    "row_of_an_embedding": [
        "the divisor is 0, because model[0].weight[7] is all 0",
        "aten::embedding in model[0] took that row because words[2, 3] is 7, its padding_idx",
    ],
    "run_that_diverges": [
        "that element would be about 2.37e+39, and float32 holds at most 3.4028e+38",
        "  the loss from below 2 before step 21, to at least 5e+36 by step 35",
        "  the gradient of model[0] from below 4 before step 21, to at least 4e+18 by step 35",
    ],
    "run_that_is_steady": [],
    "least_norm_in_half": ["the divisor is 0, because the eps of 1e-12 is 0 in float16"],
    "sample_of_padding": [
        "the divisor is 0, because tokens[1] is all 1, so that sample is all padding",
        "it got to aten::div through aten::ne, aten::to and aten::sum",
    ],
    "mask_with_no_keys": [
        "that row of its input is all -Inf, because keep[1] is all False, "
        "so the mask leaves no position"
    ],
    "constant_row": ["the divisor is 0, because rows[1] is all 2.5"],
    "sum_that_cancels": [],
    "input_that_has_changed": [],
    "input_that_is_overwritten": [],
    "overflow_in_a_convolution": [
        "that element would be about 80,000, and float16 holds at most 65,504"
    ],
    "overflow_in_a_cast": [
        "its input has about -90,000, which is cast to float16, and float16 holds at most 65,504"
    ],
    "overflow_in_a_product": [
        "that element would be about 250,000, and float16 holds at most 65,504"
    ],
    "bad_gradient_before_an_update": [],
    "epsilon_in_half": [
        "the divisor is 0, because Adam's eps of 1e-08 is 0 in float16",
        "model[18], float16[2], has NaN in 1 element",
    ],
}


def check_root(report, case):
    """No other case may claim a cause for a zero, or a growth."""
    finding = report["findings"][0]
    lines = finding["message"].splitlines()
    assert finding["severity"] == "error"
    assert [line for line in ROOTS[case] if line not in lines] == [], lines
    assert ("had been growing" in finding["message"]) == (case == "run_that_diverges")
    assert ("is 0, because" in finding["message"]) == ("is 0, because" in "".join(ROOTS[case]))
