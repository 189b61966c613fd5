"""Runs a build, showing one short line for each step and keeping the rest in a log."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Sequence

from . import flags

_LINES_SHOWN = 12
_ERROR = re.compile(r"\berror *:|\bfatal +:|undefined reference|ld: ")  # nvcc pads its labels.


def run(
    command: Sequence[str], cwd: str | Path | None, environment: dict[str, str], log: Path
) -> None:
    """Run the command with its output in `log`. Raises CalledProcessError if it fails."""
    with open(log, "w") as record:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        with process:
            for line in process.stdout or ():
                record.write(line)
                _show(line)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)


def _show(line: str) -> None:
    """Shorten one line of a build's output, or drop it."""
    step = re.match(r"\[(\d+/\d+| *\d+%)\] ", line)
    if step:
        # CMake ends some commands with "&& :".
        words = [word for word in line.replace("'", "").split() if word not in ("&&", ":")]
        source = flags.source_of(words) or dict(zip(words, words[1:])).get("-o") or words[-1]
        print(f"    {step.group()}{os.path.basename(source)}", flush=True)
    elif line.startswith("gdb-torch: "):
        print(line, end="", file=sys.stderr, flush=True)


def causes(log: Path) -> str:
    """The lines of a failed build's log that say why."""
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    errors = [line for line in lines if _ERROR.search(line)]
    of_cmake = next((at for at, line in enumerate(lines) if line.startswith("CMake Error")), None)
    if of_cmake is not None and not errors:  # Its message is in the lines that follow.
        errors = [line for line in lines[of_cmake:] if line.strip()]
    shown = [line[:300] for line in errors[:_LINES_SHOWN] or lines[-4:]]
    return "".join(f"\n  {line}" for line in [*shown, f"(the whole log is {log})"])
