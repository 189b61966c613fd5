"""Builds programs/careless.cpp, and runs the programs that use it with no debugger."""

import sys

from tests.support.compiling import built, torch_flags, torch_libraries
from tests.support.paths import PROGRAMS, ROOT
from tests.support.processes import last_json, succeed


def library():
    source = PROGRAMS / "careless.cpp"
    return built("careless.so", "-shared", "-O1", *torch_flags(), source, *torch_libraries())


def answer_of(program, *arguments, timeout=600):
    module = f"tests.support.programs.{program}"
    command = [sys.executable, "-m", module, library(), *arguments]
    return last_json(succeed(*command, cwd=ROOT, timeout=timeout))
