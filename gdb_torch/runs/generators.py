"""Finds where the states of two runs' generators moved apart."""

from __future__ import annotations

import numpy as np

from .matching import ALONE, Matching
from .recording import Call


def parting_before(calls: tuple[Call, Call], matching: Matching) -> str:
    """The calls have drawn from generators with one seed, but in other states."""
    positions, states = [], []
    for call, process in zip(calls, matching.processes):
        drawn = process.column(lambda part: part["random"], np.uint64)[: call.position + 1]
        positions.append(np.flatnonzero(drawn))
        states.append(drawn[positions[-1]])
    shared = np.flatnonzero(np.isin(states[0], states[1]))
    for at in shared[::-1][:1000]:  # The latest may be another generator's.
        there = np.flatnonzero(states[1] == states[0][at])[-1]
        first, second = matching.processes
        draws = first.call(int(positions[0][at])), second.call(int(positions[1][there]))
        if draws[0].details.seed == calls[0].details.seed:
            return _account_of(draws, matching)
    return "it was never seen in the same state in both"


def _account_of(draws: tuple[Call, Call], matching: Matching) -> str:
    """Both began from the same state, which is the last that the runs have shared."""
    first, second = draws
    if matching.is_identical[0][first.position] and matching.is_identical[1][second.position]:
        return f"it was last the same at {first.describe()}, and no recorded call explains that"
    is_alone = [matching.partners[side][draw.position] == ALONE for side, draw in enumerate(draws)]
    if is_alone[0] != is_alone[1]:
        which, draw = ("first", first) if is_alone[0] else ("second", second)
        return f"only the {which} run drew in {draw.describe()}"
    if first.describe() == second.describe():
        return f"the runs drew other amounts in {first.describe()}"
    return f"where the first run drew in {first.describe()}, the second drew in {second.describe()}"
