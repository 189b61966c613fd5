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


def strays():
    library = built("strays.so", "-shared", "-fPIC", "-O1", "-xc", PROGRAMS / "strays.c")
    return [sys.executable, PROGRAMS / "strays.py", library, "cpu"]


@pytest.fixture(scope="module")
def debugged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("addresses")
    commands = ex_options(*["torch-why --json", "continue"] * len(ANSWERS))[:-2]
    program = [*strays(), *ANSWERS]
    command = [*GDB_TORCH, "run", "--debugger", GDB, "--batch", *commands, "--", *program]
    output = run(*command, cwd=folder, stderr=subprocess.PIPE).stdout.replace(str(folder), "FOLDER")
    found = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert len(found) == len(ANSWERS), output
    return {**dict(zip(ANSWERS, found)), "text": output}


@pytest.fixture(scope="module")
def held(tmp_path_factory):
    folder = tmp_path_factory.mktemp("addresses")
    found = held_reports(strays(), list(ANSWERS), cwd=folder)
    return json.loads(json.dumps(found).replace(str(folder), "FOLDER"))


def check(report, case, severity, words):
    rule, operator, argument, _ = ANSWERS[case]
    finding = report["findings"][0]
    assert (finding["rule"], finding["severity"], finding["field"]) == (rule, severity, argument)
    assert words in finding["message"]
    assert report["operator"]["name"] == operator
    assert report["operator"]["called_at"]["function"] == case


@pytest.mark.parametrize("case", ANSWERS)
def test_the_cause_of_a_fault(debugged, case):
    check(debugged[case], case, "error", ANSWERS[case][-1])


@pytest.mark.parametrize("case", ANSWERS)
def test_the_cause_with_no_debugger(held, case):
    """Only a debugger has the native frames, and an address that Linux does not give."""
    lesser = {
        "no_address_at_all": ("warning", "picks[13, 7] is 36028797018963968 (2^55)"),
        "endless_recursion": ("error", "has used all"),
    }
    check(held[case], case, *lesser.get(case, ("error", ANSWERS[case][-1])))


def test_an_index_is_given_as_numbers_too(debugged, held):
    for reports in (debugged, held):
        finding = reports["wild_row"]["findings"][0]
        assert (finding["index"], finding["value"]) == ([13, 7], -123456789012)


def test_the_place_is_the_kernel_and_no_line_is_enormous(debugged):
    assert debugged["freed_storage"]["stack"][0]["function"] == "at::native::add_kernel"
    assert max(len(frame["function"]) for frame in debugged["freed_storage"]["stack"]) < 200
    assert max(len(line) for line in debugged["text"].splitlines() if line[:1] != "{") < 400
