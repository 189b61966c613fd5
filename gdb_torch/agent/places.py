"""The places for a breakpoint that no debugger knows: Python's lines, operators and modules."""

from __future__ import annotations

import ast
import difflib
import glob
import os
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Sequence

from ..cpython import pybreaks, pypaths
from ..errors import Error
from ..system import log
from .breakpoints_abi import PLACE_BYTES, PlaceKind

FUNCTION = "gdb_torch_at_breakpoints"  # The program calls it at each of them.
NEEDS_AGENT = 'it needs the agent, which "gdb-torch run" loads into Python unless given --no-log'

_IN_A_FILE = re.compile(r"""['"]?(.+\.py)['"]?:([\w.]+)['"]?""")
_OPERATOR = re.compile(r"\w+::\w+(\.\w+)?")
_NODE = re.compile(r"[A-Z]\w*Backward\d*")
_IN_TORCH_OPS = re.compile(r"torch\.ops\.(\w+)\.([\w.]+)")
_OF_TORCH = re.compile(r"(?:torch|F)\.(?:(linalg|special|fft)\.)?(?:\w+\.)*([a-z_]\w*)")
_PYTHON_OF_TORCH = {  # Where those of torch's functions are that are no operators.
    "torch": "torch/functional.py",
    "F": "torch/nn/functional.py",
    "torch.nn.functional": "torch/nn/functional.py",
}
_SCHEMAS = "torch/include/ATen/RegistrationDeclarations.h"
_MOST_FOLDERS = 5000


class Place(NamedTuple):
    kind: PlaceKind
    text: str
    first_line: int = 0
    last_line: int = 0

    @property
    def location(self) -> str:
        """As a debugger takes it."""
        if self.kind is not PlaceKind.LINE:
            return self.text
        file = self.text if re.fullmatch(r"[\w/.+-]+", self.text) else f"'{self.text}'"
        return f"{file}:{self.first_line}"

    @property
    def may_be_compiled(self) -> bool:
        """Whether a library that is yet to be loaded may have a function of this name."""
        return self.kind is PlaceKind.CALL and not self.text.startswith("aten::")


@dataclass(frozen=True)
class Surroundings:
    """Where the program's files are."""

    folders: Sequence[str]  # These are searched with all that is below them.
    packages: Sequence[str]  # The folders of its installed packages.
    running: Sequence[str] = ()  # The files of its frames.
    scripts: Sequence[str] = ()  # Those of a program that is yet to start.

    @classmethod
    def of_command(cls, argv: Sequence[str], python_path: str) -> Surroundings:
        scripts = [word for word in argv if word.endswith(".py") and os.path.isfile(word)]
        folders = [".", *map(os.path.dirname, scripts), *python_path.split(os.pathsep)]
        prefix = glob.escape(os.path.dirname(os.path.dirname(argv[0])))
        packages = glob.glob(f"{prefix}/lib/python3*/site-packages")
        return cls(folders, packages, scripts, scripts)

    def file_named(self, name: str) -> str:
        """Raises Error unless just one file fits. The name may be only the end of its path."""
        end = f"/{os.path.normpath(name)}"
        found = [path for path in self.running if os.path.abspath(path).endswith(end)]
        if os.path.isfile(name):
            found = [name]
        for folder in () if found else self._all_folders():
            found += filter(os.path.isfile, [os.path.join(folder, name)])
        files = sorted(set(map(os.path.realpath, found)))
        if not files:
            raise Error(f"no {name} is in or below the program's folders; give its whole path")
        if len(files) > 1:
            raise Error(f"{name} may be {files[0]} or {files[1]}; give more of its path")
        return files[0]

    def _all_folders(self) -> list[str]:
        found = list(self.packages)
        for top in {os.path.realpath(each) for each in self.folders}:
            for folder, children, _ in islice(os.walk(top), _MOST_FOLDERS):
                found.append(folder)
                children[:] = [each for each in children if not _holds_copies(each)]
        return found

    def makes_object_named(self, name: str) -> bool:
        return any(pybreaks.assigns_call_to(file, name) for file in self.scripts)

    def function_of_torch(self, path: str) -> Place | None:
        """None unless torch has written it in Python. Then no operator need have its name."""
        module, _, name = path.rpartition(".")
        for folder in self.packages if module in _PYTHON_OF_TORCH else ():
            file = os.path.realpath(os.path.join(folder, _PYTHON_OF_TORCH[module]))
            with log.expected(Error):
                return Place(PlaceKind.LINE, file, *pybreaks.lines_of(file, name))
        return None

    def operators(self) -> set[str]:
        """torch's own, with their overloads and without. There are none if torch is not found."""
        for folder in self.packages:
            with log.expected(OSError):
                schemas = re.findall(r'"(aten::[\w.]+)\(', Path(folder, _SCHEMAS).read_text())
                overloads = {each if "." in each else f"{each}.default" for each in schemas}
                return overloads | {each.partition(".")[0] for each in schemas}
        return set()


