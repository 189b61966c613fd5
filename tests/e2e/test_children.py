"""Breakpoints, catches and failures in child processes."""

import os
import re
import shutil
import signal
import subprocess
import sys

import pexpect
import pytest

from tests.support.environment import GDB, GDB_TORCH
from tests.support.processes import debug, ex_options, exits_soon, last_json, run

PROGRAM = """
import ctypes, multiprocessing, os, subprocess, sys
{failing}

# A stop under the dispatcher makes the debugger read libtorch's symbols, which takes seconds.
def check_directly(points):
    check_rows = ctypes.CDLL(LIBRARY)._ZN6errors10check_rowsERKN2at6TensorEl
    check_rows(ctypes.byref(ctypes.c_void_p(points._cdata)), ctypes.c_int64(2))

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
    "subprocess": "subprocess.run([sys.executable, __file__, 'child'], stdout=-1, env=os.environ)",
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
def test_a_breakpoint_in_a_child(program, debugger, way):
    stops = 2 if way == "DataLoader" else 1
    commands = ex_options(*["print points", "continue"] * stops)
    action = "ops.check_rows(points, 2)" if way == "fork" else "check_directly(points)"
    script = program(way, action)
    finished = debug("-b", "errors::check_rows", *commands, script=script, debugger=debugger)
    assert finished.stdout.count("= Tensor float32[2, 3] cpu {0, 1, 2, 3, 4, 5}") == stops
    assert "the parent has finished" in finished.stdout and "never" not in finished.stdout
    assert finished.returncode == 0


@pytest.mark.parametrize(
    ("debugger", "way"), [("gdb", "DataLoader"), ("cuda-gdb", "system")], indirect=["debugger"]
)
def test_a_child_that_crashes_is_the_failure(program, debugger, way):
    script = program(way, "ops.crash(points, 8)")
    finished = debug(*ex_options("torch-why --json"), script=script, debugger=debugger)
    why = last_json(finished.stdout)
    assert (why["type"], why["frame"]["function"]) == ("SIGSEGV", "errors::crash")
    assert why["python_source"] == ["ops.crash(points, 8)"]
    assert finished.returncode == 1 and "the parent has finished" not in finished.stdout


def test_a_workers_exception_is_traced_from_the_parents_traceback(program):
    output = debug(
        *ex_options("torch-why --json"), script=program("DataLoader", "ops.check_rows(points, 5)")
    ).stdout
    why = last_json(output)
    assert "Caught IndexError in DataLoader worker" in output
    assert why["frame"]["function"] == "errors::check_rows"
    assert why["how"].startswith(f"thrown in process {why['pid']}")


def test_a_catch_in_a_child(program):
    script = program("fork", "ops.check_rows(points, 5)")
    finished = debug("--catch", "5 rows", *ex_options("print rows", "continue"), script=script)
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


CROWD = """
import multiprocessing, os, subprocess, sys, threading, time
from concurrent.futures import ThreadPoolExecutor

def busy(status):
    threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
    os._exit(status)

def shell(status):
    try:
        subprocess.call(["/no such program"])
    except FileNotFoundError:
        return subprocess.call([["sh", "bash"][status % 2], "-c", f"echo | cat >&-; exit {status}"])

if sys.argv[1:]:
    print(os.getpid(), os.getppid(), sorted(os.environ), flush=True)
    time.sleep(60)
with ThreadPoolExecutor(4) as pool:
    seen = [*pool.map(shell, range(40)), *(os.system(f"exit {n}") for n in range(10))]
forks = [multiprocessing.get_context("fork").Process(target=busy, args=(n,)) for n in range(4)]
for fork in forks:
    fork.start()
