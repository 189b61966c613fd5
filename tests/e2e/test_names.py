"""Names and quoted operands are resolved in programs that gdb-torch run starts."""

import glob
import json
import os
import re
import sys

import pytest

from tests.support.debugger import Debugger
from tests.support.environment import GDB_TORCH
from tests.support.processes import debug, ex_options, last_json, run

FRAMES = """
import os, signal, threading
top = 1
unused = [top for top in range(3)]
def outer(argument, kept):
    def inner(own):
        signal.pthread_kill(threading.get_ident(), signal.SIGTRAP)
        return kept
    class Body:
        member = 5
        inner(4)
thread = threading.Thread(target=outer, args=(2, 3))
thread.start()
"""


def other_pythons():
    """Any that the machine has, since each release lays out its frames in another way."""
    patterns = ["~/.pyenv/versions/3.*/bin/python3", "/usr/bin/python3"]
    patterns += filter(None, [os.environ.get("GDB_TORCH_TEST_PYTHONS")])
    found = [path for pattern in patterns for path in glob.glob(os.path.expanduser(pattern))]
    return [path for path in sorted(found) if not re.search(r"/3\.[0-7]\.", path)]


@pytest.mark.parametrize("python", [sys.executable, *other_pythons()])
def test_the_frames_of_each_python(python):
    names = ["top", "argument", "kept", "own", "member"]
    read = "python from gdb_torch.debugger.data import names; "
    read += "print([int(names.evaluate(n)) for n in %r])"
    output = debug(*ex_options(read % names), script=FRAMES, python=python).stdout
    assert "[1, 2, 3, 4, 5]" in output


def test_a_condition_with_a_quoted_operand(types_program):
    place = 'in_round if $torch_has_nan("x[0]") || $torch_has_inf("x[1]")'
    command = [
        *GDB_TORCH,
        "run",
        "--batch",
        "-b",
        place,
        *ex_options("print round"),
        "--",
        types_program,
    ]
    finished = run(*command)
    assert "$1 = 2" in finished.stdout and finished.returncode == 0
    with Debugger(types_program) as gdb:
        for command in ("tbreak stop_here", "run", f"break {place}", "continue"):
            gdb(command)
        assert gdb.print("round") == "2" and "exited normally" in gdb("continue")


def test_a_program_named_like_torch_has_its_own_frame(libtorch_program):
    options = ["--batch", "-b", "stop_here", *ex_options("torch-why --json")]
    why = last_json(run(*GDB_TORCH, "run", *options, "--", libtorch_program).stdout)
    assert why["frame"]["function"] == "stop_here", json.dumps(why)
