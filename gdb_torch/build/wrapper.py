"""Stands in for a compiler: `wrapper FOLDER TOOL ARGUMENTS...`. See toolchain.py."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from ..errors import Error
from . import flags, helper


def main() -> None:
    folder, tool, *arguments = sys.argv[1:]
    config = json.loads((Path(folder) / "config.json").read_text())
    options = flags.Options(**config["options"])
    if tool == "nvcc":
        real = {f"{folder}/bin/{name}": command[-1] for name, command in config["tools"].items()}
        try:
            arguments = flags.for_nvcc(arguments, options, real, config.get("nvcc_architectures"))
        except Error as error:
            sys.exit(f"error: {error}")
    else:
        arguments = flags.for_host(arguments, options)
    if config["helper"] and "-o" in arguments and flags.links_torch(arguments):
        try:
            # Before the libraries, which a linker drops unless something earlier needs them.
            arguments.insert(0, str(helper.compiled(config["helper"])))
        except Error as error:
            print(f"gdb-torch: linking without the helper: {error}", file=sys.stderr, flush=True)
    command = config["tools"][tool]
    os.execvp(command[0], [*command, *arguments])
