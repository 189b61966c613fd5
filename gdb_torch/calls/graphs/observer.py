"""Warns of an input that a CUDA graph no longer gets, and of a result that it overwrites."""

from __future__ import annotations

import ctypes
from collections import Counter, defaultdict
from types import FrameType
from typing import Any, Hashable

from ...agent.history_abi import GraphInput, GraphRole
from ...failures.stacks import PYTHON, Frame
from ...system.standard_streams import say
from ...system.wording import counted
from . import statements, variables
from .variables import Binding, Variables

_LOOKS_FROM_ONE_LINE, _MOST_LINES = 4, 3
_CLONE = "keep a clone() of it"

_warned: set[Hashable] = set()  # Each mistake is told once.


class Observer:
    """Make it as the graph's capture ends."""

    MOST_REPLAYS = 256  # After these, the variables are left alone.

    def __init__(self, library: ctypes.PyDLL, torch: Any, graph: int) -> None:
        self._library, self._torch, self._graph = library, torch, graph
        self._finder = variables.Finder(library, torch.Tensor, graph)
        self._looks: Counter[Hashable] = Counter()
        self._inputs: dict[Hashable, Binding] = {}  # Each name that has had one.
        self._own_names: set[Hashable] = set()  # Those that had a result before any replay.
        self._others: dict[int, set[int]] = defaultdict(set)  # What an input's names have got.
        self._callees: dict[Hashable, tuple[str, str]] = {}  # With the line that assigned a name.
        self._earlier: dict[Hashable, list[Variables]] = defaultdict(list)
        self._note(self._finder.variables_in(variables.users_frames()))

    def _note(self, now: Variables) -> None:
        self._inputs.update({key: each for key, each in now.bindings.items() if each.role.is_input})
        if not self._looks:
            self._own_names |= {key for key, each in now.bindings.items() if each.role.is_output}

    def before_replay(self) -> None:
        frames = variables.users_frames()
        site = _site_of(frames)
        if not frames or self._looks[site] == _LOOKS_FROM_ONE_LINE:
            return
        now = self._finder.variables_in(frames)
        self._note(now)
        self._looks[site] += 1
        self._earlier[site].append(now)
        self._find_rebound_inputs(frames, now)
        self._find_collected_results(frames, self._earlier[site])
        for frame in frames:
            self._find_kept_result(frame, frames, now)
        if self._looks[site] == _LOOKS_FROM_ONE_LINE:
            del self._earlier[site]

    def warn_of_lost_inputs(self, given: list[GraphInput]) -> None:
        """One line may free many. Of those, the one that the graph uses first is shown."""
        from ...diagnosis import cuda_graphs  # These take a while to import.
        from ...explainers.cuda_graphs import of_lost_input
        from ...target.own_memory import OwnMemory

        names = {each.role.storage: each.name for each in reversed(self._inputs.values())}
        gone = {each.facts.storage for each in given}
        self._inputs = {
            k: each for k, each in self._inputs.items() if each.role.storage not in gone
        }
        program, by_line = OwnMemory(self._library, self._torch), defaultdict(list)
        for each in sorted(given, key=lambda each: each.used.place):
            lost = cuda_graphs.lost_input(program, each)
            lost.name = names.get(lost.storage, "")
            by_line[lost.freed.context.line if lost.freed else ""].append(lost)
        for line, (first, *others) in by_line.items():
            finding = of_lost_input(first)
            rest = f"\nthe same goes for {counted(len(others), 'other tensor')}" if others else ""
            topic = line, first.used.context.line if first.used else ""
            _warn(topic, variables.users_frames(), finding.message + rest, finding.fix)

    def _find_rebound_inputs(self, frames: list[FrameType], now: Variables) -> None:
        names: dict[int, list[tuple[Binding, Binding]]] = defaultdict(list)
        for key, before in self._inputs.items():
            if key in now.bindings:
                names[before.role.storage].append((before, now.bindings[key]))
        for storage, pairs in names.items():
            if not all(_has_other_input(before.role, each.role) for before, each in pairs):
                continue
            if self._library.gdb_torch_is_renewed(self._graph, storage):
                continue
            name, role = pairs[0][1].name, pairs[0][1].role
            self._others[storage].add(role.start)
            # If the program still has the input, the name may just have been used for another job.
            if len(self._others[storage]) > 1 or not _has_storage(now, storage):
                message = (
                    f"{name} has been given another tensor since the CUDA graph's capture\n"
                    "the graph still reads the one that it had then, which nothing has written to"
                )
                _warn(
                    (name, _place(frames[0])),
                    frames,
                    message,
                    f"keep {name}, and give it new values with copy_()",
                )

    def _find_collected_results(self, frames: list[FrameType], looks: list[Variables]) -> None:
        """`looks` are from one line of the program, and so are a loop's turns."""
        if len(looks) < 3:
            return
        for key, (name, _) in looks[-1].lists.items():
            counts = [_most_alike(each.lists.get(key, ("", []))[1]) for each in looks[-3:]]
            if counts[-1] > max(1, counts[0]):
                message = (
                    f"{name} has the same result of a CUDA graph {counts[-1]} times\n"
                    "each replay overwrites it, so all of them have the latest one's values"
                )
                return _warn(_site_of(frames), frames, message, _CLONE)
        for key, latest in looks[-1].bindings.items():
            three = [each.bindings.get(key) for each in looks[-3:]]
            counts = [each.references for each in three if each and each.role.is_output]
            if len(counts) == 3 and counts[0] < counts[1] < counts[2]:
                message = (
                    f"the program keeps one more reference to {latest.name} after each replay\n"
                    "that is a result of the CUDA graph, which each replay overwrites"
                )
                return _warn(_site_of(frames), frames, message, _CLONE)

    def _find_kept_result(self, frame: FrameType, frames: list[FrameType], now: Variables) -> None:
        """The statement is about to give a second variable what the first one still has."""
        assignment = statements.assignment_in(frame)
        if assignment is None:
            return
        targets = [variables.key_of(frame, name) for name in assignment.targets if name != "_"]
        has_had_one = any(_has_result(now, key) for key in targets)
        for name, line in assignment.read_later.items():
            key = variables.key_of(frame, name)
            if key in targets or key in self._own_names or not _has_result(now, key):
                continue
            callee, place = self._callees.get(key, ("", ""))
            if has_had_one or (targets and callee == assignment.callee):
                source = f", from {place}," if place else ""
                reader = Frame(PYTHON, "", frame.f_code.co_filename, line).place
                message = (
                    f"{name}{source} is a result of a CUDA graph, which this replay overwrites\n"
                    f"{reader} reads it afterwards, and so gets the new values"
                )
                _warn(key, frames, message, _CLONE)
        self._callees.update({key: (assignment.callee, _place(frame)) for key in targets})


