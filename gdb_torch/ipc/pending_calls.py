"""Finds the call that launched a kernel, in a program whose host has long since moved on."""

from __future__ import annotations

import math
import re
from typing import Iterable, NamedTuple, Sequence

from ..failures import calls
from .operator_log import OperatorLog, Record

_MOST_LISTED = 6
_COPIES_TO_HOST = ("aten::item", "aten::_local_scalar_dense")


class Launcher(NamedTuple):
    """There is either a chain of calls, each inside the one before, or a list of suspects."""

    chain: list[Record]
    suspects: list[Record]
    replays: list[Record]  # Those of CUDA graphs that may be under way.
    by_parameters: bool = True  # Otherwise it is simply the call that the GPU had got to.


class _Match(NamedTuple):
    is_named: bool  # Whether the kernel's name has the operator's in it.
    tensors: int  # How many of the call's tensors are among the kernel's parameters.
    is_complete: bool  # Whether all are.
    record: Record


class PendingCalls:
    """The logged calls whose kernels the GPU may not have finished, going by its streams' marks."""

    def __init__(self, source: OperatorLog) -> None:
        self._source = source
        self._captured = source.captured()
        recent = [each for ring in source.recent() for each in ring if not each.header.is_captured]
        self._by_sequence = {each.header.sequence: each for each in (*recent, *self._captured)}
        streams: dict[int, list[Record]] = {}
        for record in sorted(recent, key=lambda each: each.header.sequence):
            streams.setdefault(record.stream, []).append(record)
        pending = [
            each for stream, records in streams.items() for each in self._window(stream, records)
        ]
        self._pending = self._with_callers(pending)

    def _window(self, stream: int, records: list[Record]) -> list[Record]:
        """The calls from the mark that the stream has reached, up to its next one."""
        if not stream:
            return records
        reached = self._source.reached_mark(stream)
        later = [each for each in records if each.header.sequence >= reached]
        marks = (each.header.sequence for each in later if each.is_marked)
        end = next((sequence for sequence in marks if sequence > reached), math.inf)
        return [each for each in later if each.header.sequence < end]

    def _with_callers(self, records: Iterable[Record]) -> list[Record]:
        found = {each.header.sequence: each for record in records for each in self.chain(record)}
        return [found[sequence] for sequence in sorted(found)]

    def chain(self, record: Record) -> list[Record]:
        """The call and those around it, outermost first."""
        found = [record]
        while found[0].header.caller < found[0].header.sequence:
            caller = self._by_sequence.get(found[0].header.caller)
            if caller is None:
                break
            found.insert(0, caller)
        return found

    def suspects(self) -> list[Record]:
        """For a kernel of which nothing is known."""
        return self._one_for_each_place(each for each in self._pending if _may_launch(each))

    def launcher_of(self, kernel: str, parameters: set[int], is_replaying: bool) -> Launcher:
        """`is_replaying` says that the host is still waiting in the replay of a CUDA graph."""
        pending = [] if is_replaying else self._pending
        replays = [each for each in pending if each.signature()[0] == calls.GRAPH]
        records = [*pending, *self._captured] if replays or is_replaying else pending
        matches = [found for each in records if (found := _match(each, kernel, parameters))]
        if "at::native" in kernel:  # Only torch's own kernels have such a name.
            matches = [each for each in matches if _is_torchs(each.record)]
        else:
            owned = [each._replace(record=self._owner(each.record)) for each in matches]
            matches = [each for each in owned if not _is_torchs(each.record)] or matches
        if not matches:
            suspects = [] if is_replaying else self.suspects()
            # Such a kernel works on buffers that the extension has made for itself.
            is_sole = len(suspects) == 1 and not replays and "at::native" not in kernel
            if is_sole and not _is_torchs(suspects[0]):
                return Launcher(self.chain(suspects[0]), [], replays, by_parameters=False)
            return Launcher([], suspects, replays)
        best = max(matches, key=lambda each: (each[:3], each.record.header.depth))
        rivals = [each for each in matches if each[:2] == best[:2]]
        # A later call that only uses the kernel's result also has one of its parameters.
        is_convincing = best.is_named or (best.is_complete and best.tensors > 1)
        places = self._one_for_each_place(
            each.record for each in (rivals if is_convincing else matches)
        )
        if len(places) > 1:
            return Launcher([], places, replays)
        return Launcher(self.chain(best.record), [], replays)

    def _owner(self, record: Record) -> Record:
        """The innermost call of an extension that it is, or is inside. Failing that, itself."""
        return next((each for each in reversed(self.chain(record)) if not _is_torchs(each)), record)

    def _one_for_each_place(self, records: Iterable[Record]) -> list[Record]:
        """Each is given as its extension's call, or as the one that Python or autograd made."""
        places: dict[object, Record] = {}
        for record in records:
            owner = self._owner(record)
            alike = (each for each in self.chain(record) if each.frames() == record.frames())
            top = next(alike) if _is_torchs(owner) else owner
            places.setdefault((top.signature()[1], *top.frames()), top)
        return list(places.values())

    def describe(self, suspects: Sequence[Record]) -> str:
        if not suspects:
            return "no call in the operator log fits the kernel"
        named = [describe_call(self._source, each) for each in suspects[:_MOST_LISTED]]
        if len(suspects) > _MOST_LISTED:
            named.append(f"and {len(suspects) - _MOST_LISTED:,} more")
        if len(named) == 1:
            return f"the GPU had got to {named[0]}, which may have launched the kernel"
        return f"any of these calls may have launched the kernel: {', '.join(named)}"


def describe_call(source: OperatorLog, record: Record) -> str:
    """Such as "aten::embedding at train.py:28"."""
    name = record.signature()[1]
    line = next((frame for frame in source.python_frames(record) if frame.is_users), None)
    return f"{name} at {line.place}" if line else name


def _is_torchs(record: Record) -> bool:
    kind, name, *_ = record.signature()
    return name.startswith("aten::") or kind in (calls.AUTOGRAD, calls.SCOPE)


def _may_launch(record: Record) -> bool:
    return record.signature()[1] not in _COPIES_TO_HOST


def _match(record: Record, kernel: str, parameters: set[int]) -> _Match | None:
    # For a tensor whose storage has been freed, a kernel is given the offset alone.
    addresses = {
        each.data + each.offset
        for each in record.tensors()
        if each.device.startswith("cuda") and 0 not in each.shape
    }
    count = len(addresses & parameters)
    if not count or not _may_launch(record):
        return None
    name = record.signature()[1].rpartition("::")[2].rpartition(".")[2].strip("_")
    is_named = re.search(rf"(?<![a-zA-Z]){re.escape(name)}(?![a-z])", kernel) is not None
    return _Match(is_named, count, addresses <= parameters, record)
