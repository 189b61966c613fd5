"""Runs the cases of a program that ends with programs/closing.py, under some checks."""

import json
import sys
import sysconfig

from tests.support.compiling import built, torch_flags, torch_libraries
from tests.support.paths import PROGRAMS
from tests.support.standing_by import OPTIMISERS, held_reports


def fickle():
    source = PROGRAMS / "fickle.cpp"
    helper = built("helper.so", "-shared", "-fPIC", PROGRAMS / "fickle_helper.cpp")
    return built("fickle.so", "-shared", "-O1", *torch_flags(), source, helper, *torch_libraries())


def giving():
    flags = [*torch_flags(), f"-I{sysconfig.get_path('include')}", "-Wl,--no-as-needed"]
    return built("giving.so", "-shared", *flags, PROGRAMS / "giving.cpp", *torch_libraries())


def outcomes(checks, program, cases, *arguments):
    """For each case its failure, or else each check's coverage. "text" has all that was said."""
    command = [sys.executable, PROGRAMS / program, *arguments]
    found = held_reports(command, cases, "--check", checks, imports=OPTIMISERS)
    for line in found["text"].splitlines():
        if line.startswith("ENDED "):
            ending = json.loads(line.partition(" ")[2])
            found[ending["case"]] = ending
    return found


def check_finding(failure, rule, *phrases):
    (finding,) = failure["findings"]
    assert failure["kind"] == "check" and finding["rule"] == rule
    for each in phrases:
        assert each in f"{finding['message']}\n{finding['fix']}"
    assert failure["context"]["line"]
