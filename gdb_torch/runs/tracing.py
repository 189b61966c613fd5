"""Follows a difference back, through the calls that wrote each input, to where it came in."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from . import causes
from .causes import Origin
from .matching import ALONE, Matching
from .recording import Call, Tensor

_MOST_CALLS, _MOST_DOUBTS = 20_000, 300
# These causes count even if only tensors differ that may have unwritten elements.
_NEVER_SCRATCH = ("scalar", "seed", "random-state", "outside-data", "other-path", "other-view")

_Pair = tuple[int, int]


def first_origin(matching: Matching) -> Origin | None:
    certain = _first_certain_origin(matching)
    end = int(matching.differs.argmax()) if certain else len(matching.differs)
    doubtful = np.flatnonzero(matching.may_differ[:end])
    places = matching.processes[0].column(lambda part: part["place"], np.uint32)[doubtful]
    # Unwritten elements differ in each turn of a loop, but a mistake may begin in any.
    firsts = doubtful[np.unique(places, return_index=True)[1][:_MOST_DOUBTS]]
    for position in np.union1d(firsts, doubtful[-_MOST_DOUBTS:]):
        origin = _origin_of(matching, int(position))
        if origin.rule in _NEVER_SCRATCH:
            return origin
    return certain


def _first_certain_origin(matching: Matching) -> Origin | None:
    """A statement such as a `print` may only have moved, and so be given other tensors."""
    while matching.differs.any():
        position = int(matching.differs.argmax())
        origin = _origin_of(matching, position)
        first, second = origin.calls
        may_have_moved = origin.rule == "other-tensor" and first.position == position
        if not (may_have_moved and first.place.source):
            return origin
        if not matching.is_moved(position, second.position):
            return origin
        matching.part_statement_of(first.place)
    return None


def _origin_of(matching: Matching, position: int) -> Origin:
    """`position` is that of a call in the first run whose results differ from its partner's."""
    waiting = [(position, int(matching.partners[0][position]))]
    seen, found = set(waiting), []
    while waiting and len(seen) < _MOST_CALLS:
        for lead in _Tracer(matching, waiting.pop()).leads():
            if isinstance(lead, Origin):
                found.append(lead)
            elif lead not in seen:
                seen.add(lead)
                waiting.append(lead)
    if not found:
        return causes.too_far_back(_calls_at(matching, waiting[0]))
    return min(found, key=lambda each: (each.weakness, each.calls[0].position))


def _calls_at(matching: Matching, pair: _Pair) -> tuple[Call, Call]:
    first, second = matching.processes
    return first.call(pair[0]), second.call(pair[1])


class _Tracer:
    """It looks at one pair of calls whose results differ."""

    def __init__(self, matching: Matching, pair: _Pair) -> None:
        self._matching, self._calls = matching, _calls_at(matching, pair)

    def leads(self) -> Iterator[Origin | _Pair]:
        """Each is a cause in these calls, or an earlier pair that may have one."""
        first, second = self._calls
        if first.only_gives_memory:
            yield causes.of_new_memory(self._calls, self._matching.processes)
            return
        own = causes.of_arguments(self._calls, self._matching)
        if own:
            yield own
        has_other_input, scratch = False, []
        for key in sorted(first.inputs.keys() & second.inputs.keys()):
            one, other = first.inputs[key], second.inputs[key]
            if one.equals(other):
                continue
            if one.summary == other.summary and causes.is_scratch(first, one):
                scratch.append(first.name_of(one))
            else:
                has_other_input = True
                yield self._behind(one, other)
        if not (own or has_other_input):
            yield causes.with_same_inputs(self._calls, self._matching.processes, scratch)

    def _behind(self, one: Tensor, other: Tensor) -> Origin | _Pair:
        """Calls that have written the same into a part of it are passed over."""
        writers = one.writer, other.writer
        for _ in range(_MOST_CALLS):
            if writers[0] is None or writers[1] is None:
                return self._from_other_calls(writers, one, other)
            pair = writers[0], writers[1]
            first, second = _calls_at(self._matching, pair)
            if not self._are_counterparts(first, second):
                return self._from_other_calls(writers, one, other)
            if first.details.is_collective:
                return causes.of_collective((first, second))
            if first.only_gives_memory:
                return causes.of_memory(self._calls, one, other, (first, second))
            if first.summary.results != second.summary.results:
                return pair
            written = _only_result(first), _only_result(second)
            if not (written[0] and written[1]) or written[0].facts.is_whole:
                break
            if written[0].facts.offset != written[1].facts.offset:
                return causes.of_other_part((first, second), written[0], "wrote")
            writers = written[0].writer, written[1].writer
        return causes.of_unchanged_writer(self._calls, one, other, (first, second))

    def _are_counterparts(self, first: Call, second: Call) -> bool:
        """Not if one is of a turn that a loop has taken in only one of the runs."""
        matching = self._matching
        if matching.partners[0][first.position] == second.position:
            return True
        if matching.site_of(0, first.summary.place) != matching.site_of(1, second.summary.place):
            return False
        if self._has_twin(0, first) and self._has_twin(1, second):
            return False  # One statement has made both tensors, in both runs.
        return not (self._is_alone(0, first.position) or self._is_alone(1, second.position))

    def _has_twin(self, side: int, call: Call) -> bool:
        """Whether the other run has made just the same call, at the same site and step."""
        matching = self._matching
        # A call that only gives memory has no fingerprint, so all such calls look alike.
        if call.only_gives_memory or not matching.is_identical[side][call.position]:
            return False
        twin = matching.processes[1 - side].call(int(matching.partners[side][call.position]))
        site = matching.site_of(side, call.summary.place)
        return (twin.step, matching.site_of(1 - side, twin.summary.place)) == (call.step, site)

    def _is_alone(self, side: int, position: int) -> bool:
        return bool(self._matching.partners[side][position] == ALONE)

    def _from_other_calls(
        self, writers: tuple[int | None, int | None], one: Tensor, other: Tensor
    ) -> Origin:
        if writers == (None, None):
            return causes.of_memory(self._calls, one, other, None)
        processes = self._matching.processes
        made = [None if at is None else processes[side].call(at) for side, at in enumerate(writers)]
        starts = [self._start_of_path(side, call) for side, call in enumerate(made)]
        return causes.of_paths(self._calls, one, made, starts)

    def _start_of_path(self, side: int, call: Call | None) -> Call | None:
        """The first of the calls that lead to this one, and that the other run has not made."""
        if call is None or not self._is_alone(side, call.position):
            return None
        process = self._matching.processes[side]
        for _ in range(_MOST_CALLS):
            writers = {each.writer for each in call.inputs.values() if each.writer is not None}
            earlier = [process.call(at) for at in sorted(writers) if self._is_alone(side, at)]
            earlier = [each for each in earlier if not each.only_gives_memory]
            if not earlier:
                break
            call = earlier[0]
        return call


def _only_result(call: Call) -> Tensor | None:
    return next(iter(call.results.values())) if len(call.results) == 1 else None
