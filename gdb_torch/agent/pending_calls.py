"""Finds the call that launched a kernel, in a program whose host has long since moved on."""

from __future__ import annotations

import itertools
import math
import re
from typing import Collection, Iterable, NamedTuple, Sequence

from ..failures import calls
from .operator_log import LoggedTensor, OperatorLog, Record

_MOST_LISTED = 6
_COPIES_TO_HOST = ("aten::item", "aten::_local_scalar_dense")

# How a kernel's call was found.
BY_PARAMETERS = "it is the one recent call whose tensors are the kernel's parameters"
BY_BUFFERS = "it is the call that made the kernel's buffers"
BY_MARKS = "it is the call that the GPU had got to"


class Candidate(NamedTuple):
    """A call that may have launched the kernel, and those around it, outermost first."""

    chain: list[Record]
    # Whether the GPU cannot be in any other call of its stream.
    is_alone: bool
    # Whether another call that may have run has a tensor in the memory of one of this call's.
    is_disturbed: bool

    @property
    def is_certain(self) -> bool:
        """Whether its tensors are known to hold what it was given."""
        return self.is_alone and not self.is_disturbed


class Launcher(NamedTuple):
    """There is either a chain of calls, each inside the one before, or a list of suspects."""

    chain: list[Record]
    suspects: list[Record]
    replays: list[Record]  # Those of CUDA graphs that may be under way.
    how: str = BY_PARAMETERS
    candidates: Sequence[Candidate] = ()  # There are some unless the parameters have settled it.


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
        recent = [each for ring in source.recent() for each in ring if not each.header.captured]
        # A call that resizes a buffer has a second record, which is the newer and has that buffer.
        recent = list({each.header.sequence: each for each in reversed(recent)}.values())
        self._recent = recent
        self._by_sequence = {each.header.sequence: each for each in (*recent, *self._captured)}
        streams: dict[int, list[Record]] = {}
        for record in sorted(recent, key=lambda each: each.header.sequence):
            streams.setdefault(record.stream, []).append(record)
        self._windows = {stream: self._window(stream, each) for stream, each in streams.items()}
        self._pending = self._with_callers(itertools.chain(*self._windows.values()))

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
        return self._one_for_each_place(each.chain[-1] for each in self.candidates())

    def candidates(self) -> list[Candidate]:
        """Each call that the GPU may be in, oldest first. The steps of an operator count as it."""
        found = []
        for window in self._windows.values():
            chains = self._launching_chains(window)
            reusing = _reusing_memory([chain[-1] for chain in chains])
            for chain in chains:
                call = chain[-1]
                is_alone = all(call in other or other[-1] in chain for other in chains)
                is_disturbed = self._is_overtaken(call) if is_alone else call in reusing
                found.append(Candidate(chain, is_alone, is_disturbed))
        return sorted(found, key=lambda each: each.chain[-1].header.sequence)

    def _is_overtaken(self, call: Record) -> bool:
        """Whether another stream has got to a later call that has the same memory.

        A stream that has long been idle is still at its last call, for all that its marks say.
        """
        own = [_span(tensor) for tensor in _on_gpu(call)]
        got_to = {
            stream: window[-1].header.sequence
            for stream, window in self._windows.items()
            if window and stream != call.stream
        }
        return any(
            start < other_end and other_start < end
            for each in self._recent
            if call.header.sequence < each.header.sequence <= got_to.get(each.stream, 0)
            for other_start, other_end in map(_span, _on_gpu(each))
            for start, end in own
        )

    def _launching_chains(self, records: list[Record]) -> list[list[Record]]:
        """An extension launches kernels between its operators, but a mere scope does not."""
        chains = {}
        for record in self._with_callers(records):
            chain = self.chain(record)
            while len(chain) > 1 and _is_step(chain[-1], chain[-2]):
                chain.pop()
            if _may_launch(chain[-1]):
                chains[chain[-1]] = chain
        callers = {caller for chain in chains.values() for caller in chain[:-1]}
        return [
            chain for last, chain in chains.items() if not (last in callers and _is_torchs(last))
        ]

    def launcher_of(
        self, kernel: str, parameters: Collection[int] | None, replaying: Record | None
    ) -> Launcher:
        """Without cuda-gdb, a kernel has neither a name nor parameters.

        `replaying` is the replay of a CUDA graph, if the host is still waiting in that.
        """
        is_replaying = replaying is not None
        pending = [] if is_replaying else self._pending
        replays = [replaying] if replaying else _replays_among(pending)
        records = [*pending, *self._captured_for(replays)]
        given = set(parameters or ())
        matches = [found for each in records if (found := _match(each, kernel, given))]
        if "at::native" in kernel:  # Only torch's own kernels have such a name.
            matches = [each for each in matches if _is_torchs(each.record)]
        else:
            owned = [each._replace(record=self._owner(each.record)) for each in matches]
            matches = [each for each in owned if not _is_torchs(each.record)] or matches
        if not matches:
            makers = [] if "at::native" in kernel else self._makers_of_buffers(pending, given)
            if len(makers) == 1:
                return Launcher(self.chain(makers[0]), [], replays, BY_BUFFERS)
            return self._by_marks(kernel, replays, is_replaying)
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

    def _captured_for(self, replays: list[Record]) -> list[Record]:
        """Graphs that share a pool have the same addresses, so only these graphs' calls count."""
        graphs = {each.header.graph for each in replays}
        return [each for each in self._captured if each.header.graph in graphs]

    def _makers_of_buffers(self, pending: list[Record], parameters: set[int]) -> list[Record]:
        """The extensions' calls whose own operators had a tensor that a parameter points into."""
        waiting = {each for each in pending if not _is_torchs(each)}
        makers = set()
        for record in self._recent if waiting and parameters else ():
            owner = self._owner(record)
            if owner in waiting and owner is not record and _holds_any(record, parameters):
                makers.add(owner)
        return list(makers)

    def _by_marks(self, kernel: str, replays: list[Record], is_replaying: bool) -> Launcher:
        """For a kernel whose parameters are unknown, or fit no call."""
        candidates = [] if is_replaying else self.candidates()
        suspects = [] if is_replaying else self.suspects()
        if replays:
            captured = self._launching_chains(self._captured_for(replays))
            reusing = _reusing_memory([chain[-1] for chain in captured])
            candidates += [Candidate(chain, False, chain[-1] in reusing) for chain in captured]
        elif len(suspects) == 1 and candidates[0].is_certain:
            # One of torch's operators would have had the parameters of its kernel.
            is_extensions = not _is_torchs(suspects[0]) and "at::native" not in kernel
            if is_extensions or not kernel:
                return Launcher(candidates[0].chain, [], replays, BY_MARKS, candidates)
        return Launcher([], suspects, replays, candidates=candidates)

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


