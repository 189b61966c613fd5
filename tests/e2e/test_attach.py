"""gdb-torch attach, its refusals, and what Python code can ask of a debugger."""

import ctypes

import pytest

from tests.support.debugger import Debugger
from tests.support.environment import GDB, GDB_TORCH
from tests.support.processes import ex_options, run, succeed, waiting_for_debugger

ATTACH = [*GDB_TORCH, "attach", "--debugger", GDB, "--batch"]


def test_attach_runs_to_a_breakpoint_and_leaves_the_program_running(failing):
    with waiting_for_debugger(failing, "ops.check_rows(points, 2); print(input())") as process:
        commands = ex_options("print points", "torch-bt")
        output = succeed(*ATTACH, "-b", "errors::check_rows", *commands, process.pid)
        assert "= Tensor float32[2, 3] cpu {0, 1, 2" in output and "python  <module>" in output
        assert process.communicate("unharmed\n", timeout=60)[0] == "True\nunharmed\n"


def test_cuda_gdb_attaches_to_a_process_without_cuda(cuda_gdb_path):
    with waiting_for_debugger(after="input()") as process:
        output = succeed(*ATTACH, "--debugger", cuda_gdb_path, *ex_options("torch-bt"), process.pid)
        assert "python  wait_for_debugger" in output and process.poll() is None


def test_cuda_gdb_runs_on_to_a_stop_after_it_attaches(cuda_gdb_path):
    with waiting_for_debugger(
        after="import time; time.sleep(1); gdb_torch.breakpoint(); print(input())"
    ) as process:
        commands = ex_options("continue", "torch-why")
        output = succeed(*ATTACH, "--debugger", cuda_gdb_path, *commands, process.pid)
        assert output.count("stopped: gdb_torch.breakpoint()") == 2
        assert process.communicate("unharmed\n", timeout=60)[0] == "True\nunharmed\n"


def refused(pid, **options):
    finished = run(*ATTACH, pid, **options)
    assert finished.returncode == 2 and finished.stdout.count("\n") == 1, finished.stdout
    return finished.stdout


def test_no_such_process():
    assert "there is no such process" in refused(2**22 + 1)


def test_a_process_that_is_traced_already():
    with waiting_for_debugger() as process, Debugger("-p", process.pid, source=False) as gdb:
        assert f"process {gdb.process.pid} is tracing it already" in refused(process.pid)


def test_a_real_refusal_is_explained():
    def give_up_tracing_rights():
        for capability in range(41):
            ctypes.CDLL(None).prctl(24, capability, 0, 0, 0)  # PR_CAPBSET_DROP, for root.

    undumpable = "import ctypes, time; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)"
    with waiting_for_debugger(undumpable) as process:
        assert '"gdb-torch run"' in refused(process.pid, preexec_fn=give_up_tracing_rights)


@pytest.mark.parametrize("content", [b"", b"\x7fELF\2\1\1" + bytes(9) + b"\4\0\x3e\0" + bytes(9)])
def test_a_file_that_is_no_usable_core(tmp_path, content):
    (tmp_path / "core").write_bytes(content)
    finished = run(*GDB_TORCH, "core", "--batch", tmp_path / "core")
    assert finished.returncode == 2 and finished.stdout.count("\n") == 1
