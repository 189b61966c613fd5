"""gdb-torch run: what the program is given, and the exit status."""

import json
import os
import re
import shlex
import sys

import pexpect
import pytest

from tests.support.environment import GDB, GDB_TORCH
from tests.support.processes import debug, run

RUN = [*GDB_TORCH, "run", "--debugger", GDB]
ARGUMENTS = [
    "",
    "two words",
    "it's",
    '"',
    "$HOME",
    "*",
    "a\nb",
    "\\",
    "é",
    "--batch",
    ">x",
    "--",
    "~",
]
REPORT = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ), sys.prefix]))"


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def programs(folder):
    python = sys.executable
    pyenv = write_script(
        folder / "bin/pyenv", f'#!/bin/sh\nshift 2\nx=$(pwd)\nexec "{python}" "$@"\n'
    )
    shim = f'#!/usr/bin/env bash\nprogram="${{0##*/}}"\nexec "{pyenv}" exec "$program" "$@"\n'
    console = f"#!{python}\nimport sys\nsys.argv.pop(1)\nexec(sys.argv.pop(1))\n"
    shell = f'#!/bin/bash\nhere=$(dirname "$0")\n"{python}" "$@"\nstatus=$?\nexit $status\n'
    return {
        "python": python,
        "shim": write_script(folder / "shims/python", shim),
        "console script": write_script(folder / "with space/train", console),
        "shell script": write_script(folder / "train.sh", shell),
    }


KINDS = ["python", "shim", "console script", "shell script"]


@pytest.mark.parametrize("kind", KINDS)
def test_arguments_and_environment_arrive_intact(tmp_path, kind):
    env = {
        "PATH": os.environ["PATH"],
        "LANG": "C.UTF-8",
        "SHELL": "/bin/false",
        "COLUMNS": "33",
        "PYTHONPATH": "/no/such folder",
        "ODD": " spaces, 'quotes' and\na newline ",
        "EMPTY": "",
        "BASH_FUNC_module%%": "() {  echo hi\n}",
        "CUDA_LAUNCH_BLOCKING": "0",
    }
    command = [programs(tmp_path)[kind], "-c", REPORT, *ARGUMENTS]

    def seen(*prefix):
        lines = run(*prefix, *command, env=env).stdout.splitlines()
        return next(json.loads(line) for line in lines if line.startswith("[["))

    direct = seen()
    assert direct[0] == ARGUMENTS
    assert seen(*RUN, "--batch", "--") == direct


def test_an_empty_pythonpath_adds_no_folder(tmp_path):
    (tmp_path / "job.py").write_text(
        "import os, subprocess, sys\n"
        "print('path', sys.path, repr(os.environ['PYTHONPATH']), flush=True)\n"
        "sys.argv[1:] or subprocess.run([sys.executable, __file__, 'child'], env=os.environ)"
    )
    env = {**os.environ, "PYTHONPATH": ""}
    direct = run(sys.executable, tmp_path / "job.py", env=env).stdout.splitlines()
    seen = re.findall("path .*", debug(script=tmp_path / "job.py", env=env).stdout)
    assert len(direct) == 2 and seen == direct


def stopping(probe):
    return (
        "import ctypes, sys, torch; t = torch.full((2,), 5);"
        f"ctypes.CDLL({str(probe)!r}).show(ctypes.byref(ctypes.c_void_p(t._cdata)), 1); sys.exit(7)"
    )


@pytest.mark.parametrize("kind", KINDS[1:])
def test_breakpoints_work_through_scripts(tmp_path, probe, kind):
    commands = ["-ex", "up", "-ex", "nonsense", "-ex", "torch-tensor-repr t", "-ex", "continue"]
    program = [programs(tmp_path)[kind], "-c", stopping(probe)]
    finished = run(*RUN, "--batch", "-b", "stop_here", *commands, "--", *program)
    assert "tensor([5, 5])" in finished.stdout
    assert finished.returncode == 7


@pytest.mark.parametrize(
    ("code", "options", "status"),
    [
        ("pass", [], 0),
        ("raise SystemExit(42)", [], 42),
        ("import os; os.getppid(); os.abort()", ["-b", "getppid"], 0),
        ("import os; os.getppid(); os.abort()", ["-b", "getppid", "-ex", "continue"], 1),
        ("import os; os.abort()", ["-ex", "continue"], 1),
        ("import os, signal; os.kill(os.getpid(), signal.SIGPIPE)", ["-ex", "quit 9"], 0),
    ],
)
def test_exit_status(code, options, status):
    assert run(*RUN, "--batch", *options, "--", sys.executable, "-c", code).returncode == status


