"""Under `gdb-torch run`, a program gets signals and ends as it would alone."""

import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pexpect
import pytest

from tests.support.environment import GDB, GDB_TORCH
from tests.support.processes import debug, exits_soon, run

RUN = [*GDB_TORCH, "run", "--debugger", GDB]

# It counts each signal, and waits long enough after the first for any second copy to arrive.
CHECKPOINTING = """
import multiprocessing, os, signal, sys, time

def wait_for_signals(role, seconds):
    got = []
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, lambda number, _: got.append(signal.Signals(number).name))
    print("ready", role, os.getpid(), flush=True)
    while not (got or os.path.exists("main")):
        time.sleep(0.02)
    time.sleep(seconds)
    with open(role, "w") as checkpoint:
        checkpoint.write(" ".join(got))

if __name__ == "__main__":
    workers = [multiprocessing.Process(target=wait_for_signals, args=("worker", 0))][:len(sys.argv) - 1]
    for worker in workers:
        worker.start()
    wait_for_signals("main", 1)
    for worker in workers:
        worker.join()
    sys.exit(42)
"""  # noqa: E501


@contextmanager
def job(folder, *options, code=CHECKPOINTING, arguments=(), processes=1, debugger=GDB):
    """A job in a session of its own, once its processes are ready, and their ids."""
    (folder / "job.py").write_text(textwrap.dedent(code))
    command = [*GDB_TORCH, "run", "--debugger", debugger, *options, "--", sys.executable]
    with subprocess.Popen(
        [*map(str, command), "job.py", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=folder,
        start_new_session=True,
    ) as process:
        try:
            pids = {}
            while len(pids) < processes:
                line = process.stdout.readline()
                assert line, "the job ended before it was ready"
                pids.update(re.findall(r"ready (\w+) (\d+)", line))
            yield process, {role: int(pid) for role, pid in pids.items()}
        finally:
            process.kill()


def processes_of_session(session):
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if os.getsid(int(entry)) == session:
                yield int(entry)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGUSR1", "SIGINT", "SIGQUIT"])
def test_a_signal_to_the_command_reaches_the_programs_handler(tmp_path, name):
    with job(tmp_path, "--batch") as (process, _):
        process.send_signal(signal.Signals[name])
        assert process.wait(60) == 42
        assert "error" not in process.stdout.read()
    assert (tmp_path / "main").read_text() == name


@pytest.mark.parametrize("options", [[], ["--report", "out"]], ids=["plain", "with a report"])
@pytest.mark.parametrize(
    ("reach", "in_worker"), [("process", ""), ("group", "SIGTERM"), ("everything", "SIGTERM")]
)
def test_a_signal_arrives_once_wherever_it_would_alone(tmp_path, options, reach, in_worker):
    """`docker stop` signals the process, `timeout` its group as well, and Slurm every process."""
    with job(tmp_path, "--batch", *options, arguments=["worker"], processes=2) as (process, _):
        for pid in processes_of_session(process.pid) if reach == "everything" else [process.pid]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        if reach == "group":
            os.killpg(process.pid, signal.SIGTERM)
        assert process.wait(60) == 42
    assert (tmp_path / "main").read_text() == "SIGTERM"
    assert (tmp_path / "worker").read_text() == in_worker


def test_cuda_gdb_passes_signals_on_too(tmp_path, cuda_gdb_path):
    with job(tmp_path, "--batch", debugger=cuda_gdb_path) as (process, _):
        process.terminate()
        assert process.wait(60) == 42
    assert (tmp_path / "main").read_text() == "SIGTERM"


SLEEPING = "import os, time; print('ready main', os.getpid(), flush=True); time.sleep(200)"


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1", "SIGINT"])
def test_with_no_handler_the_command_ends_by_the_same_signal(tmp_path, name):
    with job(tmp_path, "--batch", "--report", "out", code=SLEEPING) as (process, _):
        others = list(processes_of_session(process.pid))
        process.send_signal(signal.Signals[name])
        assert process.wait(60) == -signal.Signals[name]
    assert all(map(exits_soon, others))


@pytest.mark.parametrize("options", [[], ["-b", "getppid"]], ids=["running", "at the prompt"])
def test_a_job_that_is_told_to_end_does_not_wait_at_a_prompt(tmp_path, options):
    code = CHECKPOINTING.replace("    while not", "    os.getppid()\n    while not")
    with job(tmp_path, *options, code=code) as (process, _):
        if options:
            assert any("Breakpoint 1," in line for line in process.stdout)
        process.terminate()
        assert process.wait(60) == 42
    assert (tmp_path / "main").read_text() == "SIGTERM"


def test_a_stop_and_a_continue_are_no_failure(tmp_path):
    with job(tmp_path, "--batch") as (process, pids):
        for number in (signal.SIGSTOP, signal.SIGCONT, signal.SIGTSTP, signal.SIGCONT):
            os.kill(pids["main"], number)
            time.sleep(0.2)
        os.kill(pids["main"], signal.SIGUSR1)
        assert process.wait(60) == 42


def test_signals_that_the_program_handles_are_no_failure():
    script = """
        import os, signal
        got = []
        for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGABRT, signal.SIGTSTP, 40):
            signal.signal(number, lambda number, _: got.append(number))
            os.kill(os.getpid(), number)
        print(got)
    """
    finished = debug("-ex", "echo stopped", script=script, stderr=subprocess.PIPE)
    assert (finished.stdout, finished.returncode) == ("[2, 3, 6, 20, 40]\n", 0)


def test_a_real_fault_is_a_failure_even_with_a_handler():
    finished = debug(
        script="import ctypes, faulthandler; faulthandler.enable(); ctypes.string_at(8)"
    )
    assert "error: SIGSEGV" in finished.stdout and finished.returncode == 1


INTERRUPTING = """
import multiprocessing, os, signal, subprocess, sys, time

def child():
    signal.signal(signal.SIGINT, lambda *_: os._exit(17))
    open("ready", "w").close()
    time.sleep(60)

def interrupt(pid):
    while not os.path.exists("ready"):
        time.sleep(0.02)
    os.remove("ready")
    os.kill(pid, signal.SIGINT)

if sys.argv[1:]:
    child()
started = subprocess.Popen([sys.executable, __file__, "child"])
interrupt(started.pid)
started.wait()
forked = multiprocessing.get_context("fork").Process(target=child)
forked.start()
interrupt(forked.pid)
forked.join()
print(started.returncode, forked.exitcode)
"""


@pytest.mark.parametrize("kind", ["gdb", "cuda-gdb"])
def test_a_child_handles_the_interrupt_that_its_parent_sends(tmp_path, request, kind):
    debugger = request.getfixturevalue("cuda_gdb_path") if kind == "cuda-gdb" else GDB
    (tmp_path / "job.py").write_text(INTERRUPTING)
    options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "debugger": debugger}
    finished = debug(script=tmp_path / "job.py", **options)
    assert (finished.stdout, finished.returncode) == ("17 17\n", 0)


