"""Print the tensor layout of a Python's torch.

The debugger measures a layout by itself wherever it can. This is for a core file or
a LibTorch program on a machine without that torch: save the output there, and load
it with "set torch layout FILE".
"""

from __future__ import annotations

import argparse
import sys

from ..system import pythons


def configure(parser: argparse.ArgumentParser) -> None:
    pythons.add_option(parser)


def execute(options: argparse.Namespace) -> int:
    sys.stdout.write(pythons.run(pythons.choose(options), "calibrate"))
    return 0
