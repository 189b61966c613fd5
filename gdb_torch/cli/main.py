"""Argument parsing and the error boundary of the `gdb-torch` command."""

from __future__ import annotations

import argparse
import importlib
import re
import signal
import sys
from contextlib import suppress
from typing import Sequence

from .. import __version__
from ..errors import Error
from ..system import paths, standard_streams
from .options import WATCH_NAME

SUBCOMMANDS = (
    "demo",
    "run",
    "attach",
    "core",
    "report",
    "diff",
    "inspect",
    "replay",
    "build",
    "doctor",
    "init",
    "calibrate",
)


def parser(subcommands: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gdb-torch", description="See PyTorch tensors and Gaussian splats in gdb and cuda-gdb."
    )
    parser.add_argument("--version", action="version", version=f"gdb-torch {__version__}")
    places = {
        "--python": (sys.executable, "the Python that gdb-torch is installed in"),
        "--loader": (paths.LOADER, "the script that loads gdb-torch into a debugger"),
        "--cmake": (paths.bundled("csrc") / "gdb_torch.cmake", "the file for CMake to include"),
    }
    for flag, (path, what) in places.items():
        parser.add_argument(
            flag, action="store_const", dest="place", const=path, help=f"print {what}"
        )
    choices = parser.add_subparsers(dest="subcommand", metavar="COMMAND")
    for name in subcommands:
        module = importlib.import_module(f"{__package__}.{name}")
        description = module.__doc__ or ""
        subparser = choices.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        subparser.set_defaults(execute=module.execute)
        module.configure(subparser)
    return parser


def _execute() -> int:
    # Importing only the one that was asked for keeps the way to the first breakpoint short.
    whole = parser([name for name in sys.argv[1:2] if name in SUBCOMMANDS] or SUBCOMMANDS)
    options = whole.parse_args(
        [re.sub(r"^--watch=", f"{WATCH_NAME}=", word) for word in sys.argv[1:]]
    )
    if options.place:
        print(options.place)
        return 0
    if options.subcommand is None:
        whole.print_help(sys.stderr)
        return 2
    return int(options.execute(options))


def main() -> None:
    standard_streams.fill()
    try:
        status = _execute()
        sys.stdout.flush()
    except BrokenPipeError:  # As with "| head".
        status = 128 + signal.SIGPIPE
    except (Error, OSError) as error:
        status = 2
        with suppress(OSError):  # Standard error may be what has failed.
            print(f"gdb-torch: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        status = 130
    except Exception as error:
        from ..system import log  # Importing logging would slow every start.

        log.unexpected(error)
        raise
    finally:
        standard_streams.flush()
    sys.exit(status)
