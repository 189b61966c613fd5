"""Breakpoints on Python's lines, on operators and on modules, in one run of one program."""

import os
import re
import sys

from tests.support.environment import GDB_TORCH
from tests.support.paths import PROGRAMS
from tests.support.processes import ex_options, last_json, run

PROGRAM = PROGRAMS / "stopping.py"
WHY = "torch-why --json"


def line(comment):
    lines = PROGRAM.read_text().splitlines()
    return next(at for at, text in enumerate(lines, 1) if text.endswith(f"# {comment}"))


def at(comment):
    return f"stopping.py:{line(comment)}"


# Each part begins where the one before it has left the program.
PARTS = {
    "first": [WHY],
    "refused": [f"torch-break {each}" for each in ("stopping.py:2", "absent.py:1")],
    "condition": [f"break {at('first of the loop')} if turn == 2", "continue", WHY],
    "no module": ["torch-break model[7]", "torch-break model[0].fc.weight"],
    "next": ["torch-next", WHY],
    "module": ["torch-break model[1] if step == 3 and x.shape[0] == 2", "continue", WHY],
    "long statement": [f"break {at('of many lines')}", "continue", "continue", WHY],
    "backward": [f"tbreak {at('in backward')}", "continue", WHY, "info breakpoints"],
    "with": [f"break {at('a with')}", "continue", "continue", WHY],
    "ignored": [f"break {at('first of the loop')}", "ignore $bpnum 4", "continue", WHY],
    "operator": ["torch-break aten::addmm if mat1.min() == 12", "continue", WHY],
    "result": ["torch-finish", "torch-eval --json (result - mat1 @ mat2 - call.self).abs().max()"],
    "own self": ["torch-break aten::addmm if self.dim() == 1 and step == 13", "continue", WHY],
    "gdb's condition": ["torch-break aten::addmm if $torch_dim(self) == 1", "continue", WHY],
    "outwards": ["torch-finish", "torch-finish", "torch-finish"],
    "function of autograd": ["break Doubled.backward", "enable once $bpnum", "continue", WHY],
    "once": ["info breakpoints"],
    "dotted path": ["torch-break model.2.fc", "continue", WHY],
    "disabled": ["break aten::addmm", "disable $bpnum", "break AddmmBackward0", "continue", WHY],
    "late step": ["break aten::addmm if step == 290", "continue", WHY],
    "bad condition": ["break aten::addmm if absent > 0", "continue"],
    "thrown": ["break aten::mv", "continue", "torch-finish", "torch-next", WHY],
    "awaited": [f"break {at('before a wait')}", "continue", "torch-next", WHY],
    "after recursion": [f"break {at('after a recursion')}", "continue", WHY],
    "later condition": [f"break {at('after a library')}", "condition $bpnum x > 1", "continue"],
    "still enabled": ["torch-eval x"],
    "thread": [f"break {at('in a thread')} if number == 42", "continue", "torch-eval number"],
    "into C++": [f"break {at('before the extension')}", "continue", "torch-step", "torch-bt"],
    "out of C++": ["torch-finish", "torch-eval tuple(result[1].shape)"],
    "never": ["break aten::conv2d", f"break {at('in a thread')}", "continue"],
}


def _clearing(commands):
    return [] if commands == ["info breakpoints"] else ["delete"]


def run_parts(debugger, device, rasterizer):
    commands = [
        each
        for name, own in PARTS.items()
        for each in (f"echo \\n<{name}>\\n", *_clearing(own), *own)
    ]
    options = ["--debugger", debugger, "--batch", "-b", at("before torch"), *ex_options(*commands)]
    paths = os.pathsep.join([str(rasterizer), os.environ.get("PYTHONPATH", "")])
    program = [sys.executable, PROGRAM, device]
    finished = run(
        *GDB_TORCH, "run", *options, "--", *program, env={**os.environ, "PYTHONPATH": paths}
    )
    assert finished.returncode == 0 and "internal error" not in finished.stdout, finished.stdout
    assert "Traceback" not in finished.stdout, finished.stdout
    _, *pieces = re.split(r"\n<([\w +']+)>\n", finished.stdout)
    return dict(zip(pieces[::2], pieces[1::2]))


def place_in(output):
    context = last_json(output)["context"]
    return int(context["line"].rpartition(":")[2]), context["module"], context["step"]