def _replays_among(records: list[Record]) -> list[Record]:
    return [each for each in records if each.signature()[0] == calls.GRAPH]


def _is_torchs(record: Record) -> bool:
    kind, name, *_ = record.signature()
    return name.startswith("aten::") or kind in (calls.AUTOGRAD, calls.SCOPE)


def _is_step(record: Record, caller: Record) -> bool:
    """Whether one of torch's own operators has made the call, with no Python between."""
    is_in_operator = caller.signature()[1].startswith("aten::")
    return is_in_operator and record.frames()[:1] == caller.frames()[:1]


def _on_gpu(record: Record) -> list[LoggedTensor]:
    return [each for each in record.tensors() if each.device.startswith("cuda") and each.data]


def _span(tensor: LoggedTensor) -> tuple[int, int]:
    return tensor.data, tensor.data + tensor.storage_bytes


def _holds_any(record: Record, addresses: set[int]) -> bool:
    spans = map(_span, _on_gpu(record))
    return any(start <= address < end for start, end in spans for address in addresses)


def _reusing_memory(records: list[Record]) -> set[Record]:
    """Those with a tensor whose memory the allocator has also given to another of their tensors."""
    users: dict[tuple[int, ...], list[Record]] = {}
    for record in records:
        for tensor in _on_gpu(record):
            users.setdefault((*_span(tensor), tensor.storage, tensor.dtype), []).append(record)
    found: set[Record] = set()
    furthest: tuple[int, ...] = (0, 0)  # Of the storages so far, the one that ends last.
    for storage in sorted(users):
        if storage[0] < furthest[1]:
            found.update(users[storage], users[furthest])
        furthest = max(furthest, storage, key=lambda each: each[1])
    return found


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