def _has_other_input(before: GraphRole, now: GraphRole) -> bool:
    is_of_other_graph = now.is_in_a_graph and now.storage != before.storage
    return now.start != before.start and now.form == before.form and not is_of_other_graph


def _has_storage(now: Variables, storage: int) -> bool:
    listed = (role for _, roles in now.lists.values() for role in roles)
    roles = (*listed, *(each.role for each in now.bindings.values()))
    return any(each.storage == storage for each in roles)


def _has_result(now: Variables, key: Hashable) -> bool:
    return key in now.bindings and now.bindings[key].role.is_output


def _most_alike(roles: list[GraphRole]) -> int:
    counts = Counter((each.start, each.form) for each in roles if each.is_output)
    return max(counts.values(), default=0)


def _site_of(frames: list[FrameType]) -> Hashable:
    return tuple((each.f_code, each.f_lasti) for each in frames)


def _place(frame: FrameType) -> str:
    return Frame(PYTHON, "", frame.f_code.co_filename, frame.f_lineno).place


def _warn(topic: Hashable, frames: list[FrameType], message: str, fix: str) -> None:
    place = ", from ".join(map(_place, frames[:_MOST_LINES]))
    if topic not in _warned:
        _warned.add(topic)
        lines = [*message.splitlines(), *([f"the replay is at {place}"] if place else [])]
        say("warning: " + "\n  ".join([*lines, f"fix: {fix}"]))