def _holds_copies(folder: str) -> bool:
    return folder.startswith((".", "__")) or folder in ("build", "site-packages", "wandb")


def split(argument: str) -> tuple[str, str]:
    """The location and the condition of what `break` was given."""
    location, *condition = re.split(r"\s+if\b", argument, maxsplit=1)
    return location.strip(), "".join(condition).strip()


def is_never_compiled(location: str) -> bool:
    """Whether its form shows that it is no place in C++."""
    is_symbol = re.search(r"\.(cold|part|isra|constprop)\b", location)
    is_path = re.match(r"aten::|\w+[.\[][^:]*$", location) and not is_symbol
    return bool(is_path or _IN_A_FILE.fullmatch(location))


def parse(location: str, around: Surroundings) -> Place | None:
    """None if only the debugger can know the location. Raises Error for one that cannot be."""
    if len(os.fsencode(location)) >= PLACE_BYTES:
        return None
    if found := _IN_A_FILE.fullmatch(location):
        file = around.file_named(found[1])
        return Place(PlaceKind.LINE, file, *pybreaks.lines_of(file, found[2]))
    if location.endswith(".py"):
        raise Error(f"it needs a line or a function, as in {location}:12")
    if found := _IN_TORCH_OPS.fullmatch(location):
        location = f"{found[1]}::{found[2]}"
    elif place := around.function_of_torch(location):
        return place
    elif found := _OF_TORCH.fullmatch(location):
        location = "aten::" + "_".join(filter(None, found.groups()))
    if _OPERATOR.fullmatch(location) or _NODE.fullmatch(location):
        _refuse_unknown_operator(location, around)
        return Place(PlaceKind.CALL, location)
    if not is_never_compiled(location):
        return None
    location = re.sub(r"\.(\d+)(?=[.\[]|$)", r"[\1]", location)  # As named_modules has it.
    path = pypaths.parse(location)
    if path is None:
        return None
    for step in path.steps:
        if not (step.is_attribute or re.fullmatch(r"""-?\d+|"[^"\\]*"|'[^'\\]*'""", step.text)):
            raise Error(f"a module's path takes only numbers and strings in brackets, not {step}")
    return Place(PlaceKind.MODULE, location)


def _refuse_unknown_operator(name: str, around: Surroundings) -> None:
    known = around.operators() if name.startswith("aten::") else set()
    if known and name not in known:
        alike = [each for each in known if ("." in each) == ("." in name)]
        near = difflib.get_close_matches(name, alike, n=3, cutoff=0.8)
        hint = f"; near matches: {', '.join(near)}" if near else ""
        raise Error(f"torch has no operator {name}{hint}")


def refuse_bad_condition(condition: str) -> None:
    """One that uses a $ is the debugger's to judge."""
    if condition and not is_debuggers(condition):
        try:
            ast.parse(condition, mode="eval")
        except SyntaxError as error:
            hint = '; write "and", "or" and "not"' if re.search(r"&&|\|\||![^=]", condition) else ""
            raise Error(f"its condition is not Python: {error.msg}{hint}") from None


def is_debuggers(condition: str) -> bool:
    return "$" in re.sub(r""""[^"]*"|'[^']*'""", "", condition)


def settled(argument: str, around: Surroundings, has_agent: bool) -> tuple[str, Place | None]:
    """What `break` was given, in the form that means the same in any process and folder."""
    location, condition = split(argument)
    if not has_agent:
        if is_never_compiled(location):
            raise Error(NEEDS_AGENT)
        return argument, None
    if location.isidentifier() and around.makes_object_named(location):
        location += ".forward"
    place = parse(location, around)
    if place is None:
        return argument, None
    if not place.may_be_compiled:
        refuse_bad_condition(condition)
    return place.location + (f" if {condition}" if condition else ""), place
