"""Compares two recordings, process by process."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..formats.recording_abi import NO_STEP
from . import overwriting, recording, tracing
from .causes import Origin
from .matching import ALONE, Mask, Matching
from .recording import Call, Process


class Group(NamedTuple):
    """Some of one run's calls."""

    size: int
    first: Call | None


class Step(NamedTuple):
    """How many calls of one step are of each kind."""

    same: int
    different: int
    only_first: int
    only_second: int


@dataclass
class OfProcess:
    processes: tuple[Process, Process]
    origin: Origin | None
    same: int
    same_before: int  # Those that came before the origin.
    different: int
    last_different: Call | None
    doubtful: Group  # They differ only in tensors that may have unwritten elements.
    overwritten: Group  # They differ, but a copy has replaced their results.
    alone: tuple[Group, Group]
    steps: dict[int | None, Step]

    @property
    def title(self) -> str:
        return title_of(self.processes[0])


@dataclass
class Comparison:
    folders: tuple[Path, Path]
    compared: list[OfProcess] = field(default_factory=list)
    unpaired: tuple[list[Process], list[Process]] = field(default_factory=lambda: ([], []))

    @property
    def first(self) -> OfProcess | None:
        """The process in which the difference began. Another may only have been sent it.

        One more DataLoader gives all later workers other names, so they alone are no finding.
        """
        differing = [each for each in self.compared if each.origin]
        if all(each.processes[0].is_data_worker for each in differing):
            return None
        return min(differing, key=_lateness, default=None)

    @property
    def captured_calls(self) -> int:
        return sum(max(one.captured_calls for one in each.processes) for each in self.compared)

    @property
    def same(self) -> int:
        return sum(each.same for each in self.compared)

    @property
    def status(self) -> int:
        if self.first:
            return 1
        return 2 if self.captured_calls or not self.same else 0


def _lateness(found: OfProcess) -> tuple[Any, ...]:
    assert found.origin
    call = found.origin.calls[0]
    is_passed_on = found.origin.rule in ("outside-data", "other-rank")
    # A child's steps are not its parent's. It is the source unless the parent has its own cause.
    is_later = bool(found.processes[0].name) != is_passed_on
    step = -1 if call.step is None else call.step
    return found.origin.rule == "other-rank", is_passed_on, is_later, step, call.position


def title_of(process: Process) -> str:
    rank = f"rank {process.rank}"
    if not process.name:
        return rank
    return f"{process.name} of {rank}" if process.rank else process.name


def compare(first: Path, second: Path) -> Comparison:
    """Raises Error if either cannot be read."""
    ours, theirs = (_by_role(recording.processes_in(each)) for each in (first, second))
    found = Comparison((first, second))
    found.compared = [_of_process(ours[role], theirs[role]) for role in ours if role in theirs]
    found.unpaired[0].extend(ours[role] for role in ours if role not in theirs)
    found.unpaired[1].extend(theirs[role] for role in theirs if role not in ours)
    return found


def _by_role(processes: list[Process]) -> dict[tuple[int, str, int], Process]:
    """Those with one rank and one name are told apart by their order."""
    seen: Counter[tuple[int, str]] = Counter()
    found = {}
    for each in processes:
        seen[each.rank, each.name] += 1
        found[each.rank, each.name, seen[each.rank, each.name]] = each
    return dict(sorted(found.items()))


def _of_process(first: Process, second: Process) -> OfProcess:
    matching = Matching(first, second)
    overwritten = np.zeros(first.count, bool)
    overwritten[overwriting.overwritten(matching)] = True
    overwritten &= matching.differs
    matching.differs &= ~overwritten
    origin = tracing.first_origin(matching)
    differs, alone = matching.differs, [each == ALONE for each in matching.partners]
    same = ~(alone[0] | differs | matching.may_differ | overwritten)
    differs = differs | matching.may_differ if origin else differs
    last = first.call(first.count - 1 - int(differs[::-1].argmax())) if origin else None
    return OfProcess(
        (first, second),
        origin,
        int(same.sum()),
        int(same[: origin.calls[0].position].sum()) if origin else 0,
        int(differs.sum()),
        last,
        _group(first, matching.may_differ),
        _group(first, overwritten),
        (_group(first, alone[0]), _group(second, alone[1])),
        _steps([(first, same), (first, differs), (first, alone[0]), (second, alone[1])]),
    )


def _group(process: Process, calls: Mask) -> Group:
    return Group(int(calls.sum()), process.call(int(calls.argmax())) if calls.any() else None)


def _steps(kinds: list[tuple[Process, Mask]]) -> dict[int | None, Step]:
    counts: list[Counter[int]] = [Counter() for _ in kinds]
    for counter, (process, calls) in zip(counts, kinds):
        for start, part in process.parts() if calls.any() else ():
            steps, sizes = np.unique(
                part["step"][calls[start : start + len(part)]], return_counts=True
            )
            counter.update(dict(zip(steps.tolist(), sizes.tolist())))
    in_order = sorted(set().union(*counts), key=lambda step: -1 if step == NO_STEP else step)
    return {
        None if step == NO_STEP else step: Step(*(each[step] for each in counts))
        for step in in_order
    }
