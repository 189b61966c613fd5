"""A job under standby has no debugger until it fails, and then gets the usual explanation."""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pexpect
import pytest

from gdb_torch.agent import building
from tests.support.compiling import built
from tests.support.driver import driver_library
from tests.support.environment import GDB, GDB_TORCH
from tests.support.paths import PROGRAMS
from tests.support.processes import ex_options, exits_soon, run, succeed
from tests.support.standing_by import STANDBY, stand_by, stand_in, why
from tests.support.value_causes import CRASHES, EXCEPTIONS, answer

CRASH = "import ctypes; ctypes.string_at(8)"


@pytest.mark.parametrize("name", [next(iter(EXCEPTIONS)), next(iter(CRASHES))])
def test_the_bad_value(name):
    report = why(script=[sys.executable, PROGRAMS / "bad_values.py", "cpu", name])
    assert answer(report) == {**EXCEPTIONS, **CRASHES}[name]
    assert report["operator"]["called_at"]["function"] == name


def test_terminate_in_a_thread(failing):
    report = why(script=f"{failing}\nops.mismatch_in_thread(points)")
    assert report["message"].startswith("mat1 and mat2 shapes cannot be multiplied (2x3 and 4x6)")
    assert report["frame"]["function"] == "errors::mismatch"
    assert "right = Tensor float32[4, 6]" in report["text"]


@pytest.mark.parametrize(
    "script, kind, words",
    [
        (CRASH, "signal", "SIGSEGV"),
        (
            f"import threading; threading.Thread(target=exec, args=[{CRASH!r}]).start()",
            "signal",
            "",
        ),
        (f"import faulthandler; faulthandler.enable(); {CRASH}", "signal", "Fatal Python error"),
        ("import os; os.abort()", "abort", "SIGABRT"),
        ("raise KeyError('lost')", "python", "error: KeyError"),
        (
            "import sys; sys.setrecursionlimit(10**8)\nf = lambda _: list(map(f, [0]))\nf(0)",
            "signal",
            "stack",
        ),
    ],
)
def test_each_way_to_fail(script, kind, words):
    report = why(script=script)
    assert report["kind"] == kind and words in report["text"]


def test_a_hang():
    report = why("--hang-after", "1", script="import time\ndef wait(): time.sleep(200)\nwait()")
    assert report["kind"] == "hang" and report["python"][-1]["function"] == "wait"
    assert re.search("sleep|select|syscall", report["stack"][0]["function"])
    assert "sigsuspend" not in report["text"] and "thread 2" not in report["text"]


def test_a_program_that_is_not_python(libtorch_program):
    wrapper = built("crash_at_exit.so", "-shared", "-fPIC", "-xc", PROGRAMS / "crash_at_exit.c")
    report = why(script=[libtorch_program], env={**os.environ, "LD_PRELOAD": str(wrapper)})
    assert report["type"] == "SIGSEGV" and "crash_at_exit" in report["text"]


def test_a_child_is_explained_and_dies_of_its_signal():
    finished = stand_by(
        script=f"""
        import multiprocessing
        child = multiprocessing.get_context("spawn").Process(target=exec, args=[{CRASH!r}])
        child.start(); child.join(); print("the child gave", child.exitcode)
        """
    )
    assert "error: SIGSEGV" in finished.stdout
    assert finished.returncode == 0 and "the child gave -11" in finished.stdout


def test_a_data_loaders_worker():
    finished = stand_by(
        script="""
        import torch
        def load(batch):
            part = torch.ones(4, 8)
            part.untyped_storage().resize_(0)
            return part * 2
        list(torch.utils.data.DataLoader(range(2), num_workers=1, collate_fn=load))
        """
    )
    assert finished.returncode == 1 and "part, float32[4, 8], views a storage" in finished.stdout


def test_from_inside_the_script(tmp_path):
    script = f"import gdb_torch; gdb_torch.standby(report={str(tmp_path)!r})\n{CRASH}"
    finished = run(sys.executable, "-c", script)
    assert finished.returncode == 1 and "error: SIGSEGV" in finished.stdout
    saved = json.loads((tmp_path / "rank-0.json").read_text())
    assert (saved["state"], saved["failure"]["type"]) == ("failed", "SIGSEGV")
    assert not saved["is_being_explained"]


