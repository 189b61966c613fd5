"""Replaces this process with a debugger that has gdb-torch loaded, and a plan to carry out."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import NoReturn, Sequence

from ..ipc.plan import Plan
from ..system import debuggers, paths
from . import program

_DRIVER = "python __import__('importlib').import_module('gdb_torch.debugger.session.driver')"
# Until the job handles SIGTERM itself, the debugger's own handler would exit with status 0.
_DIE_OF_SIGTERM = "python import signal; signal.signal(15, signal.SIG_DFL); del signal"


def _trusted_scripts(started: program.Program) -> list[str]:
    """Scripts that gdb would decline at length: this checkout's, and the interpreter's own."""
    pythons = [started.argv[0], shutil.which("python"), shutil.which("python3")]
    scripts = {f"{os.path.realpath(python)}-gdb.py" for python in pythons if python}
    scripts.add(f"{paths.PACKAGE.parent}/.gdbinit")
    if started.is_wrapper and len(started.argv) > 1:
        folder = Path(started.argv[1]).parent
        if folder.name == "shims":  # pyenv chooses among its versions only as it runs.
            scripts.update(map(str, folder.parent.glob("versions/*/bin/python*-gdb.py")))
    return sorted(script for script in scripts if os.path.exists(script))


def exec_debugger(
    debugger: str,
    plan: Plan,
    started: program.Program,
    environment: dict[str, str],
    more_arguments: Sequence[str] = (),
) -> NoReturn:
    early_commands = [f"python import runpy; runpy.run_path({str(paths.LOADER)!a}); del runpy"]
    if plan.starts_program:
        early_commands.insert(0, _DIE_OF_SIGTERM)
    early_commands += [f"add-auto-load-safe-path {script}" for script in _trusted_scripts(started)]
    commands = [f"{_DRIVER}.start({plan.to_json()!a})"]
    arguments = [debugger, "-q"]
    if plan.attach and debuggers.is_cuda_gdb(debugger):  # See debugger/session/attaching.py.
        commands += [f"attach {plan.attach}", f"{_DRIVER}.after_attach_command()"]
    elif plan.batch:
        arguments.append("-batch")
    arguments += debuggers.OWN_PYTHON
    for command in early_commands:
        arguments += ["-iex", command]
    for command in commands:
        arguments += ["-ex", command]
    program.replace_process([*arguments, *more_arguments], environment)
