"""The right answers to the cases of programs/strays.py on a GPU, and the way to run one."""

import sys

from tests.support.compiling import nvcc
from tests.support.environment import GDB_TORCH
from tests.support.paths import PROGRAMS
from tests.support.processes import ex_options, last_json, run, succeed

# For each case: the rule, the operator, the argument, and words of the message.
ANSWERS = {
    "wild_element": (
        *("index-out-of-range", "strays::pick", "picks"),
        "pick_kernel read table at picks[13, 7], which is 274877906944 (2^38)",
    ),
    "wild_row": ("index-out-of-range", "strays::pick", "picks", "but table has 50 rows"),
    "wild_write": (
        *("index-out-of-range", "strays::put", "picks"),
        "put_kernel wrote table at picks[13, 7], which is 987654321012, but table has 50 elements\n"
        "that was block (6,0,0), thread (13,0,0)",
    ),
    "host_pointer": ("host-pointer-on-the-device", "strays::pick", "table", "which is on cpu"),
    "misaligned": (
        *("misaligned-access", "strays::double_by_fours", "values"),
        "16 bytes at byte 0 of values, float32[199], an address that is no multiple of 16",
    ),
    "too_little_shared_memory": (
        *("shared-memory-overrun", "strays::swap_pairs", ""),
        "swap_pairs_kernel wrote past its shared memory, of which the launch gave 512 bytes\n"
        "if all the block's threads run that instruction, it needs at least 4,096 bytes",
    ),
    "freed_storage": ("freed-storage", "aten::add_", "self", ", float32[8, 16], views"),
    "in_a_graph": ("index-out-of-range", "aten::index_select", "index", "index[11] is -3"),
    "in_triton": ("32-bit-offset-overflow", "first_column", "image", "from row 32,768"),
}


def build_strays(folder, *more_flags):
    """The program's command, without its case."""
    library = folder / "strays.so"
    flags = ["-shared", "-Xcompiler", "-fPIC", "-lineinfo", "-arch=native", *more_flags]
    succeed(nvcc(), *flags, "-o", library, PROGRAMS / "strays.cu")
    return [sys.executable, PROGRAMS / "strays.py", library, "cuda"]


def report_of(*program, options=()):
    commands = ex_options("torch-why --json")
    finished = run(*GDB_TORCH, "run", "--batch", *options, *commands, "--", *program)
    print(finished.stdout)
    assert finished.returncode == 1
    return last_json(finished.stdout)


def check(report, case):
    rule, operator, argument, words = ANSWERS[case]
    finding = report["findings"][0]
    assert (finding["rule"], finding["severity"], finding["field"]) == (rule, "error", argument)
    assert words in finding["message"] and report["operator"]["name"] == operator
    assert report["operator"]["called_at"]["function"] == case
