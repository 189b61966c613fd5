"""Makes one of the program's calls again, on copies and in several ways."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass, field
from typing import Any, Callable, Collection

import torch

from ...errors import first_line
from ...formats.call_context import Context
from ...formats.saved_call import ALIGNMENT, SavedCall, View
from ...system import log
from ...tensors.array import Array, Reader
from .. import rebuilding, torch_state
from ..records import Filler
from ..references.copying import span_of
from ..references.judging import Disagreement, Results, Unjudged
from . import outcomes, slices
from .outcomes import Baseline

_RUNS = 3
_MARGIN, _MOST_ROOM = 32 << 10, 256 << 20  # In bytes, after the copy of a storage.
_BYTES_OF_POINTERS = 128  # A table of them has some in its first entry.


@dataclass
class Dependence:
    """The results are others in one way of making the call."""

    found: Disagreement
    strided: list[str] = field(default_factory=list)  # The arguments whose strides matter.
    may_be_meant: bool = False  # Whether there are signs that it is written for them.


class Repetition:
    """Its methods raise Unjudged. Use it only in gdb-torch's own thread."""

    def __init__(
        self,
        saved: SavedCall,
        read: Reader,
        function: Callable[..., Any],
        library: ctypes.PyDLL,
        has_changed_state: Callable[[], bool],
    ) -> None:
        self._saved, self._function, self._library = saved, function, library
        self._has_changed_state = has_changed_state
        self._storages = rebuilding.make_storages(saved, read)
        for at, stored in enumerate(saved.storages):
            if _is_pinned(stored):  # A kernel may read it where it lies.
                self._storages[at] = self._storages[at].pin_memory()
        self._tensors = rebuilding.views_of(saved, self._storages)
        self._names = {view: name for name, view in reversed(list(saved.views()))}
        self._refuse_addresses()
        self._written: set[View] = set()
        runs = (self.run() for _ in range(_RUNS))
        self.baseline = Baseline.of(runs, list(self._tensors.values()))
        if not (self.baseline.results.keys() - self._names.values() or self._written):
            raise Unjudged("calls that neither give nor change a tensor")

    def _numbers(self) -> list[int]:
        values = [each.value for each in self._saved.arguments]
        items = [item for each in values for item in (each if isinstance(each, list) else [each])]
        return [each for each in items if type(each) is int]

    def _refuse_addresses(self) -> None:
        """Through one it would get at the program's own memory."""
        sizes = {size for each in self._tensors.values() for size in (each.numel(), *each.shape)}
        numbers = [each for each in self._numbers() if each not in sizes]
        for view, each in self._tensors.items():
            if each.numel() and not each.is_floating_point():
                start = self._storages[view.storage][view.offset :][:_BYTES_OF_POINTERS].tolist()
                numbers += memoryview(bytes(start[: len(start) // 8 * 8])).cast("Q")
        if any(0 < each < 1 << 47 and self._library.gdb_torch_is_address(each) for each in numbers):
            raise Unjudged("calls that seem to be given an address as a number")

    def _copies(self) -> dict[View, Any]:
        """They lie in their storages as the program's do, and an empty one has a null pointer."""
        sizes = [len(each) for each in self._storages]
        for view, tensor in self._tensors.items():
            # A kernel that takes an expanded tensor for a contiguous one reads on past its end.
            end = view.offset + min(tensor.numel() * tensor.element_size(), _MOST_ROOM)
            sizes[view.storage] = max(sizes[view.storage], end)
        rooms = [_zeros_beside(row, size + _MARGIN) for row, size in zip(self._storages, sizes)]
        for room, row in zip(rooms, self._storages):
            room[: len(row)] = row
        return rebuilding.views_of(self._saved, rooms)

    def run(
        self,
        filler: Filler = Filler.ZEROS,
        contiguous: Collection[View] = (),
        fresh: Collection[str] = (),
        altered: tuple[View, int] | None = None,
    ) -> Results:
        """`fresh` names the arguments that nothing had written before the call. `altered` has an
        argument, and the dimension along which one of its slices gets other values.
        """
        copies = self._copies()
        if altered:
            slices.alter_the_middle(copies[altered[0]], altered[1])
        for view, copy in copies.items():
            if view in contiguous:
                copies[view] = _contiguous(copy)
            elif outcomes.is_scratch(copy) and copy.is_contiguous() and copy.numel():
                copies[view] = _aligned_as(copy, self._saved.array_of(view).address)
            if self._names[view] in fresh:
                copies[view].fill_(3 if filler == Filler.OTHER and copy.is_floating_point() else 0)
        in_context = torch_state.entered(self._saved.context or Context(), log.logger.debug)
        try:
            with in_context, torch.no_grad(), outcomes.with_fresh_memory(self._library, filler):
                returned = rebuilding.call(self._saved, self._function, copies)
        except Exception as error:
            failure = f"{type(error).__name__}: {first_line(error)[:120]}"
            raise Unjudged(f"calls of {self._saved.name} that raised {failure} on copies") from None
        finally:
            torch.autograd._enable_record_function(False)
            has_state = self._has_changed_state()
        if has_state:
            raise Unjudged("calls that keep a state of their own")
        for view, copy in copies.items():
            before = self._tensors[view]
            if not (fresh or altered) and (
                copy.shape != before.shape or outcomes.are_unequal(copy, before).any()
            ):
                self._written.add(view)
        arguments = {self._names[view]: copy for view, copy in copies.items()}
        return outcomes.without_scratch({**outcomes.results_in(returned), **arguments})

    @property
    def written(self) -> list[str]:
        """The names of the arguments that it changes."""
        return [name for view, name in self._names.items() if view in self._written]

    def dependence_on_strides(self) -> Dependence | None:
        strided = [view for view, each in self._tensors.items() if not each.is_contiguous()]
        if not strided or self._is_tied_to_strides(strided):
            return None
        try:
            plain = Baseline(self.run(contiguous=strided), self.baseline.noise)
        except Unjudged:  # It may accept only the layout that it has.
            return None
        found = plain.difference_from(self.baseline.results)
        if found is None or self._gives_their_layout(plain.results, strided):
            return None
        culprits = []
        for view in strided if strided[1:] else ():
            with log.expected(Unjudged):
                if plain.difference_from(self.run(contiguous={*strided} - {view})):
                    culprits.append(view)
        views = culprits or strided
        try:
            given = [self._dims_kept_apart(view, self.baseline, []) for view in views]
            dense = [self._dims_kept_apart(view, plain, strided) for view in views]
        except Unjudged:
            given = dense = [set()]
        if all(ours > theirs for ours, theirs in zip(given, dense)):
            return None
        # If two sizes are equal, each layout can keep a dimension apart that the other does not.
        may_be_meant = all(ours - theirs for ours, theirs in zip(given, dense))
        return Dependence(found, [self._names[view] for view in views], may_be_meant)

    def _dims_kept_apart(self, view: View, baseline: Baseline, contiguous: list[View]) -> set[int]:
        """Those along which a slice of that argument decides only the like slice of a result."""
        dims = set()
        for dim in slices.dims_to_alter(self._tensors[view]):
            results = self.run(contiguous=contiguous, altered=(view, dim))
            if view not in self._written:
                results.pop(self._names[view], None)
            changes = baseline.differences_from(results)
            if any(slices.is_in_the_middle(each, view.shape[dim]) for each in changes):
                dims.add(dim)
        return dims

    def _gives_their_layout(self, results: Results, strided: list[View]) -> bool:
        """Whether it is written for channels_last, and so gives that even for contiguous inputs."""
        arguments = [self._tensors[view] for view in strided]
        made = [each for name, each in results.items() if name not in self._names.values()]
        return all(map(_is_channels_last, arguments)) and any(map(_is_channels_last, made))

    def _is_tied_to_strides(self, strided: list[View]) -> bool:
        """Whether it is told them as numbers, or writes to memory that such a view shares."""
        numbers = set(self._numbers())
        for view in strided:
            steps = {stride for size, stride in zip(view.shape, view.strides) if size > 1}
            is_told = steps - {1} <= numbers and (steps != {1})
            if is_told and (self._saved.kind == "triton" or steps <= numbers):
                return True
            if any(view != other and view.storage == other.storage for other in self._written):
                return True
        return False


def _is_channels_last(tensor: Any) -> bool:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.dim())
    return bool(
        layout and not tensor.is_contiguous() and tensor.is_contiguous(memory_format=layout)
    )


def _is_pinned(stored: Array) -> bool:
    if stored.device != "cpu" or not (stored.numel and torch.cuda.is_initialized()):
        return False
    first_byte = (ctypes.c_char * 1).from_address(stored.address)
    return bool(torch.frombuffer(first_byte, dtype=torch.uint8).is_pinned())


def _zeros_beside(tensor: Any, count: int) -> Any:
    """They are in the same kind of memory."""
    return tensor.new_zeros(count, pin_memory=torch.cuda.is_initialized() and tensor.is_pinned())


def _contiguous(tensor: Any) -> Any:
    """It has as much memory after it as the tensor spans, for a kernel that still steps so far."""
    room = _zeros_beside(tensor, max(span_of(tensor), tensor.numel()))
    return room[: tensor.numel()].view(tensor.shape).copy_(tensor)


def _aligned_as(row: Any, address: int) -> Any:
    """Where the parts of such a buffer lie depends on its address."""
    room = _zeros_beside(row, len(row) + ALIGNMENT)
    start = (address - room.data_ptr()) % ALIGNMENT
    return room[start : start + len(row)].copy_(row)
