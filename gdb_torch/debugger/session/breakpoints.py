"""Serves the breakpoints on Python's lines, on operators and on modules.

To the debugger each is a pending breakpoint, so its own commands list, disable and delete them. The
program looks for their places, and then calls a function that has a hidden breakpoint.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

import gdb

from ...agent import places
from ...agent.breakpoints_abi import MOST_BREAKPOINTS, Breakpoint, PlaceKind, StopReason
from ...agent.places import Place, Surroundings
from ...cpython import pypaths
from ...errors import Error, Unavailable
from ...failures import stacks
from ...system import log
from ..data import conditions, names, python_paths
from ..gdbapi import caches, output, parameters
from ..inferior import breakpoint_table, debugged, process, x86_64
from ..inferior.hidden_breakpoints import HiddenBreakpoint

_ONE_OFF = MOST_BREAKPOINTS - 1  # The position of what torch-step and its like wait for.
_CALLABLES = ("type", "FunctionMeta", "function", "builtin_function_or_method", "module")


@dataclass
class _Served:
    breakpoint: gdb.Breakpoint
    place: Place
    entry: Breakpoint
    first_condition: str
    arrivals: int = 0
    has_stopped: bool = False
    # As the user left it. With a `condition`, the debugger disables it at each new library.
    is_enabled: bool = True

    @property
    def condition(self) -> str:
        return self.breakpoint.condition or self.first_condition

    @property
    def title(self) -> str:
        place = self.place
        line = stacks.Frame(stacks.PYTHON, "", place.text, place.first_line).place
        name = line if place.kind is PlaceKind.LINE else place.text
        return f"breakpoint {self.breakpoint.number} ({name})"


class Breakpoints:
    def __init__(self) -> None:
        self.will_have_agent = False  # Whether the launcher has asked the program to load it.
        self.stopped_for = ""  # Such as "breakpoint 1 (aten::mm)".
        self.is_at_one_off = False
        self.is_at_start_of_call = self.is_at_end_of_call = False
        self.is_silent = False  # Whether the commands of the stop's breakpoint say so.
        self._stopped_at: list[_Served] = []
        self._served: dict[int, _Served] = {}  # By their positions in the table.
        self._one_off: tuple[Breakpoint, str] | None = None
        self._next_position = 0
        self._is_setting = False
        self._hidden = HiddenBreakpoint(places.FUNCTION, self._on_arrival)

    def install(self) -> None:
        gdb.events.breakpoint_created.connect(self._on_created)
        gdb.events.breakpoint_modified.connect(self._on_modified)
        gdb.events.breakpoint_deleted.connect(self._on_deleted)

    # Setting them.

    def set(self, argument: str, command: str = "break") -> str:
        """Takes whatever `break` does, and returns what to tell the user. Raises Error."""
        argument, place = self._settled(argument)
        before = set(gdb.breakpoints())
        self._is_setting = True
        try:
            with parameters.changed("breakpoint pending", True):
                said = gdb.execute(f"{command} {argument}", to_string=True)
        finally:
            self._is_setting = False
        for made in set(gdb.breakpoints()) - before:
            if place and made.visible and made.pending:
                return self._serve(made, place, places.split(argument)[1])
        return said.rstrip()

    def _on_created(self, made: gdb.Breakpoint) -> None:
        """An editor's breakpoints may be meant for Python's debugger, so they are not refused."""
        if self._is_setting or not (made.visible and made.location and made.pending):
            return
        location = places.split(made.location)[0]
        condition = made.condition or places.split(_listing_of(made))[1]
        try:
            place = self._settled(f"{location} if {condition}")[1]
        except Error as error:
            if not output.has_front_end():
                output.note(f"cannot set the breakpoint {location}: {error}")
                gdb.post_event(lambda: made.delete() if made.is_valid() else None)
            return
        if place:
            said = self._serve(made, place, condition)
            if not place.may_be_compiled:
                output.note(said)

    def _settled(self, argument: str) -> tuple[str, Place | None]:
        location = places.split(argument)[0]
        has_agent = self.will_have_agent or (process.is_live() and _has_table())
        if location.isidentifier() and _leads_to_module(location):
            argument = argument.replace(location, f"{location}.forward", 1)
        argument, place = places.settled(argument, _surroundings(), has_agent)
        if place and len(self._served) == _ONE_OFF:
            raise Error(f"there may be at most {_ONE_OFF} on lines, operators and modules")
        if place and place.kind is PlaceKind.MODULE:
            _refuse_if_no_module(place.text)
        return argument, place

    def _serve(self, made: gdb.Breakpoint, place: Place, condition: str) -> str:
        """Positions are used in turn, as a thread may be about to report one that is just freed."""
        while self._next_position in self._served:
            self._next_position = (self._next_position + 1) % _ONE_OFF
        served = _Served(made, place, breakpoint_table.entry_for(place), condition)
        self._served[self._next_position] = served
        self._next_position = (self._next_position + 1) % _ONE_OFF
        self._write()
        return f"{served.title} is set"

    def _on_modified(self, changed: gdb.Breakpoint) -> None:
        if served := self._find(changed):
            served.entry.first_step, served.is_enabled = 0, changed.enabled
            if not changed.pending:  # It has turned out to be a function of a library.
                self._on_deleted(changed)
            self._write()

    def _on_deleted(self, gone: gdb.Breakpoint) -> None:
        if served := self._find(gone):
            self._served = {at: each for at, each in self._served.items() if each is not served}
            self._write()

    def _find(self, breakpoint: gdb.Breakpoint) -> _Served | None:
        return next((each for each in self._served.values() if each.breakpoint is breakpoint), None)

    def serves(self, breakpoint: gdb.Breakpoint) -> bool:
        served = self._find(breakpoint)
        return bool(served and (served.arrivals or not served.place.may_be_compiled))

    def wait_once_for(self, entry: Breakpoint, title: str) -> None:
        """It lasts until `end_wait`. Raises Error if the program cannot look for it."""
        if not (process.is_live() and _has_table()):
            raise Error(places.NEEDS_AGENT if process.is_live() else "the program is not running")
        self._one_off = entry, title
        self._write()

    def end_wait(self) -> None:
        self._one_off = None
        self._write()

    def _write(self) -> None:
        served = self._served.items()
        entries = {at: each.entry for at, each in served if each.is_enabled}
        if self._one_off:
            entries[_ONE_OFF] = self._one_off[0]
        caches.forget_stop()
        with log.expected(Unavailable):
            breakpoint_table.write(entries)
        if entries:
            self._hidden.start()

    def on_library(self, name: str) -> None:
        if name in breakpoint_table.LIBRARIES:
            for each in self._served.values():
                each.entry.first_step = 0
            self._write()

    # Stopping at them.

    def _on_arrival(self) -> bool:
        frame = gdb.newest_frame()
        bits, reason = (x86_64.integer_argument(frame, index) for index in (0, 1))
        reached = [each for position, each in self._served.items() if bits >> position & 1]
        if reason == StopReason.NO_SUCH_MODULE:
            for each in reached:
                _tell_if_no_module(each)
            return False
        self.is_at_start_of_call = _is_called_by_agent(frame)
        self._stopped_at = [each for each in reached if self._should_stop(each)]
        titles = [each.title for each in self._stopped_at]
        self.is_at_one_off = bool(self._one_off and bits >> _ONE_OFF & 1)
        if self._one_off and self.is_at_one_off:
            entry, title = self._one_off
            self.is_at_end_of_call = entry.kind == PlaceKind.RESULT
            self.is_at_start_of_call &= not self.is_at_end_of_call
            titles = titles or [
                f"{title}, which has thrown" if reason == StopReason.THROWN else title
            ]
        if not titles:
            self.on_resume()
            return False
        self.stopped_for = " and ".join(titles)
        script = "".join(each.breakpoint.commands or "" for each in self._stopped_at)
        self.is_silent = script.split()[:1] == ["silent"]
        self._hidden.set_commands(script)
        return True

    def _should_stop(self, served: _Served) -> bool:
        """As the debugger does, it stops if the condition cannot be evaluated."""
        served.arrivals += 1
        if served.condition:
            try:
                caches.forget_command()
                holds, first_step = conditions.judge(served.condition, self.is_at_start_of_call)
            except (Error, gdb.error, SyntaxError) as error:
                output.note(f"cannot evaluate the condition of {served.title}: {error}")
                holds, first_step = True, 0
            if first_step:
                served.entry.first_step = first_step
                self._write()
            if not holds:
                return False
        served.has_stopped = True
        if served.breakpoint.ignore_count:
            served.breakpoint.ignore_count -= 1
            return False
        return True

    def on_stop(self) -> None:
        """Do what the debugger would, if it knew that they had been hit."""
        stopped_at, self._stopped_at = self._stopped_at, []
        for each in stopped_at:
            if each.breakpoint.temporary:
                each.breakpoint.delete()
            elif _listing_of(each.breakpoint).split()[2] == "dis":  # That is "enable once".
                each.breakpoint.enabled = False
        for each in list(self._served.values()):
            if each.is_enabled and not each.breakpoint.enabled:
                each.breakpoint.enabled = True

    def on_resume(self) -> None:
        self.stopped_for = ""
        self.is_at_one_off = self.is_silent = False
        self.is_at_start_of_call = self.is_at_end_of_call = False

    def account_of(self, breakpoint: gdb.Breakpoint) -> tuple[int, str] | None:
        """How often the program came to its place, and why it never stopped. None if it did."""
        served = self._find(breakpoint)
        assert served
        if served.has_stopped:
            return None
        if served.arrivals:
            return served.arrivals, "the program came there, but its condition never held"
        return 0, _NEVER_REACHED[served.place.kind]


_NEVER_REACHED = {
    PlaceKind.LINE: "that line was not seen to run. Code that torch.compile has compiled runs none",
    PlaceKind.CALL: "the program never called that operator. torch.compile's own kernels call none",
    PlaceKind.MODULE: (
        "no module or function at that path was seen to run. Code that torch.compile has compiled "
        "runs none"
    ),
}


def _listing_of(breakpoint: gdb.Breakpoint) -> str:
    return gdb.execute(f"info breakpoints {breakpoint.number}", to_string=True).splitlines()[1]


def _is_called_by_agent(frame: gdb.Frame) -> bool:
    """Then it is at a call. For a line or a module, Python calls it through ctypes."""
    caller = frame.older()
    return bool(caller and (gdb.solib_name(caller.pc()) or "").endswith(breakpoint_table.AGENT))


def _has_table() -> bool:
    return any(map(process.library, breakpoint_table.LIBRARIES))


def _surroundings() -> Surroundings:
    running: list[str] = []
    packages = []
    if process.is_live():
        with log.expected(Unavailable):
            running = [each.file for each in debugged.current().python.running_places()]
        if torch := process.library("libtorch_cpu.so"):
            packages.append(torch.path.rpartition("/torch/lib/")[0])
    folders = [os.path.dirname(file) for file in running if stacks.is_users_python(file)]
    return Surroundings([".", *folders], packages, running)


def _found_at(text: str) -> python_paths.Found | None:
    """None if the path's variable does not exist yet. Raises Error if the rest leads nowhere."""
    path = pypaths.parse(re.sub(r"\.forward$", "", text))
    if path is None or not process.is_live():
        return None
    try:
        root = python_paths.lookup(pypaths.Path(path.root), names.key)
    except Error:  # It is a local with no value.
        return None
    if root is None or root.type_name in ("NoneType", *_CALLABLES):
        return None
    return python_paths.lookup(path, names.key)


def _leads_to_module(text: str) -> bool:
    found = _found_at(text)
    return bool(found and found.is_module)


def _refuse_if_no_module(text: str) -> None:
    found = _found_at(text)
    if found and not found.is_module and found.type_name not in _CALLABLES:
        raise Error(f"{found.name} is of type {found.type_name}, not an nn.Module")


def _tell_if_no_module(served: _Served) -> None:
    try:
        _refuse_if_no_module(served.place.text)
    except Error as error:
        output.note(f"{served.title} leads to no module so far: {error}")
