"""Argument parsing and the error boundary of the `gdb-torch` command."""

from __future__ import annotations

import argparse
import sys

from .. import __version__
from ..errors import Error
from . import calibrate, demo, run

_SUBCOMMANDS = (demo, run, calibrate)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gdb-torch", description="See PyTorch tensors and Gaussian splats in gdb and cuda-gdb."
    )
    parser.add_argument("--version", action="version", version=f"gdb-torch {__version__}")
    parser.add_argument(
        "--python", action="store_true", dest="which_python", help="print this command's Python"
    )
    choices = parser.add_subparsers(dest="subcommand", metavar="COMMAND")
    for module in _SUBCOMMANDS:
        description = module.__doc__ or ""
        subparser = choices.add_parser(
            module.__name__.rpartition(".")[2],
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        subparser.set_defaults(execute=module.execute)
        module.configure(subparser)
    return parser


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if options.which_python:
        print(sys.executable)
        return
    if options.subcommand is None:
        parser.print_help(sys.stderr)
        sys.exit(2)
    try:
        sys.exit(options.execute(options))
    except (Error, OSError) as error:
        print(f"gdb-torch: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
