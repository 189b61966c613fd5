"""The debuggers, their Python, the right to trace, and automatic loading."""

from __future__ import annotations

import re

from ..system import debuggers, paths, tracing
from .report import Report, last_line, output_of

_PYTHON_VERSION = "python import sys; print('Python %d.%d' % sys.version_info[:2])"


def check(report: Report) -> dict[str, str]:
    """Check each debugger, and return the paths of those that work, by name."""
    working = {}
    has_gpu = debuggers.has_gpu()
    gdb = paths.executable("gdb")
    found = {"gdb": [gdb] if gdb else [], "cuda-gdb": list(debuggers.cuda_debuggers())}
    problems = {path: debuggers.problem(path) for installed in found.values() for path in installed}
    any_works = None in problems.values()
    for name, installed in found.items():
        fix = debuggers.GDB_FIX if name == "gdb" else debuggers.CUDA_GDB_FIX
        needed = has_gpu if name == "cuda-gdb" else not any_works
        good = next((path for path in installed if problems[path] is None), None)
        report.facts[name] = None
        if good:
            working[name] = good
            report.facts[name] = _version(good)
            report.add(name, "ok", f"{good} ({report.facts[name]})")
        if installed and installed[0] != good:
            status = "error" if needed and not good else "warning"
            report.add(
                name,
                status,
                f"{installed[0]}: {problems[installed[0]]}",
                f"use {good}" if good else fix,
            )
        elif not installed and needed:
            report.add(name, "error", "not found", fix)
        elif not installed:
            report.add(name, "note", "not found, and not needed here")
    if working:
        _check_tracing(report, next(iter(working.values())))
    for name, path in working.items():
        _check_loading(report, name, path)
    return working


def _version(debugger: str) -> str:
    banner = output_of(debugger, "--version")
    number = re.search(r"^(?:NVIDIA .* |GNU gdb .* )(\d\S*)", banner, re.MULTILINE)
    python = output_of(debugger, "-nx", "-batch", *debuggers.OWN_PYTHON, "-ex", _PYTHON_VERSION)
    return f"{number.group(1) if number else 'unknown version'}, {last_line(python)}"


def _check_tracing(report: Report, debugger: str) -> None:
    said = output_of(debugger, "-nx", "-batch", "-ex", "run", "--args", "/bin/sh", "-c", "exit 7")
    rights = tracing.own_rights()
    scope = report.facts["ptrace scope"] = rights.yama_scope
    if "exited with code 07" not in said:
        fix = rights.ban() or tracing.FILTER_ADVICE
        report.add("ptrace", "error", f"the debugger cannot run a program: {last_line(said)}", fix)
    elif not rights.may_attach:
        message = f"the debugger can run programs, but Yama's scope {scope} forbids attaching"
        report.add("ptrace", "note", message, 'start the program with "gdb-torch run"')
    else:
        report.add("ptrace", "ok", "the debugger can run programs")


def _check_loading(report: Report, name: str, debugger: str) -> None:
    """Start the debugger with the user's own init files, as an editor would."""
    said = output_of(
        debugger, "-batch", "-ex", "show auto-load safe-path", "-ex", "help splat-inspect"
    )
    loads = report.facts[f"{name} loads gdb-torch"] = "Usage: splat-inspect" in said
    if re.search(
        r"auto-load files is (\S*:)?/(:\S*)?\.$|safe to load from any", said, re.MULTILINE
    ):
        fix = 'remove "set auto-load safe-path /" from its init file, and run "gdb-torch init"'
        report.add(
            "safe path", "warning", f"{name} runs the scripts of any file that it opens", fix
        )
    elif loads:
        report.add("safe path", "ok", f"plain {name} loads gdb-torch")
    else:
        message = f'plain {name} does not load gdb-torch; "gdb-torch run" does'
        report.add("safe path", "warning", message, "gdb-torch init")
