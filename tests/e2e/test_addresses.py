"""A faulting address is related to the tensors, the files and the stack around it."""

import json
import subprocess
import sys

import pytest

from tests.support.compiling import built
from tests.support.environment import GDB, GDB_TORCH
from tests.support.paths import PROGRAMS
from tests.support.processes import ex_options, run
from tests.support.standing_by import held_reports

# For each case: the rule, the operator, the argument, and words of the message.
ANSWERS = {
    "wild_element": (
        *("index-out-of-range", "strays::pick", "picks"),
        "it read table at picks[13, 7], which is 274877906944 (2^38), but table has 50 elements",
    ),
    "wild_row": (
        *("index-out-of-range", "strays::pick", "picks"),
        "picks[13, 7], which is -123456789012, but table has 50 rows",
    ),
    "no_address_at_all": ("index-out-of-range", "strays::pick", "picks", "(2^55)"),
    "wrapped_offset": (
        *("32-bit-offset-overflow", "strays::read_row", "image"),
        f"wraps from row 32,768\nit read element {(2**15 + 3) * 2**16 - 2**32:,} in place of",
    ),
    "past_the_end": (
        *("out-of-bounds-access", "strays::fill", "out"),
        "it wrote just past the end of out, float32[100], where element 100",
    ),
    "released_memory": ("tensor-without-memory", "strays::fill", "out", "is not mapped"),
    "read_only_file": (
        *("write-to-read-only-memory", "strays::fill", "out"),
        "a read-only mapping of FOLDER/weights.bin",
    ),
    "truncated_file": (
        *("truncated-file", "strays::fill", "out"),
        "FOLDER/weights.bin, at byte 4,096; the file now has only 4,096 bytes",
    ),
    "endless_recursion": ("stack-overflow", "strays::recurse", "", "recursing in descend"),
    "freed_storage": (
        *("freed-storage", "aten::add_", "self"),
        "tail, float32[8, 16], views a storage that was resized to 0 bytes; it needs 640",
    ),
}


@pytest.fixture(scope="module", params=["run", "standby"])
def reports(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("addresses")
    library = built("strays.so", "-shared", "-fPIC", "-O1", "-xc", PROGRAMS / "strays.c")
    if request.param == "standby":
        program = [sys.executable, PROGRAMS / "strays.py", library, "cpu"]
        held = held_reports(program, list(ANSWERS), cwd=folder)
        return {**json.loads(json.dumps(held).replace(str(folder), "FOLDER")), "is_held": True}
    commands = ex_options(*["torch-why --json", "continue"] * len(ANSWERS))[:-2]
    program = [sys.executable, PROGRAMS / "strays.py", library, "cpu", *ANSWERS]
    command = [*GDB_TORCH, "run", "--debugger", GDB, "--batch", *commands, "--", *program]
    output = run(*command, cwd=folder, stderr=subprocess.PIPE).stdout.replace(str(folder), "FOLDER")
    found = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert len(found) == len(ANSWERS), output
    return {**dict(zip(ANSWERS, found)), "text": output}


@pytest.mark.parametrize("case", ANSWERS)
def test_the_cause_of_a_fault(reports, case):
    rule, operator, argument, words = ANSWERS[case]
    if "is_held" in reports and case == "no_address_at_all":
        pytest.skip("only a debugger can work out an address that Linux does not give")
    if "is_held" in reports and case == "endless_recursion":
        words = "has used all"  # Only a debugger has the native frames.
    finding = reports[case]["findings"][0]
    assert (finding["rule"], finding["severity"], finding["field"]) == (rule, "error", argument)
    assert words in finding["message"]
    assert reports[case]["operator"]["name"] == operator
    assert reports[case]["operator"]["called_at"]["function"] == case


def test_an_index_is_given_as_numbers_too(reports):
    finding = reports["wild_row"]["findings"][0]
    assert (finding["index"], finding["value"]) == ([13, 7], -123456789012)


def test_the_place_is_the_kernel_and_no_line_is_enormous(reports):
    if "is_held" in reports:
        pytest.skip("only a debugger has the native frames")
    assert reports["freed_storage"]["stack"][0]["function"] == "at::native::add_kernel"
    assert max(len(frame["function"]) for frame in reports["freed_storage"]["stack"]) < 200
    assert max(len(line) for line in reports["text"].splitlines() if line[:1] != "{") < 400
