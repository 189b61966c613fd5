"""Check that debugging works here and, given an extension, that it loads and is fit to debug.

Example: gdb-torch doctor diff_gaussian_rasterization

The exit status is 0 with no error, 1 with one, and 2 when the input cannot be read.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from ..doctor import examine
from ..errors import Error, escape_controls
from ..system import pythons, terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "module",
        metavar="MODULE",
        nargs="?",
        help="an extension as it is imported, or the path of a .so file",
    )
    parser.add_argument("--egl", action="store_true", help="also make a headless OpenGL context")
    parser.add_argument("--json", action="store_true", help="print one JSON object, for --compare")
    parser.add_argument(
        "--compare",
        metavar="OTHER",
        help="show what differs from another environment: its --json file, or its Python",
    )
    pythons.add_option(parser)


def execute(options: argparse.Namespace) -> int:
    other = _saved(options.compare) if options.compare else None
    python = pythons.choose(options, required=False)
    report = examine(python, options.module, options.egl).to_json()
    if options.compare:
        theirs = str(Path(options.compare).absolute())
        other = other or examine(theirs, options.module, options.egl).to_json()
        here, there = report["facts"], other["facts"]
        report["differences"] = {
            name: [here.get(name), there.get(name)]
            for name in sorted({*here, *there})
            if here.get(name) != there.get(name)
        }
    print(json.dumps(report) if options.json else _text(report, options.compare))
    return 1 if any(finding["severity"] == "error" for finding in report["findings"]) else 0


def _saved(path: str) -> dict[str, Any] | None:
    """A saved report, or None if the path is a program."""
    problem = f'{path} is neither a Python nor the output of "gdb-torch doctor --json"'
    try:
        with open(path, "rb") as file:
            if file.read(2) in (b"\x7fE", b"#!"):
                return None
            file.seek(0)
            report = json.load(file)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise Error(problem) from None
    if not (isinstance(report, dict) and isinstance(report.get("facts"), dict)):
        raise Error(problem)
    return report


def _text(report: dict[str, Any], other: str | None) -> str:
    lines = []
    for check in report["checks"]:
        mark = f"{check['status']:<8}"
        mark = terminal.painted(mark, check["status"]) if terminal.has_colour() else mark
        first, *more = escape_controls(check["message"]).split("\n")
        lines.append(f"{mark}{check['name']}: {first}")
        lines += [f"{'':8}{line}" for line in more]
        if check["fix"]:
            lines.append(f"{'':8}fix: {escape_controls(check['fix'])}")
    if other:
        differences = report["differences"]
        lines.append(f"\n{'Differences' if differences else 'No differences'} from {other}:")
        for name, pair in differences.items():
            here, there = (json.dumps(value) for value in pair)  # Escapes what a file could hide.
            lines.append(f"  {json.dumps(name)[1:-1]}: {here} here, {there} there")
    return "\n".join(lines).rstrip(":")
