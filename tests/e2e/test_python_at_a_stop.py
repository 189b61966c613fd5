"""A program that an exception ends is held with its variables, and then ends as it would have."""

import json
import os
import sys
import textwrap

import pexpect

from tests.support.environment import GDB, GDB_TORCH
from tests.support.processes import debug, ex_options

PROGRAM = """
    import atexit, torch
    atexit.register(print, "the exit handler has run")
    log = open("log.txt", "w")
    log.write("unflushed")
    model = torch.nn.Embedding(4, 2)
    def train(token_ids):
        return model(token_ids + 1)
    train(torch.tensor([1, 3]))
"""


def environment():
    """With the quick import of torch, Python would never close the program's file."""
    return {
        name: text for name, text in os.environ.items() if name != "GDB_TORCH_TEST_QUICK_IMPORT"
    }


def test_commands_see_the_exceptions_frames_and_nothing_is_lost(tmp_path):
    commands = ["torch-bt --json", "torch-tensors --json", "torch-eval --json token_ids.max() + 1"]
    finished = debug(
        *ex_options(*commands, "torch-why --json"), script=PROGRAM, cwd=tmp_path, env=environment()
    )
    lines = finished.stdout.splitlines()
    stack, tensors, value, why = (json.loads(line) for line in lines if line.startswith("{"))
    functions = [frame["function"] for frame in stack["frames"]]
    assert functions[0] == "embedding" and functions[-2:] == ["train", "<module>"]
    assert "call.indices" in [each["name"] for each in tensors["call"]["tensors"]]
    assert value == {"repr": "tensor(4)", "number": 4}
    assert why["findings"][0]["operator"] == "aten::embedding"
    assert finished.returncode == 1 and "the exit handler has run" in finished.stdout
    assert (tmp_path / "log.txt").read_text() == "unflushed"


def test_the_python_prompt_on_a_terminal_and_quitting_at_the_hold(tmp_path):
    program = [sys.executable, "-c", textwrap.dedent(PROGRAM)]
    command = [*GDB_TORCH, "run", "--debugger", GDB, "--", *program]
    options = {"encoding": "utf-8", "timeout": 120, "cwd": tmp_path, "env": environment()}
    with pexpect.spawn(command[0], command[1:], **options) as terminal:

        def type_at(prompt, keys, wanted):
            terminal.expect_exact(prompt)
            terminal.send(keys)
            terminal.expect_exact(wanted)

        terminal.expect_exact("the program is held after its exception")
        type_at("(gdb) ", "torch-python\r", "these are copies")
        type_at(">>> ", "token_i\t.toli\t() + [model.num_emb\t]\r", "[1, 3, 4]")
        type_at(">>> ", "\x10 * 2\r", "[1, 3, 4, 4]")  # Ctrl-P brings back the last line.
        type_at(">>> ", "kept = 40\r", "\n")
        type_at(">>> ", "half", "half")
        type_at("", "\x03", "KeyboardInterrupt")
        type_at(">>> ", "kept + 2\r", "42")
        type_at(">>> ", "models = [model]\r", "\n")
        type_at(">>> ", "models[0].embedding_d\t * _\r", "84")
        type_at(">>> ", "\x04", "\n")
        type_at("(gdb) ", "quit\r", "the exit handler has run")
        terminal.expect(pexpect.EOF)
    assert (tmp_path / "log.txt").read_text() == "unflushed"
