"""Set up plain gdb and cuda-gdb, by adding one marked block to each one's init file.

The block loads gdb-torch, and lets extensions in this environment run their gdb scripts.
Running it again replaces the block; your own lines are kept.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from ..errors import Error
from ..system import debuggers, log, paths, pythons
from . import vscode

_BEGIN = "# >>> gdb-torch >>>"
_END = "# <<< gdb-torch <<<"
_PRINT_PACKAGES = "import sysconfig; print(sysconfig.get_path('platlib'))"
_BLOCK = re.compile(rf"^{_BEGIN}.*?^{_END}[^\n]*\n?".encode(), re.DOTALL | re.MULTILINE)


def configure(parser: argparse.ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--print", action="store_true", help="write the lines to standard output")
    choice.add_argument("--remove", action="store_true", help="take the block out again")
    choice.add_argument(
        "--vscode",
        action="store_true",
        help="instead, add a launch configuration to .vscode/launch.json in this folder",
    )
    parser.add_argument(
        "--trust",
        metavar="FOLDER",
        action="append",
        default=[],
        help="also trust the gdb scripts of libraries under this folder",
    )
    pythons.add_option(parser)


def execute(options: argparse.Namespace) -> int:
    if options.vscode:
        file = Path(".vscode/launch.json")
        python = _python_with_torch(options)
        print(f"{file}: {vscode.add(file, python)}")
        if python is None:
            print("warning: no Python with torch was found; name it with --python", file=sys.stderr)
        return 0
    text = "" if options.remove else block([*_packages_beside_torch(options), *options.trust])
    if options.print:
        print(text, end="")
        return 0
    files = {
        init_file(shutil.which("gdb"), "gdbinit"),
        init_file(next(debuggers.cuda_debuggers(), None), "cuda-gdbinit"),
    }
    changes = {file: _edited(file, os.fsencode(text)) for file in sorted(files)}
    for file, content in changes.items():
        if content is None:
            print(f"{file}: {'has no gdb-torch block' if options.remove else 'already set up'}")
        else:
            paths.write_atomically(file.resolve(), content)  # Through a link, not over it.
            print(f"{file}: {'removed' if options.remove else 'wrote'} the gdb-torch block")
    return 0


def _python_with_torch(options: argparse.Namespace) -> str | None:
    """The Python with torch, or None if none is named or found: torch may be installed later."""
    try:
        return pythons.choose(options)
    except Error:
        if options.python:
            raise
        return None


def _packages_beside_torch(options: argparse.Namespace) -> list[str]:
    """Where "gdb-torch build" installs extensions, if that is not gdb-torch's own environment."""
    python = _python_with_torch(options)
    if python is None or python == sys.executable:
        return []
    found = subprocess.run([python, "-c", _PRINT_PACKAGES], cwd="/", capture_output=True)
    return os.fsdecode(found.stdout).splitlines()[-1:]


def block(more_folders: list[str]) -> str:
    """The marked lines for an init file, which load gdb-torch and trust these folders too."""
    folders = [sysconfig.get_path("platlib"), *more_folders]
    trusted = list(dict.fromkeys(os.path.realpath(folder) for folder in folders))
    for folder in trusted:
        if folder in ("/", os.path.realpath(Path.home())) or set(folder) & set("*?[$:\n"):
            raise Error(f"refusing to trust {folder}: name a project's or an environment's folder")
    loader = ascii(str(paths.LOADER))
    lines = [
        f"{_BEGIN} (remove with: gdb-torch init --remove)",
        *(f"add-auto-load-safe-path {folder}" for folder in trusted),
        # Should gdb-torch be uninstalled, the debugger still starts without an error.
        f"python if __import__('os').path.exists({loader}): __import__('runpy').run_path({loader})",
        _END,
    ]
    return "\n".join(lines) + "\n"


def init_file(debugger: str | None, name: str) -> Path:
    """The one user init file that this debugger reads, which need not exist yet."""
    if debugger:
        usage = b""
        with log.expected(OSError, subprocess.TimeoutExpired):
            usage = subprocess.run([debugger, "--help"], capture_output=True, timeout=60).stdout
        if named := re.search(rb"user-specific init file: (.+)", usage):
            return Path(os.fsdecode(named.group(1)))
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "gdb" / name
    return config if config.exists() else Path.home() / f".{name}"


def _edited(file: Path, new_block: bytes) -> bytes | None:
    """The file's content with the block put in or, if empty, taken out. None if unchanged."""
    old = file.read_bytes() if file.exists() else b""
    blocks = len(_BLOCK.findall(old))
    if not blocks == old.count(_BEGIN.encode()) == old.count(_END.encode()):
        raise Error(f'{file} has a "{_BEGIN}" or "{_END}" line without its partner; mend it first')
    if blocks:
        replacements = iter([new_block])
        new = _BLOCK.sub(lambda _: next(replacements, b""), old)
    else:
        needs_line_end = new_block and old and not old.endswith(b"\n")
        new = old + (b"\n" if needs_line_end else b"") + new_block
    return None if new == old else new
