"""Run a saved call through the installed rasterizer, under the debugger.

Example: gdb-torch replay snapshot_fw.dump -b forward.cu:497
"""

from __future__ import annotations

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from ..launcher import launch
from ..system import debuggers, paths, pythons
from .options import add_debugger_options, add_stop_options, plan_from


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a snapshot, snapshot_fw.dump or snapshot_bw.dump"
    )
    add_stop_options(parser)
    add_debugger_options(parser)
    parser.add_argument(
        "--module",
        metavar="NAME",
        default="",
        help="the rasterizer's package, if not the usual one",
    )
    pythons.add_option(parser)


def execute(options: argparse.Namespace) -> int:
    from ..formats import opening, snapshot
    from ..splats import files

    debugger, python = debuggers.choose(options.debugger), pythons.choose(options)
    plan, file = plan_from(options), Path(options.file).absolute()
    with opening.opened(options.file) as source:
        found, is_snapshot = files.saved_call(source)
        if not is_snapshot:  # The program is given only our own format, so it meets no pickle.
            plan = replace(plan, scratch=[tempfile.mkdtemp(prefix="gdb-torch-")])
            file = Path(plan.scratch[0], "call.snapshot")
            snapshot.write(file, found, source.reader())
    command = [python, str(paths.LOADER), "target.replay", str(file)]
    if options.module:
        command.append(options.module)
    launch.launch(debugger, command, plan)
