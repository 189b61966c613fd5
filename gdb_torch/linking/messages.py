"""The words in which the dynamic loader, Python and torch say that something did not load."""

from __future__ import annotations

import re

# A path may have spaces in it, and another exception's words may come before it.
_FILE = r"(?P<file>[^\n:]+)"

UNDEFINED_SYMBOL = re.compile(rf"{_FILE}: undefined symbol: (?P<symbol>[\w$.]*[\w$])")
NO_VERSION = re.compile(
    rf"{_FILE}: version [`'](?P<version>[\w.+-]+)' not found \(required by (?P<user>[^\n]+?\.so"
    r"[.\d]*)\)"
)
NO_LIBRARY = re.compile(r"(?P<name>[\w.+/-]+): cannot open shared object file: No such file")
NO_INIT_FUNCTION = re.compile(r"does not define module export function \(PyInit_(?P<name>\w+)\)")
OTHER_PYTHON = re.compile(r"module was compiled for Python (?P<release>\d+\.\d+)")
NO_MODULE = re.compile(r"No module named '(?P<name>[\w.]+)'")
NO_SUBMODULE = re.compile(
    r"cannot import name '(?P<name>\w+)' from [^\n']*'(?P<package>[\w.]+)'"
    r"[^\n/]*(\((?P<folder>/[^\n]*)/__init__\.py\))?"
)
# A package that hides a failure to load its library fails later, in one of these ways.
NO_OPERATOR = re.compile(r"(?:operator|No such operator) (?P<package>\w+)::(?P<name>\w+)")
NO_ATTRIBUTE = re.compile(
    r"'_OpNamespace' '(?P<package>\w+)' object has no attribute '(?P<name>\w+)'"
)

# Each pattern is tried only on a message with these words, as some are slow on a long line.
_KEY_WORDS = {
    UNDEFINED_SYMBOL: "undefined symbol",
    NO_VERSION: "not found (required by",
    NO_LIBRARY: "cannot open shared object",
    NO_INIT_FUNCTION: "PyInit_",
    OTHER_PYTHON: "Python version mismatch",
    NO_MODULE: "No module named",
    NO_SUBMODULE: "cannot import name",
    NO_OPERATOR: "operator ",
    NO_ATTRIBUTE: "_OpNamespace",
}
_NO_SUCH_OPERATOR = ("does not exist", "No such operator")


def recognise(message: str) -> re.Match[str] | None:
    """The match of the first pattern here that fits, or None if this is another kind of error."""
    for pattern, words in _KEY_WORDS.items():
        for line in message.splitlines():
            if pattern is NO_OPERATOR and not any(each in line for each in _NO_SUCH_OPERATOR):
                continue
            if words in line and (match := pattern.search(line)):
                return match
    return None