def test_standard_input_reaches_the_program():
    command = [*RUN, "--batch", "--", sys.executable, "-c", "print(input()[::-1])"]
    assert "olleh" in run(*command, stdin=None, input="hello\n").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "no-such-program"], "no-such-program: command not found"),
        (["--", __file__], f"try: python {__file__}"),
        ([], "name a program to run"),
        (["--debugger", "/bin/true", "--", "ls"], "/bin/true: it has no working Python"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message):
    finished = run(*RUN, *arguments)
    assert finished.returncode == 2
    assert message in finished.stdout and finished.stdout.count("\n") == 1


def test_a_cuda_gdb_without_python_is_passed_over(tmp_path, monkeypatch, capsys):
    from gdb_torch.system import debuggers

    minimal = "#!/bin/sh\necho 'Python scripting is not supported in this copy of GDB.' >&2\n"
    write_script(tmp_path / "minimal/cuda-gdb", minimal)
    working = write_script(tmp_path / "full/cuda-gdb", f'#!/bin/sh\nexec {GDB} "$@"\n')
    monkeypatch.setattr(debuggers, "has_gpu", lambda: True)
    monkeypatch.setenv("PATH", f"{tmp_path}/minimal:{tmp_path}/full:{os.environ['PATH']}")
    assert debuggers.choose(None) == str(working)
    monkeypatch.setattr(debuggers, "cuda_debuggers", lambda: [f"{tmp_path}/minimal/cuda-gdb"])
    assert debuggers.choose(None).endswith("/gdb")
    assert "scripting is not supported" in capsys.readouterr().err


def test_a_terminal_session_through_a_shell_script(tmp_path, probe):
    """Colour, a typed `continue` to the script's end, and a second `run`."""
    program = [programs(tmp_path)["shell script"], "-c", stopping(probe)]
    command = [*map(str, [*RUN, "-b", "stop_here", "-ex", "up", "--", *program])]
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
    options = {
        "encoding": "utf-8",
        "timeout": 120,
        "dimensions": (500, 200),
        "cwd": "/",
        "env": env,
    }
    with pexpect.spawn(command[0], command[1:], **options) as terminal:
        terminal.expect(r"gdb\) ")
        terminal.sendline("torch-tensor-repr t")
        terminal.expect(r"tensor\(\[\x1b\[[\d;]+m5\x1b")
        terminal.sendline("continue")
        terminal.expect(r"Inferior 1 .* exited with code 07")
        terminal.sendline("run")
        terminal.expect(r"hit Breakpoint 1")
        terminal.sendline("with confirm off -- quit")
        terminal.expect(pexpect.EOF)


def test_system_calls_are_logged(tmp_path):
    script = "import os; os.path.exists('/no such'); os.isatty(os.open('/dev/null', 0)); os.abort()"
    assert debug("--syscalls", tmp_path / "log", script=script).returncode == 1
    log = (tmp_path / "log").read_text()
    assert re.search(r"stat\w*\(.*'/no such'.*\) = -1 ENOENT\n", log)
    assert re.search(r"ioctl\(\d+</dev/null>, 0x\w+, 0x\w+\) = -1 ENOTTY\n", log)


@pytest.mark.parametrize("end", ["os.abort()", "os._exit(0)", "os.kill(os.getpid(), 9)"])
def test_the_terminal_is_left_sane(end):
    script = f"import os, tty; tty.setraw(0); os.write(1, b'\\033[?25l'); {end}"
    command = shlex.join([*RUN, "--batch", "--", sys.executable, "-c", script])
    shell = ["-c", f"stty -g; {command}; stty -g"]
    env = {**os.environ, "TERM": "xterm"}
    with pexpect.spawn("sh", shell, encoding="utf-8", timeout=60, env=env, cwd="/") as terminal:
        output = terminal.read()
    before, after = re.findall(r"(?:[\da-f]+:){20,}", output)
    assert before == after and output.rfind("\033[?25h") > output.rfind("\033[?25l") > 0


@pytest.mark.parametrize(("preset", "has_tensors"), [("small", False), ("full", True)])
def test_the_presets_for_gpu_cores(tmp_path, preset, has_tensors):
    finished = run(*RUN, "--gpu-core", preset, "--", sys.executable, "-c", REPORT, cwd=tmp_path)
    env = json.loads(finished.stdout.splitlines()[-1])[1]
    assert env["CUDA_ENABLE_COREDUMP_ON_EXCEPTION"] == "1"
    assert env["CUDA_COREDUMP_FILE"].startswith(str(tmp_path))
    assert ("skip_global_memory" not in env["CUDA_COREDUMP_GENERATION_FLAGS"]) == has_tensors
    assert ("expect gigabytes" in finished.stdout) == has_tensors