seen += [fork.join() or fork.exitcode for fork in forks]
child = subprocess.Popen([sys.executable, __file__, "child"], stdout=-1, env={"LANG": "C.UTF-8"})
pid, parent, names = child.stdout.readline().decode().split(maxsplit=2)
child.terminate()
print("seen", seen, int(pid) == child.pid, int(parent) == os.getpid(), names.strip(), child.wait())
"""


def test_a_crowd_of_children_behaves_as_with_no_debugger(tmp_path):
    (tmp_path / "crowd.py").write_text(CROWD)
    (alone,) = re.findall("seen .*", run(sys.executable, tmp_path / "crowd.py").stdout)
    finished = debug(script=tmp_path / "crowd.py")
    assert alone in finished.stdout and finished.returncode == 0


def test_a_child_outlives_the_program_without_its_debugger(tmp_path):
    (tmp_path / "child.py").write_text(
        "import gdb_torch, time\n"
        "print(gdb_torch.is_debugged(), flush=True)\n"
        "while gdb_torch.is_debugged(): time.sleep(0.05)\n"
        "import sys; sys.stderr.write('still here')"
    )
    script = """
        import subprocess, sys
        print(subprocess.Popen([sys.executable, "child.py"], stdout=-1).stdout.readline())
    """
    finished = debug(script=script, cwd=tmp_path)
    assert "b'True" in finished.stdout and "still here" in finished.stdout
    assert finished.returncode == 0


@pytest.fixture
def through_shell(tmp_path):
    """A shell script that runs this Python code as its child."""

    def write(code):
        (tmp_path / "job.py").write_text(code)
        (tmp_path / "job.sh").write_text(f"{sys.executable} {tmp_path}/job.py; exit $?")
        return tmp_path / "job.sh"

    return write


WAITING = """
import os, time
def waiting():
    print("waiting", os.getpid(), flush=True)
    time.sleep(200)
waiting()
"""


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGKILL])
def test_a_child_ends_with_the_first_debugger(through_shell, tmp_path, sent):
    command = [*GDB_TORCH, "run", "--debugger", GDB, "--batch", "--", "sh", through_shell(WAITING)]
    options = {"stdin": subprocess.DEVNULL, "env": {**os.environ, "TMPDIR": str(tmp_path)}}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as debugger:
        child = next(line for line in debugger.stdout if line.startswith("waiting")).split()[1]
        debugger.send_signal(sent)
        assert exits_soon(child)


def test_ctrl_c_stops_the_child_and_leaving_ends_all(through_shell):
    command = [*GDB_TORCH, "run", "--debugger", GDB, "--", "sh", str(through_shell(WAITING))]
    options = {"encoding": "utf-8", "timeout": 60, "env": {**os.environ, "TERM": "dumb"}}
    with pexpect.spawn(command[0], command[1:], cwd="/", **options) as terminal:
        terminal.expect(r"waiting (\d+)\s")
        child = terminal.match[1]
        terminal.sendintr()
        terminal.expect(rf"at the stop of the child process, {child}(?s:.*)gdb\) ")
        terminal.sendline("torch-bt")
        terminal.expect("python  waiting")
        terminal.sendline("with confirm off -- quit")
        terminal.expect(pexpect.EOF)
    assert exits_soon(child)


@pytest.mark.parametrize(
    ("code", "options", "line"),
    [("raise KeyError('lost')", [], "KeyError: lost"), (WAITING, ["--hang-after", "5"], "waiting")],
    ids=["failure", "hang"],
)
def test_the_report_of_a_script_tells_of_its_child(through_shell, tmp_path, code, options, line):
    finished = debug("--report", tmp_path, *options, script=through_shell(code), python="sh")
    assert finished.returncode == 1 and line in run(*GDB_TORCH, "report", tmp_path).stdout


def test_a_misspelt_breakpoint_is_explained_once(program, tmp_path):
    script = program("DataLoader", "pass")
    (tmp_path / "job.sh").write_text(f"{sys.executable} {script}; true")
    output = debug("-b", "errors::check_row", script=tmp_path / "job.sh", python="sh").stdout
    (line,) = re.findall("never resolved.*", output)
    assert line.endswith("near matches: check_rows")


def test_stepping_stays_in_one_worker(program):
    commands = ex_options(*["print points", "next", "print points", "continue"] * 2)
    script = program("DataLoader", "check_directly(points + _[1])")
    output = debug("-b", "errors::check_rows", *commands, script=script).stdout
    assert "".join(re.findall(r"\$\d = Tensor.*\{(\d)", output)) in ("0011", "1100")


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
    script = program("subprocess", "check_directly(points); check_directly(points + 1)")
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
    options = ["-b", "errors::check_rows if rows == 3", *ex_options("print rows", "continue")]
    output = debug(*options, script=tmp_path / "all.sh", python="sh").stdout
    assert "$1 = 3" in output and "error: c10::IndexError: expected 3 rows" in output
    assert "Error in re-setting" not in output