HEALTHY = {
    "status": "import sys; print(input()); print('oh', file=sys.stderr); sys.exit(7)",
    "killed": "import os; os.kill(os.getpid(), 15)",
    "interrupted": "import sys; sys.tracebacklimit = 0; raise KeyboardInterrupt",
    "handled": """
        import os, signal
        for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGSEGV, signal.SIGABRT):
            print(signal.signal(number, lambda number, _: print("got", number)))
            os.kill(os.getpid(), number)
    """,
    "children": """
        import os, subprocess
        print(subprocess.run(["sh", "-c", "kill -SEGV $$"]).returncode)
        if not os.fork(): os._exit(3)
        print(os.wait()[1])
        try: os.wait()
        except ChildProcessError: print("no more")
    """,
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job_is_as_it_would_be(name, tmp_path):
    program = [sys.executable, "-u", "-c", textwrap.dedent(HEALTHY[name])]
    options = {"stdin": None, "input": "hello\n", "stderr": subprocess.PIPE}
    run(*STANDBY, "--", sys.executable, "-c", "")  # The first run builds the library, and says so.
    plain = run(*program, **options)
    ours = run(*STANDBY, "--report", tmp_path, "--hang-after", "60", "--", *program, **options)
    assert (ours.returncode, ours.stdout, ours.stderr) == (
        plain.returncode,
        plain.stdout,
        plain.stderr,
    )


def test_training_and_its_profile_are_unchanged():
    script = """
        import torch
        torch.manual_seed(0)
        model = torch.nn.TransformerEncoderLayer(16, 2)
        def step():
            model(torch.ones(3, 2, 16)).square().sum().backward()
            return model.linear1.weight.grad.sum().item()
        print(step())
        with torch.profiler.profile() as profile:
            print(step())
        print("events", [each.name for each in profile.events()])
        print(step())
    """
    options = {"stderr": subprocess.DEVNULL}
    plain = run(sys.executable, "-c", textwrap.dedent(script), **options).stdout
    assert stand_by(script=script, **options).stdout == plain and "evaluate_function" in plain


def test_a_failed_test_is_no_failure_of_the_job(tmp_path):
    (tmp_path / "test_it.py").write_text("def test_it(): assert 1 == 2")
    finished = stand_by(script=[sys.executable, "-m", "pytest", "-q"], cwd=tmp_path)
    assert finished.returncode == 1 and "gdb-torch" not in finished.stdout


@pytest.fixture
def stuck_debugger(tmp_path):
    """It says who started it, and never attaches."""
    return stand_in(tmp_path, 'echo $PPID > "$0.started"; exec sleep 200')


def test_the_wait_for_a_debugger_is_bounded(stuck_debugger):
    finished = stand_by("--debugger", stuck_debugger, "--hold", "2", script=CRASH)
    assert finished.returncode == -signal.SIGSEGV
    assert "did not finish within 2 s" in finished.stdout
    assert "error: SIGSEGV" in finished.stdout and "string_at" in finished.stdout


def test_the_job_ends_if_the_attendant_is_killed(stuck_debugger):
    command = [*STANDBY, "--debugger", stuck_debugger, "--", sys.executable, "-c", CRASH]
    started = Path(f"{stuck_debugger}.started")
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as job:
        while not (started.exists() and started.read_text()) and job.poll() is None:
            time.sleep(0.05)
        os.kill(int(started.read_text()), signal.SIGKILL)
        assert job.wait(60) == -signal.SIGSEGV


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ("shell kill -SEGV $PPID", "the debugger crashed"),
        ("shell kill -KILL $PPID", "the debugger was killed"),
        ("quit 7", 'the debugger ended early with status 7, after saying "$1 = 42"'),
    ],
)
def test_a_debugger_that_dies_is_named_as_the_obstacle(tmp_path, ending, reason):
    debugger = stand_in(tmp_path, f"ulimit -c 0; exec gdb -q -iex 'print 42' -iex '{ending}'")
    variables = {**os.environ, "GDB_TORCH_DEBUG": str(tmp_path / "log")}
    finished = stand_by("--debugger", debugger, script=CRASH, env=variables)
    assert finished.returncode == -signal.SIGSEGV and "$1 = 42" in (tmp_path / "log").read_text()
    assert f"could not be examined by a debugger: {reason}\n" in finished.stdout
    assert "error: SIGSEGV" in finished.stdout and "string_at" in finished.stdout


def test_a_debugger_that_dies_inside_a_call_does_not_hold_the_job_for_ever(tmp_path):
    commands = "-ex 'shell (sleep 2; kill -9 $PPID) &' -ex 'call (int) sleep(1000)'"
    debugger = stand_in(tmp_path, f"exec {GDB} -nx -batch -p $(ps -o ppid= -p $PPID) {commands}")
    finished = stand_by("--debugger", debugger, script=CRASH, timeout=120)
    assert "error: SIGSEGV" in finished.stdout and "stuck, so it is ended now" in finished.stdout


