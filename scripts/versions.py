"""Runs the tensor and command tests on other releases of torch and gdb, and other compilers.

Usage: python scripts/versions.py [--install-only] [CASE...]

It installs what a case needs in .cache/versions, with pip and with micromamba, mamba or conda.
All cases take about 25 GB, and need clang++. docs/reference/support.md lists them.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = ROOT / ".cache/versions"
TEST_TOOLS = ["pytest", "pytest-timeout", "pexpect", "pillow", "pyelftools", "ninja", "build"]

TENSORS = [
    "gdb/test_tensor_repr.py",
    "gdb/test_tensor_commands.py::test_statistics_of_random_views",
]
SHORT = [
    *TENSORS,
    "gdb/test_splat_inspect.py",
    "gdb/test_hostile_states.py::test_run_again_with_another_torch",
    "e2e/test_children.py::test_the_report_of_a_script_tells_of_its_child",
]
COMMANDS = [
    "gdb/test_tensor_repr.py",
    "gdb/test_expressions.py",
    "gdb/test_printers.py",
    "gdb/test_slices.py",
    "gdb/test_tensor_commands.py",
    *SHORT[2:],
]
CAUSES = [
    "unit/agent/test_operator_table.py",
    "e2e/test_addresses.py",
    "e2e/test_operators.py::test_the_log_changes_no_result_and_no_lifetime",
    "e2e/test_operators.py::test_an_exception_that_ends_the_program_has_its_cause",
]
SUITES = {
    "tensors": TENSORS,
    "short": SHORT,
    "commands": COMMANDS,
    "causes": CAUSES,
    "compiled": ["e2e/test_compiled.py"],
}


@dataclass(frozen=True)
class Case:
    torch: str = ""  # Empty for this environment's; otherwise the program gets one of its own.
    debugger: str = ""  # conda-forge's package; empty for the system's gdb.
    compiler: str = "g++"
    optimisation: str = "-O0"
    suite: str = "commands"
    chosen: str = ""  # For pytest's -k.


CASES = {
    "oldest": Case("1.13.1", "gdb=12.1", suite="short"),  # CI runs this one.
    "torch-1.13": Case("1.13.1"),
    "torch-2.1": Case("2.1.2"),
    "torch-2.6": Case("2.6.0"),
    "torch-2.13": Case(),
    "torch-2.14": Case("2.14.1", "gdb=18.1"),
    "causes-1.13": Case("1.13.1", "gdb=12.1", suite="causes"),
    "causes-2.1": Case("2.1.2", suite="causes"),
    "causes-2.6": Case("2.6.0", suite="causes"),
    "causes-2.14": Case("2.14.1", "gdb=18.1", suite="causes"),
    "compiled-2.6": Case("2.6.0", suite="compiled"),
    "compiled-2.11": Case("2.11.0", suite="compiled"),
    "compiled-2.14": Case("2.14.1", suite="compiled", chosen="not overflow"),  # It has mended that.
    "gdb-12": Case(debugger="gdb=12.1"),
    "python-3.8": Case(debugger="gdb=14.2 python=3.8", suite="short"),  # Inside the debugger.
    "clang": Case(compiler="clang++"),
    "g++-O2": Case(optimisation="-O2", suite="tensors"),
    "clang-O2": Case(compiler="clang++", optimisation="-O2", suite="tensors"),
    "cuda-gdb-12.9": Case(debugger="cuda-gdb=12.9.79=py*", suite="short"),
    "cuda-gdb-13.1": Case(debugger="cuda-gdb=13.1.115=py*", suite="short"),
    "cuda-gdb-13.2": Case(debugger="cuda-gdb=13.2.20=py*", suite="short"),
}


def installed(name: str, *commands: list[str]) -> Path:
    """The folder's `bin`. FOLDER in a command stands for the folder."""
    folder = CACHE / re.sub(r"[^\w.]+", "-", name).strip("-")
    if not (folder / "ready").exists():
        print(f"==> Installing {name}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        for command in commands:
            subprocess.run([word.replace("FOLDER", str(folder)) for word in command], check=True)
        (folder / "ready").touch()
    return folder / "bin"


def python_for(torch: str) -> str:
    if not torch:
        return sys.executable
    is_old = [int(part) for part in torch.split(".")] < [2, 3]
    era = (
        ["numpy<2", "setuptools<70", "safetensors<0.5"]
        if is_old
        else ["numpy", "setuptools", "safetensors"]
    )
    create = [sys.executable, "-m", "venv", "FOLDER"]
    install = [
        "FOLDER/bin/pip",
        "install",
        "-q",
        "--no-compile",
        f"torch=={torch}",
        *era,
        *TEST_TOOLS,
    ]
    return str(installed(f"torch-{torch}", create, install) / "python")


def debugger_for(packages: str) -> str:
    if not packages:
        return "gdb"
    installer = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if installer is None:
        raise SystemExit(f"{packages} comes from conda-forge: install micromamba, mamba or conda")
    create = [
        installer,
        "create",
        "-q",
        "-y",
        "-p",
        "FOLDER",
        "-c",
        "conda-forge",
        *packages.split(),
    ]
    return str(installed(packages, create) / packages.partition("=")[0])


def version(*command: str) -> str:
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return re.findall(r"\d+(?:\.\d+)+", said)[0]


def run(name: str) -> tuple[bool, str]:
    """Whether the case passed, and a row that says what ran."""
    case = CASES[name]
    python, debugger = python_for(case.torch), debugger_for(case.debugger)
    environment = {
        **os.environ,
        "PATH": os.pathsep.join([os.path.dirname(python), *os.get_exec_path()]),
        "GDB_TORCH_TEST_PYTHON": sys.executable,
        "GDB_TORCH_TEST_GDB": debugger,
        "GDB_TORCH_TEST_COMPILER": case.compiler,
        "GDB_TORCH_TEST_FLAGS": case.optimisation.replace("-O0", ""),
    }
    # torch was installed without bytecode, and would otherwise be compiled at every import.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    print(f"==> Testing {name}", flush=True)
    tests = [f"tests/{test}" for test in SUITES[case.suite]]
    command = [python, "-m", "pytest", "-q", "--tb=short", "-k", case.chosen, *tests]
    finished = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)
    summary = finished.stdout.strip().rpartition("\n")[2]
    print(finished.stdout if finished.returncode else summary, flush=True)
    cells = [
        f"`{name}`",
        version(python, "-c", "import torch; print(torch.__version__)"),
        f"{os.path.basename(debugger)} {version(debugger, '--version')}",
        f"{case.compiler} {version(case.compiler, '--version')} `{case.optimisation}`",
        case.suite,
        ", ".join(re.findall(r"\d+ (?:passed|failed|errors?)", summary)),
    ]
    return not finished.returncode, f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of: {', '.join(CASES)}")
    parser.add_argument("--install-only", action="store_true", help="run no tests")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"there is no case {min(unknown)}")
    names = options.cases or list(CASES)
    for name in names:
        if not shutil.which(CASES[name].compiler):
            parser.error(
                f"the case {name} needs {CASES[name].compiler}: install it, or name others"
            )
    if options.install_only:
        for name in names:
            python_for(CASES[name].torch)
            debugger_for(CASES[name].debugger)
        return 0
    failures = 0
    for name in names:
        passed, row = run(name)
        failures += not passed
        print(row, flush=True)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
