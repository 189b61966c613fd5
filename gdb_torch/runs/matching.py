"""Pairs each call of one process with its counterpart in the other run.

Calls are paired first by their contents, wherever they were made. So neither an edit of the source,
nor the order of threads, nor calls that only one run makes can pair a call with the wrong one.
What is left is paired by its site: the operator and the text of the user's line.
"""

from __future__ import annotations

from typing import Any, Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from .recording import Calls, Place, Process

Keys = NDArray[np.uint64]
Mask = NDArray[np.bool_]

ALONE = -1
_BUCKETS = 16  # The keys are sorted a bucket at a time, to need little memory.
_CONTENTS = ("scalars", "given", "results")
# In this order, each is a way to pair the calls that are left. A thread may be at any step.
_BY_CONTENTS = [(*_CONTENTS, "step"), _CONTENTS]
_BY_SITE = [("site", "step", "scalars", "solid"), ("site", "step", "given"), ("site", "step")]


class Matching:
    """Each list has an entry for each of the two processes."""

    def __init__(self, first: Process, second: Process) -> None:
        self.processes = first, second
        self._sites = _sites_of(first, second)
        self.partners = [np.full(each.count, ALONE, np.int64) for each in self.processes]
        for fields in _BY_CONTENTS:
            self._pair(fields)
        self.is_identical = [each != ALONE for each in self.partners]
        for fields in _BY_SITE:
            self._pair(fields)
        self.differs = self._differs_in("solid")  # This and the next are for the first's calls.
        self.may_differ = self._differs_in("results") & ~self.differs

    def site_of(self, side: int, place: int) -> int:
        sites = self._sites[side]
        return int(sites[min(place, len(sites) - 1)])

    def is_moved(self, position: int, other: int) -> bool:
        """Whether two calls come after other calls, among those that both runs have made."""
        anchors = []
        for partners, end in zip(self.partners, (position, other)):
            earlier = partners[:end][::-1] != ALONE
            anchors.append(end - 1 - int(earlier.argmax()) if earlier.any() else ALONE)
        if ALONE in anchors:
            return anchors[0] != anchors[1]
        return bool(self.partners[0][anchors[0]] != anchors[1])

    def part_statement_of(self, place: Place) -> None:
        """Its calls that have no identical partner then count as made by only one run."""
        first = self.processes[0]
        statement = place.source, place.module_class
        places = [
            at for at, each in first.places.items() if (each.source, each.module_class) == statement
        ]
        calls = first.column(lambda part: np.isin(part["place"], places), bool)
        calls &= (self.partners[0] != ALONE) & ~self.is_identical[0]
        self.partners[1][self.partners[0][calls]] = ALONE
        self.partners[0][calls] = ALONE
        self.differs &= ~calls
        self.may_differ &= ~calls

    def _pair(self, fields: Sequence[str]) -> None:
        waiting = [each == ALONE for each in self.partners]
        if "solid" in fields:
            for side, process in enumerate(self.processes):
                waiting[side] &= process.column(lambda part: part["solid"] != 0, bool)
        if not all(each.any() for each in waiting):
            return
        keys = [
            process.column(self._key_maker(side, fields), np.uint64)
            for side, process in enumerate(self.processes)
        ]
        buckets = [(each >> np.uint64(60)).astype(np.uint8) for each in keys]
        for bucket in range(_BUCKETS):
            first, second = (np.flatnonzero(waiting[at] & (buckets[at] == bucket)) for at in (0, 1))
            in_first, in_second = pairs_in_order(keys[0][first], keys[1][second])
            self.partners[0][first[in_first]] = second[in_second]
            self.partners[1][second[in_second]] = first[in_first]

    def _key_maker(self, side: int, fields: Sequence[str]) -> Callable[[Calls], Keys]:
        def keys_of(part: Calls) -> Keys:
            keys = np.zeros(len(part), np.uint64)
            for name in fields:
                is_site = name == "site"
                keys ^= (
                    self._sites[side].take(part["place"], mode="clip") if is_site else part[name]
                )
                keys *= np.uint64(0xFF51AFD7ED558CCD)
                keys ^= keys >> np.uint64(31)
            return keys

        return keys_of

    def _differs_in(self, name: str) -> Mask:
        first, second = self.processes
        found: Mask = (self.partners[0] != ALONE) & ~self.is_identical[0]
        if not found.any():
            return found
        theirs = second.column(lambda part: part[name], np.uint64)
        for start, part in first.parts():
            here = slice(start, start + len(part))
            other = theirs[self.partners[0][here]]
            found[here] &= (part[name] != other) & (part[name] != 0) & (other != 0)
        return found


def pairs_in_order(first: Keys, second: Keys) -> tuple[NDArray[Any], NDArray[Any]]:
    """The positions of the pairs. The nth of a key in one is paired with its nth in the other."""
    first_order, second_order = np.argsort(first, kind="stable"), np.argsort(second, kind="stable")
    first, second = first[first_order], second[second_order]
    repeats = np.arange(len(first)) - np.searchsorted(first, first)
    wanted = np.searchsorted(second, first) + repeats
    is_paired = wanted < np.searchsorted(second, first, side="right")
    return first_order[is_paired], second_order[wanted[is_paired]]


def _sites_of(first: Process, second: Process) -> list[Keys]:
    """A number for each place. A line that has been edited where it stands keeps its number."""
    texts = [{place.source for place in each.places.values()} for each in (first, second)]
    gone = {each.line: each.source for each in first.places.values() if each.source not in texts[1]}

    def site_of(place: Place) -> tuple[str, ...]:
        source = place.source if place.source in texts[0] else gone.get(place.line, place.source)
        return place.name, place.node, source or place.line, place.module_class

    numbers: dict[tuple[str, ...], int] = {}
    found = []
    for side, process in enumerate((first, second)):
        # A place with no name gets a number that the other run does not have.
        sites = np.full(max(process.places, default=0) + 2, side, np.uint64)
        for number, place in process.places.items():
            sites[number] = numbers.setdefault(site_of(place), len(numbers) + 2)
        found.append(sites)
    return found