def test_ctrl_c_in_a_batch_run_is_the_programs(tmp_path):
    (tmp_path / "job.py").write_text(CHECKPOINTING)
    command = [*RUN, "--batch", "--", sys.executable, "job.py"]
    with pexpect.spawn(command[0], command[1:], timeout=60, cwd=tmp_path) as terminal:
        terminal.expect("ready")
        terminal.sendintr()
        terminal.expect(pexpect.EOF)
        assert terminal.wait() == 42
    assert (tmp_path / "main").read_text() == "SIGINT"


BUSY = """
import os, subprocess, sys, threading
print("first", flush=True)
threading.Thread(target=int).start()
if not sys.argv[1:]:
    subprocess.run([sys.executable, __file__, "child"])
    os.execv(sys.executable, [sys.executable, __file__, "again"])
print("last")
sys.exit(3)
"""


@pytest.mark.parametrize("kind", ["gdb", "cuda-gdb"])
def test_standard_output_is_the_programs_alone(tmp_path, request, kind):
    debugger = request.getfixturevalue("cuda_gdb_path") if kind == "cuda-gdb" else GDB
    (tmp_path / "job.py").write_text(BUSY)
    alone = run(sys.executable, tmp_path / "job.py")
    finished = debug(script=tmp_path / "job.py", debugger=debugger, stderr=subprocess.PIPE)
    assert (finished.stdout, finished.returncode) == (alone.stdout, 3)


def test_reports_and_the_output_of_commands_stay_on_standard_output():
    script = """
        import os, threading
        threading.Thread(target=lambda: (os.getppid(), os.getpgrp(), os.abort())).start()
    """
    commands = ["-ex", "print 6 * 7", "-ex", 'dprintf getpgrp,"on the way\\n"', "-ex", "continue"]
    finished = debug("-b", "getppid", *commands, script=script, stderr=subprocess.PIPE)
    assert re.search(
        r"Breakpoint 1,.*\$1 = 42.*on the way.*error: SIGABRT", finished.stdout, re.DOTALL
    )
    assert not re.search(r"^\[|libthread_db", finished.stdout, re.MULTILINE)


def test_the_users_own_hooks_and_wrapper_still_run(tmp_path):
    (tmp_path / ".gdbinit").write_text(
        "define hook-run\nif 1\necho before run\\n\nend\npython\nif True:\n  print('in Python')\nend\nend\n"  # noqa: E501
        "define hook-quit\necho before quit\\n\nend\n"
        "define hook-backtrace\necho before backtrace\\n\nend\n"
        "set exec-wrapper env WRAPPED=yes\n"
    )
    (tmp_path / "child.py").write_text("import os; print(os.environ['WRAPPED']); os.getpgrp()")
    script = "import subprocess, sys; subprocess.run([sys.executable, 'child.py'])"
    env = {**os.environ, "HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path)}
    output = debug("-b", "getpgrp", "-ex", "bt 1", script=script, env=env, cwd=tmp_path).stdout
    assert "before run\nin Python\n" in output and "yes\n" in output
    assert "before backtrace\n#0" in output and output.count("before quit") == 2


def test_children_that_are_killed_as_they_start_draw_no_remark(tmp_path):
    (tmp_path / "job.py").write_text(
        "import subprocess, sys, time\n"
        "sys.argv[1:] and time.sleep(60)\n"
        "for step in range(1, 13):\n"
        "    child = subprocess.Popen([sys.executable, __file__, 'child'])\n"
        "    time.sleep(0.005 * step * step)\n"
        "    child.kill()\n"
        "    print(child.wait())\n"
    )
    finished = debug(script=tmp_path / "job.py", stderr=subprocess.PIPE)
    assert (finished.stdout, finished.returncode) == ("-9\n" * 12, 0)
    assert not re.sub(r"(?m)^(\[.*\]|Using host libthread_db .*)\n", "", finished.stderr)


def test_no_process_or_folder_is_left_behind(tmp_path):
    (tmp_path / "tmp").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(tmp_path / "tmp"))
        with job(tmp_path, "--batch", code=SLEEPING) as (process, _):
            others = list(processes_of_session(process.pid))
            process.terminate()
            process.wait(60)
    assert all(map(exits_soon, others)) and not list(Path(tmp_path / "tmp").iterdir())