@pytest.mark.parametrize("install", ["sigaction(SIGSEGV, &action, 0)", "signal(SIGSEGV, on_crash)"])
def test_a_library_that_is_loaded_later_cannot_take_the_place_of_standby(tmp_path, install):
    source = tmp_path / "handler.cpp"
    source.write_text(
        "#include <signal.h>\n#include <unistd.h>\n"
        "static void on_crash(int number) {\n"
        '  write(1, "its handler\\n", 12);\n'
        "  signal(number, SIG_DFL);\n"
        "  raise(number);\n"
        "}\n"
        "__attribute__((constructor)) static void install() {\n"
        "  struct sigaction action = {};\n"
        "  action.sa_handler = on_crash;\n"
        f"  {install};\n"
        "}\n"
    )
    succeed("c++", "-shared", "-fPIC", "-w", source, "-o", tmp_path / "handler.so")
    report = why(script=f"import ctypes; ctypes.CDLL({str(tmp_path / 'handler.so')!r}); {CRASH}")
    assert report["kind"] == "signal" and "its handler" in report["text"]


def test_each_hook_in_torch_takes():
    script = """
        import torch
        from gdb_torch.agent import loading
        print("missed", loading.missed_hooks(loading.start(torch)))
    """
    assert "missed []" in stand_by(script=script).stdout


def test_standby_adds_only_its_own_names_to_the_global_scope():
    library = building.standby_library()
    exported = succeed("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
    assert [name for name in exported if not name.startswith("gdb_torch_")] == ["__gmon_start__"]
    assert "libstdc++" not in succeed("readelf", "-d", library)


def test_a_debugger_that_dies_leaves_no_breakpoint_to_end_the_job():
    commands = ["set breakpoint always-inserted on", "break exit", "shell kill -KILL $PPID"]
    script = "import atexit; atexit.register(print, 'cleaned up'); raise KeyError('lost')"
    finished = stand_by(*ex_options(*commands), script=script)
    assert finished.returncode == 1 and "cleaned up" in finished.stdout


def test_a_call_that_the_debugger_has_not_finished_does_not_end_the_job():
    commands = ["break getsid", "call (int) getsid(0)"]
    script = "import atexit; atexit.register(print, 'cleaned up'); raise KeyError('lost')"
    finished = stand_by(*ex_options(*commands), script=script)
    assert "stopped while in a function called from GDB" in finished.stdout
    assert finished.returncode == 1 and "cleaned up" in finished.stdout


FAULT = """
import atexit, ctypes, sys
from gdb_torch.target.standby import _Standby
driver = ctypes.CDLL(sys.argv[1])
_Standby.current._library.gdb_torch_catch_device_faults()
atexit.register(print, "cleaned up")
driver.fault()
print("the driver gave", driver.cuCtxSynchronize(), flush=True)
"""


@pytest.mark.parametrize(
    ("ending", "status", "last_line"),
    [
        ("sys.exit(3)", 3, "cleaned up"),
        ("pass", 1, "cleaned up"),
        ("driver.crash(None)", 1, "the program has crashed after its kernel's fault"),
    ],
)
def test_a_frozen_driver_that_crashes_does_not_decide_the_status(ending, status, last_line):
    finished = stand_by(script=[sys.executable, "-c", FAULT + ending, driver_library()])
    assert "the driver gave 719" in finished.stdout
    assert finished.returncode == status and finished.stdout.endswith(f"{last_line}\n")


def test_the_prompt_in_a_terminal():
    script = f"import os; print('pid', os.getpid()); step = 41; {CRASH}"
    arguments = [*GDB_TORCH[1:], "run", "--standby", "--", sys.executable, "-c", script]
    with pexpect.spawn(GDB_TORCH[0], arguments, encoding="utf-8", timeout=120) as terminal:
        terminal.expect(r"pid (\d+)")
        pid = int(terminal.match[1])
        terminal.expect(r"\(gdb\) ")
        assert "SIGSEGV" in terminal.before
        terminal.sendline("print 6 * 7")
        terminal.expect("= 42")
        terminal.sendline("quit")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 1 and exits_soon(pid)


def test_options_that_need_a_debugger_are_refused():
    finished = stand_by("-b", "main", script="print('ran')")
    assert finished.returncode == 2 and "ran" not in finished.stdout


ABORTS_AMONG_THREADS = """
import ctypes, os
libc, never = ctypes.CDLL(None), ctypes.create_string_buffer(32)
for _ in range(40):
    libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.sem_wait, never)
os.abort()
"""


def test_an_abort_among_a_librarys_threads_has_status_1_after_cuda_gdb(cuda_gdb_path):
    finished = stand_by("--debugger", cuda_gdb_path, script=ABORTS_AMONG_THREADS)
    assert finished.returncode == 1 and "the program aborted" in finished.stdout
