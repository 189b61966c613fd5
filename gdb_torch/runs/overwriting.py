"""Finds the differences that come to nothing, such as random weights that a checkpoint replaces."""

from __future__ import annotations

from .matching import ALONE, Matching

_MOST_CALLS = 20_000


def overwritten(matching: Matching) -> list[int]:
    """The first run's differing calls, before its first step, of which a copy has left no trace."""
    process, differs = matching.processes[0], matching.differs
    start = int(differs.argmax()) if differs.any() else process.count
    sources: dict[int, set[int]] = {}  # For each differing call, those whose results it was given.
    unused: set[int] = set()  # Those whose results no later call has read or written.
    replaced: set[int] = set()
    for position in range(start, min(start + _MOST_CALLS, process.count)):
        call = process.call(position)
        if call.step:
            break
        given = sources.keys() & {each.facts.writer - 1 for each in call.inputs.values()}
        if differs[position] or (given and matching.partners[0][position] == ALONE):
            sources[position] = given
            unused.add(position)
        elif call.place.name == "aten::copy_":
            written = {each.writer for each in call.results.values() if each.facts.is_whole}
            given = {each for each in given if each in written}
            replaced |= given
        unused -= given
    replaced = _with_sources(replaced, sources)
    for position, given in sources.items():  # Such as the test of a draw, before it is kept.
        if given & replaced:
            replaced.add(position)
    return sorted(_with_sources(replaced, sources) - _with_sources(unused, sources))


def _with_sources(calls: set[int], sources: dict[int, set[int]]) -> set[int]:
    found = set(calls)
    for position in reversed(sources):
        if position in found:
            found |= sources[position]
    return found
