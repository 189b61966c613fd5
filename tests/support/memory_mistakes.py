"""The right answers to the cases of programs/mistakes.py, on any device."""

OUTSIDE, UNWRITTEN = "out-of-bounds-access", "unwritten-elements"

# Each is the rule, the operator, the argument, the element, and words of the message.
FAULTS = {
    "write_past_end": (
        *(OUTSIDE, "double", "", [1000]),
        ["just past the end of its output, float32[1000]", "made by aten::empty, in the same call"],
    ),
    "read_past_end": (
        *(OUTSIDE, "double", "x", [1000]),
        [" read ", "just past the end of x, float32[1000]", "made by aten::ones, at "],
    ),
    "expanded_input": (OUTSIDE, "double", "x", None, ["the likely cause is its strides, [0, 1]"]),
    "use_after_free": (
        *("use-after-free", "recall", "", None),
        ["float32[1000]", "made by aten::ones, at ", "it was freed at "],
    ),
}
FOUND_BY_THE_AGENT = {
    "write_into_padding": (
        *(OUTSIDE, "double", "", [1001]),
        ["mistakes::double wrote 4 bytes just past the end of its output, float32[1001]"],
    ),
    "write_before_start": (OUTSIDE, "double", "", [-2], ["wrote 8 bytes just before the start"]),
    "write_far_before_start": (OUTSIDE, "double", "", [-100], ["32 bytes, 368 bytes before the"]),
    "write_by_adding": (OUTSIDE, "add", "", [3], ["wrote 4 bytes just past the end"]),
    "write_by_adding_doubles": (OUTSIDE, "add", "", [3], ["wrote 8 bytes just past the end"]),
    "write_far_by_adding_doubles": (OUTSIDE, "add", "", [-100], ["wrote 8 bytes, 792 bytes"]),
    "dangling_result": (
        *("dangling-result", "borrow", "", None),
        ["returned float32[1000]", "memory that has been freed", "a tensor made by aten::add"],
    ),
    "changed_input": (
        *("changed-input", "scribble", "scratch", [2, 1]),
        ["it changed 3 elements; the first is [2, 1], now 2"],
    ),
    "unwritten_in_a_sum": (
        *(UNWRITTEN, "root", "", [0, 7]),
        ["left 2 elements unwritten in its output", "reached Python, through ", "aten::sum"],
    ),
    "unwritten_in_a_list": (UNWRITTEN, "root_into", "out", [0, 7], ["reached Python"]),
    "unwritten_in_the_loss": (UNWRITTEN, "root", "", [0, 7], ["reached the loss"]),
    "unwritten_in_a_gradient": (UNWRITTEN, "root", "", [0, 7], ["reached means.grad"]),
    "unwritten_in_a_rank": (UNWRITTEN, "root", "", [0, 7], ["Python, through aten::argmax"]),
    "unwritten_in_a_mask": (UNWRITTEN, "root", "", [0, 7], ["through aten::mul -> aten::gt"]),
    "unwritten_in_a_file": (UNWRITTEN, "root", "", [0, 7], ["reached torch.save or pickle"]),
    "many_unwritten": (UNWRITTEN, "root", "", [5, 21], [f"left {2995 * 327:,} elements"]),
    "unwritten_integers": (UNWRITTEN, "counts", "", [7], ["left 3 elements"]),
}
# Only the CPU's arithmetic keeps the pattern of a NaN.
READS_OF_A_MARGIN = {
    "read_before_start": (
        OUTSIDE,
        "double",
        "x",
        [-1],
        ["read 4 bytes just before the start of x"],
    ),
    "read_from_padding": (OUTSIDE, "double", "x", [1001], ["read 4 bytes just past the end of x"]),
}
ANSWERS = {**FAULTS, **READS_OF_A_MARGIN, **FOUND_BY_THE_AGENT}


def check(report, case):
    rule, operator, argument, index, phrases = ANSWERS[case]
    finding = report["findings"][0]
    assert (finding["rule"], finding["severity"], finding["field"]) == (rule, "error", argument)
    assert report["operator"]["name"] == f"mistakes::{operator}"
    assert index in (None, finding["index"])
    assert [phrase for phrase in phrases if phrase not in finding["message"]] == []
