"""Cases A6 and C4: breakpoints, catches and failures in child processes."""

import os
import shutil
import sys

import pexpect
import pytest
from harness import GDB, GDB_TORCH, debug, ex, last_json

PROGRAM = """
import multiprocessing, os, subprocess, sys
{failing}

def work(*_):
    {action}
    return 0

class Data(torch.utils.data.Dataset):
    __getitem__ = work
    def __len__(self): return 2

def start(method):
    child = multiprocessing.get_context(method).Process(target=work)
    child.start()
    child.join()

if __name__ == "__main__":
    if sys.argv[1:]:
        work()
    else:
        {way}
        print("the parent has finished")
"""
WAYS = {
    "system": "os.system(f'cd / && {sys.executable} {__file__} child; true')",
    "subprocess": "subprocess.run([sys.executable, __file__, 'child'], capture_output=True)",
    "spawn": "start('spawn')",
    "fork": "start('fork')",
    "DataLoader": "list(torch.utils.data.DataLoader(Data(), num_workers=2))",
}


@pytest.fixture
def program(failing, tmp_path):
    def write(way, action):
        text = PROGRAM.format(failing=failing, way=WAYS[way], action=action)
        (tmp_path / "train.py").write_text(text)
        return tmp_path / "train.py"

    return write


@pytest.fixture
def debugger(request):
    return request.getfixturevalue("cuda_gdb_path") if request.param == "cuda-gdb" else GDB


@pytest.mark.parametrize(
    ("debugger", "way"),
    [*(("gdb", way) for way in WAYS), ("cuda-gdb", "subprocess"), ("cuda-gdb", "DataLoader")],
    indirect=["debugger"],
)
def test_a6_a_breakpoint_in_a_child(program, debugger, way):
    stops = 2 if way == "DataLoader" else 1
    commands = ex(*["print points", "continue"] * stops)
    script = program(way, "ops.check_rows(points, 2)")
    finished = debug("-b", "errors::check_rows", *commands, script=script, debugger=debugger)
    assert finished.stdout.count("= Tensor float32[2, 3] cpu {0, 1, 2, 3, 4, 5}") == stops
    assert "the parent has finished" in finished.stdout and "never" not in finished.stdout
    assert finished.returncode == 0


@pytest.mark.parametrize(
    ("debugger", "way"), [("gdb", "DataLoader"), ("cuda-gdb", "system")], indirect=["debugger"]
)
def test_c4_a_child_that_crashes_is_the_failure(program, debugger, way):
    script = program(way, "ops.crash(points, 8)")
    finished = debug(*ex("torch-why --json"), script=script, debugger=debugger)
    why = last_json(finished.stdout)
    assert (why["type"], why["frame"]["function"]) == ("SIGSEGV", "errors::crash")
    assert why["python_source"] == ["ops.crash(points, 8)"]
    assert finished.returncode == 1 and "the parent has finished" not in finished.stdout


def test_c4_a_workers_exception_is_traced_from_the_parents_traceback(program):
    output = debug(
        *ex("torch-why --json"), script=program("DataLoader", "ops.check_rows(points, 5)")
    ).stdout
    why = last_json(output)
    assert "Caught IndexError in DataLoader worker" in output
    assert why["frame"]["function"] == "errors::check_rows"
    assert why["how"].startswith(f"thrown in process {why['pid']}")


def test_a_catch_in_a_child(program):
    script = program("fork", "ops.check_rows(points, 5)")
    finished = debug("--catch", "5 rows", *ex("print rows", "continue"), script=script)
    assert "$1 = 5" in finished.stdout and "just before it exited with status 1" in finished.stdout
    assert finished.returncode == 0


def test_unrelated_children_run_untraced(tmp_path):
    (tmp_path / "a.cpp").write_text("int main() { return 3; }")
    script = """
        import os, subprocess
        print(subprocess.check_output("grep TracerPid /proc/self/status; true", shell=True))
        subprocess.check_call(["c++", "a.cpp"])
        raise SystemExit(subprocess.call("./a.out"))
    """
    finished = debug(script=script, cwd=tmp_path)
    assert r"TracerPid:\t0\n" in finished.stdout and finished.returncode == 3


def test_a_child_may_outlive_the_program(tmp_path):
    child = "import time; time.sleep(1); print('still here')"
    script = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {child!r}])"
    assert "still here" in debug(script=script).stdout


def test_children_can_be_left_alone(program):
    script = program("fork", "ops.check_rows(points, 2)")
    output = debug("--children", "none", "-b", "errors::check_rows", script=script).stdout
    assert "was never hit: The program started child processes" in output


def test_under_cuda_gdb_the_users_sitecustomize_and_path_stay(cuda_gdb_path, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('customised')")
    env = {**os.environ, "PYTHONPATH": str(tmp_path), "TMPDIR": str(tmp_path / "tmp")}
    (tmp_path / "tmp").mkdir()
    script = "import sys, sitecustomize; print(sys.path[1], sitecustomize.__file__)"
    output = debug(script=script, debugger=cuda_gdb_path, env=env).stdout
    assert f"customised\n{tmp_path} {tmp_path}/sitecustomize.py" in output
    assert not list((tmp_path / "tmp").glob("gdb-torch*"))


@pytest.mark.parametrize("debugger", ["gdb", "cuda-gdb"], indirect=True)
def test_at_a_terminal(program, debugger):
    script = program("subprocess", "ops.check_rows(points, 2); ops.check_rows(points + 1, 2)")
    options = ["run", "--debugger", shutil.which(debugger), "-b", "errors::check_rows", "--"]
    command = [*map(str, [*GDB_TORCH, *options, sys.executable, script])]
    env = {**os.environ, "TERM": "dumb"}
    with pexpect.spawn(
        command[0], command[1:], encoding="utf-8", timeout=60, env=env, cwd="/"
    ) as terminal:
        for first in "01":
            terminal.expect(r"gdb\) ")
            terminal.sendline("print points")
            terminal.expect(rf"= Tensor float32\[2, 3\] cpu \{{{first}")
            terminal.expect(r"gdb\) ")
            terminal.sendline("continue")
        terminal.expect(r"the parent has finished")
        terminal.expect(r"Inferior 1 .* exited normally")
        terminal.sendline("quit")
        terminal.expect(pexpect.EOF)


def test_a_script_that_runs_one_program_after_another(program, tmp_path):
    script = program("fork", "ops.check_rows(points, int(sys.argv[1]))")
    (tmp_path / "all.sh").write_text(f"for n in 2 3; do {sys.executable} {script} $n; done")
    options = ["-b", "errors::check_rows if rows == 3", *ex("print rows", "continue")]
    output = debug(*options, script=tmp_path / "all.sh", python="sh").stdout
    assert "$1 = 3" in output and "error: c10::IndexError: expected 3 rows" in output
    assert "Error in re-setting" not in output
