"""Find the first call at which two runs differ, and say why.

A and B are folders that "gdb-torch run --record DIR" has written. With a program in their place, it
is run twice. The exit status is 0 if no number differs, 1 if one does, and 2 if the runs could not
be compared.

Example: gdb-torch diff before after
         gdb-torch diff -- python train.py --steps 20
"""

from __future__ import annotations

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from ..errors import Error
from ..system import paths
from ..system.standard_streams import say
from . import record_options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] A B\n       %(prog)s [options] -- PROGRAM [ARGS...]"
    parser.add_argument("--json", action="store_true", help="print one JSON object on one line")
    parser.add_argument("--html", metavar="FILE", help="also draw the two runs, step by step")
    parser.add_argument("--force", action="store_true", help="replace that file if it exists")
    record_options.add_steps(parser)
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)


def execute(options: argparse.Namespace) -> int:
    if "--" not in sys.argv:
        if len(options.words) != 2:
            raise Error(
                "name two recordings, or a program as in: gdb-torch diff -- python train.py"
            )
        if options.record_steps:
            raise Error("--record-steps is for a program that is yet to be run")
        return _compare(Path(options.words[0]), Path(options.words[1]), options, "")
    program = sys.argv[sys.argv.index("--") + 1 :]
    if not program or len(options.words) > len(program):
        raise Error("name either two recordings or one program")
    record_options.steps_in(options.record_steps)
    if options.html and Path(options.html).exists() and not options.force:
        raise Error(f"{options.html} exists; --force replaces it")
    with tempfile.TemporaryDirectory(prefix="gdb-torch-diff-") as folder:
        first, second = (
            _record(program, Path(folder, each), options) for each in ("first", "second")
        )
        return _compare(first, second, options, shlex.join(program))


def _record(program: list[str], folder: Path, options: argparse.Namespace) -> Path:
    """With --json the program's output goes to standard error."""
    command = [sys.executable, str(paths.LOADER), "cli.main", "run", "--standby", "--batch"]
    command += ["--record", str(folder), "--record-steps", options.record_steps or ":"]
    output = sys.stderr if options.json else None
    status = subprocess.run([*command, "--", *program], stdout=output).returncode
    if not folder.is_dir() or not any(folder.iterdir()):
        raise Error(f"the {folder.name} run made no call that was recorded")
    if status:
        say(f"the {folder.name} run ended with status {status}")
    return folder


def _compare(first: Path, second: Path, options: argparse.Namespace, program: str) -> int:
    from ..runs import comparison, reporting

    found = comparison.compare(first, second)
    text, written = reporting.text(found, program), ""
    if options.html:
        from ..pages import rendering, runs

        written = "\n\n" + rendering.save(runs.page(found), options.html, options.force)
    print(json.dumps(reporting.to_json(found)) if options.json else text + written)
    return found.status
