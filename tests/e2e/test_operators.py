"""Every failure names its operator and that operator's arguments, from the agent's log."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.environment import GDB, GDB_TORCH
from tests.support.paths import PROGRAMS
from tests.support.processes import debug, ex_options, last_json, run, succeed

CASES = ["built_in", "with_a_list", "in_backward", "in_an_extension", "in_a_thread"]
AT_THE_FIRST_STOP = [
    "torch-tensor-repr input[1]",
    "torch-tensor-repr weight[0, :2]",
    "torch-tensor-repr call.weight[0, :2]",
    "torch-tensor-repr bias",
    "gcore first.core",
]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, rasterizer):
    folder = tmp_path_factory.mktemp("operators")
    commands = ex_options(*AT_THE_FIRST_STOP, *["torch-why --json", "continue"] * len(CASES))
    program = [sys.executable, PROGRAMS / "calling.py", rasterizer]
    options = ["--debugger", GDB, "--batch", "--catch", "--type c10::Error", *commands]
    ended = run(*GDB_TORCH, "run", *options, "--", *program, cwd=folder, stderr=subprocess.PIPE)
    ended.core = folder / "first.core"
    yield ended
    ended.core.unlink(missing_ok=True)


@pytest.fixture(scope="module")
def operators(finished):
    found = [json.loads(line) for line in finished.stdout.splitlines() if line.startswith("{")]
    assert len(found) == len(CASES), finished.stdout + finished.stderr
    return {case: report["operator"] for case, report in zip(CASES, found)}


def arguments(operator):
    return {argument["name"]: argument for argument in operator["arguments"]}


def test_the_operator_is_the_one_that_python_called(operators):
    linear = operators["built_in"]
    assert (linear["name"], linear["kind"]) == ("aten::linear", "operator")
    assert linear["callees"][-1] == "aten::mm" and linear["callers"] == []
    assert (linear["called_at"]["function"], linear["called_at"]["line"]) == ("built_in", 15)
    assert list(arguments(linear)) == ["input", "weight", "bias"]
    first = arguments(linear)["input"]
    assert (first["dtype"], first["shape"], first["device"]) == ("float32", [2, 3], "cpu")
    assert (first["statistics"], first["variable"]) == ("min 0, max 5", "left")
    assert arguments(linear)["weight"]["variable"] == ""


def test_each_tensor_of_a_list_is_an_argument(operators):
    given = arguments(operators["with_a_list"])
    assert list(given) == ["tensors[0]", "tensors[1]", "dim"]
    assert given["tensors[1]"]["statistics"] == "8 NaN" and given["dim"]["value"] == 0


def test_a_node_of_the_backward_pass(operators):
    node = operators["in_backward"]
    assert (node["name"], node["kind"]) == ("ExpBackward0", "autograd")
    assert node["called_at"]["function"] == "in_backward"
    assert arguments(node)["grads[0]"]["shape"] == [3]


def test_a_function_of_a_pybind11_module(operators):
    function = operators["in_an_extension"]
    assert function["name"] == "tiny_rasterizer._C.rasterize_gaussians"
    assert function["kind"] == "function"
    assert [2000, 2] in [argument["shape"] for argument in function["arguments"]]


def test_each_thread_has_its_own_calls(operators):
    assert operators["in_a_thread"]["name"] == "aten::dot"
    assert [each["shape"] for each in operators["in_a_thread"]["arguments"]] == [[2], [7]]


def test_the_tensor_commands_take_the_arguments_names(finished):
    assert "input[1]:\ntensor([3., 4., 5.])" in finished.stdout
    assert " weight[0, :2]:\ntensor([1., 1.])" in finished.stdout
    assert "call.weight[0, :2]:\ntensor([2., 2.])" in finished.stdout
    assert "the operator's argument is call.weight" in finished.stderr
    assert "<bias is None>" in finished.stdout


def test_a_core_gives_the_same_operator(finished, operators):
    options = ["--debugger", GDB, "--batch", *ex_options("torch-why --json")]
    in_core = last_json(succeed(*GDB_TORCH, "core", *options, finished.core))["operator"]
    assert in_core == operators["built_in"]


HEALTHY = """
import gc, os, weakref, torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1))
x = torch.randn(4, 8, requires_grad=True)
x.register_hook(lambda grad: seen.append(grad.data_ptr()))
seen = []
with torch.profiler.profile() as profile:
    model(x).sum().backward()
temporary = torch.ones(5)
watched = weakref.ref(temporary)
gc.disable()
temporary.exp()
del temporary
if not (child := os.fork()):
    os._exit(int(torch.ones(3).sum()))
stolen = seen == [x.grad.data_ptr()]
events = sorted({event.name for event in profile.events()})
print("result", x.grad.tolist(), stolen, watched(), os.waitpid(child, 0)[1], events)
"""


def test_the_log_changes_no_result_and_no_lifetime():
    def result(output):
        return next(line for line in output.splitlines() if line.startswith("result"))

    alone = result(succeed(sys.executable, "-c", HEALTHY))
    logged = debug(script=HEALTHY)
    assert result(logged.stdout) == alone and " None " in alone
    assert logged.returncode == 0 and "error:" not in logged.stdout


def test_an_exception_that_ends_the_program_has_its_cause(tmp_path):
    script = tmp_path / "lookup.py"
    script.write_text(
        "import torch\n"
        "batch = {'ids': torch.tensor([[1, 2], [3, 9]])}\n"
        "model = torch.nn.Embedding(9, 4)\n"
        "model(batch['ids'])\n"
    )
    output = debug("--report", tmp_path, script=script, cwd=tmp_path).stdout
    assert "error: index out of range in aten::embedding, called at lookup.py:4\n" in output
    assert "cause: indices[1, 1] is 9, but weight has 9 rows" in output
    assert "in Python, that is batch['ids'][1, 1]" in output
    failure = json.loads((tmp_path / "rank-0.json").read_text())["failure"]
    assert failure["operator"]["name"] == "aten::embedding"
    assert (failure["findings"][0]["index"], failure["findings"][0]["value"]) == ([1, 1], 9)
    assert "cause: indices[1, 1] is 9" in run(*GDB_TORCH, "report", tmp_path).stdout


def test_with_no_compiler_the_stack_still_names_the_operator(tmp_path):
    environment = {**os.environ, "CXX": "no-such-compiler", "GDB_TORCH_CACHE": str(tmp_path)}
    script = "import torch; torch.ones(2).dot(torch.ones(7))"
    output = debug(*ex_options("torch-why --json"), script=script, env=environment).stdout
    assert output.count("there is no C++ compiler (no-such-compiler)") == 1
    operator = last_json(output)["operator"]
    assert (operator["name"], operator["arguments"]) == ("at::_ops::dot", [])