class BreakpointTests:
    def test_a_line_before_torch_is_imported(self, parts):
        assert place_in(parts["first"])[0] == line("before torch")
        assert "starting\n" in parts["condition"]

    def test_what_cannot_be_set_is_refused(self, parts):
        assert "line 2 of stopping.py has no code; line 3 is the next" in parts["refused"]
        assert "no absent.py is in or below" in parts["refused"]
        assert "index 7 is out of range for model" in parts["no module"]
        assert "model[0].fc.weight is of type Parameter, not an nn.Module" in parts["no module"]

    def test_a_condition_on_a_variable_and_the_next_line(self, parts):
        assert place_in(parts["condition"]) == (line("first of the loop"), "", 2)
        assert place_in(parts["next"]) == (line("a with"), "", 2)

    def test_a_module_stops_at_the_first_line_of_its_forward(self, parts):
        assert place_in(parts["module"]) == (line("of many lines") - 1, "model[1]", 3)

    def test_a_statement_stops_once_each_time_that_it_runs(self, parts):
        assert place_in(parts["long statement"]) == (line("of many lines"), "model[2]", 3)
        assert place_in(parts["with"]) == (line("a with"), "", 5)

    def test_other_threads_stop_too(self, parts):
        assert last_json(parts["backward"])["python"][0]["line"] == line("in backward")
        assert parts["thread"].split()[-1] == "42"

    def test_the_debuggers_own_commands_apply(self, parts):
        assert "No breakpoints" in parts["backward"]
        assert place_in(parts["ignored"])[2] == 10
        assert last_json(parts["disabled"])["operator"]["name"] == "AddmmBackward0"

    def test_an_operator_inside_another_and_its_result(self, parts):
        assert place_in(parts["operator"])[1:] == ("model[0].fc", 12)
        assert last_json(parts["operator"])["operator"]["name"] == "aten::addmm"
        assert re.search(r"result +float32\[2, 4\]", parts["result"])
        assert last_json(parts["result"])["number"] < 0.05  # A GPU may use TF32.

    def test_an_operators_argument_comes_first_in_its_condition(self, parts):
        assert place_in(parts["own self"])[1:] == ("model[0].fc", 13)
        assert place_in(parts["gdb's condition"])[1:] == ("model[1].fc", 13)
        assert "cannot evaluate" not in parts["own self"] + parts["gdb's condition"]

    def test_finishing_goes_outwards_and_then_is_refused(self, parts):
        assert re.findall(r"stopped: the end of (\S+)", parts["outwards"]) == [
            "aten::addmm",
            "aten::linear",
        ]
        assert "no operator or extension is running" in parts["outwards"]

    def test_other_forms_of_a_path(self, parts):
        assert last_json(parts["function of autograd"])["python"][0]["line"] == line("in backward")
        assert re.search(r"breakpoint +dis +n ", parts["once"])
        assert place_in(parts["dotted path"])[1] == "model[2].fc"

    def test_the_next_line_after_a_throw_and_after_a_wait(self, parts):
        assert "the end of aten::mv, which has thrown" in parts["thrown"]
        assert place_in(parts["thrown"])[0] == line("a handler")
        assert place_in(parts["awaited"])[0] == line("before a wait") + 1

    def test_tracing_comes_back_after_a_recursion_error(self, parts):
        assert "Python had stopped tracing" in parts["after recursion"]
        assert place_in(parts["after recursion"])[0] == line("after a recursion")

    def test_a_later_condition_outlasts_the_loading_of_a_library(self, parts):
        assert parts["still enabled"].split()[-1] == "2"

    def test_the_first_call_of_a_late_step(self, parts):
        assert place_in(parts["late step"])[1:] == ("model[0].fc", 290)

    def test_a_condition_that_cannot_be_evaluated_stops(self, parts):
        assert "no variable absent" in parts["bad condition"]
        assert "stopped: breakpoint" in parts["bad condition"]

    def test_into_an_extension_and_out_of_it(self, parts):
        assert re.search(r"#0 +c\+\+ +\S*rasterize\w* at ", parts["into C++"], re.IGNORECASE)
        assert "(3, 8, 16)" in parts["out of C++"]

    def test_one_that_is_never_hit_is_explained(self, parts):
        assert "ended" in parts["never"] and "never called that operator" in parts["never"]
