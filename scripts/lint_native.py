"""Holds the agent's C++ to the compiler's warnings, and to clang-tidy.

Usage: python scripts/lint_native.py [--quick]

It compiles against the torch of the Python that runs it. With --quick it only parses the sources
for warnings, which needs no clang-tidy.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from gdb_torch.agent import building  # noqa: E402

AGENT = ROOT / "csrc/agent"
# These are read as one with agent.cpp, so that the headers are examined only once.
PARTS = sorted(AGENT.glob("checks/*/exports.cpp"))
WARNINGS = [
    "-Wall",
    "-Wextra",
    "-Werror",
    "-Wno-missing-field-initializers",  # The agent leaves members out of braces to make them zero.
]


def options_for(source: Path) -> list[str]:
    """Those of the users' build that a compiler needs before it links."""
    options = ["-std=c++17"]
    if source.name == "agent.cpp":
        options = building.options_for(torch)
        for part in PARTS:
            options += ["-include", str(part)]
    kept = [option for option in options if not option.startswith(("-l", "-L"))]
    return [f"-iquote{AGENT}", *kept]


def commands(is_quick: bool) -> list[list[str]]:
    # Some warnings, such as of a value that may be uninitialised, come only from the optimiser.
    depth = ["-fsyntax-only"] if is_quick else ["-O2", "-S", "-o", os.devnull]
    tidy = str(Path(sys.executable).with_name("clang-tidy"))
    found = []
    for source in sorted(set(AGENT.rglob("*.cpp")) - set(PARTS)):
        if not is_quick:
            found.append([tidy, "--quiet", str(source), "--", *options_for(source)])
        found.append(["c++", *WARNINGS, *depth, *options_for(source), str(source)])
    return found


def passes(command: list[str]) -> bool:
    finished = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if finished.returncode:
        print(finished.stdout, end="", flush=True)
    return not finished.returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(passes, commands(parser.parse_args().quick)))
    print(f"torch {torch.__version__}: {sum(results)} of {len(results)} native checks passed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
