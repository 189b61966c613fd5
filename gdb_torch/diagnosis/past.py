"""The agent's history in the user's terms: the context of a call, and where a tensor is from."""

from __future__ import annotations

import linecache
from dataclasses import replace
from functools import lru_cache
from typing import Iterable

from ..agent import abi, history_abi
from ..agent.abi import Event
from ..agent.history import History
from ..agent.history_abi import Cut, Place, StorageHistory
from ..agent.operator_log import OperatorLog
from ..cpython import pyloops
from ..errors import Unavailable
from ..failures import context
from ..failures.calls import Argument
from ..failures.context import Context, PastCall, TensorHistory
from ..failures.stacks import Frame
from ..program.program import Program
from ..system import log
from ..tensors.tensor import Tensor
from . import counters, modules

_NOT_COMPUTED = "it gets its values only when the CUDA graph is replayed"
_CUTS: dict[int, str] = {
    Cut.BY_OPERATOR: context.BY_OPERATOR,
    Cut.BY_MODE: context.BY_MODE,
    Cut.BY_DATA: context.BY_DATA,
}


@lru_cache(maxsize=1)
def of(program: Program) -> Past | None:
    """None if the program keeps no history."""
    with log.expected(Unavailable):
        address, of_log = program.agent_symbol(history_abi.SYMBOL), program.agent_symbol(abi.SYMBOL)
        if address and of_log:
            source = OperatorLog(program.objects, of_log)
            return Past(program, History(program.objects, address), source)
    return None


def add_histories(program: Program, arguments: Iterable[Argument], throw: int = 0) -> None:
    """Their tensors must be alive, or be those of the kept exception with the number `throw`."""
    known = of(program)
    if known is None:
        return
    with log.expected(Unavailable):
        records = known.history.storages_at_throw(throw) if throw else known.history.storages
        for argument in arguments:
            if argument.tensor and argument.tensor.storage in records:
                record = records[argument.tensor.storage]
                argument.history = known.of_storage(record, argument.tensor)
                argument.tensor = known.unless_uncomputed(record, argument.tensor)


class Past:
    """Each method raises Unavailable if the history is damaged."""

    def __init__(self, program: Program, history: History, source: OperatorLog) -> None:
        self._program, self.history, self._log = program, history, source
        self.modules = modules.of(program)
        self._calls: dict[tuple[int, int, bool], PastCall | None] = {}

    def call_at(self, event: Event, is_recomputed: bool = False) -> PastCall | None:
        """A call of the backward pass gets the line and the module of its node's forward call.

        One that a checkpoint makes again keeps its own.
        """
        key = (event.place, event.step, is_recomputed)
        if key not in self._calls:
            self._calls[key] = self._call_at(event, is_recomputed)
        return self._calls[key]

    def _call_at(self, event: Event, is_recomputed: bool) -> PastCall | None:
        place = self.history.place(event.place)
        if place is None:
            return None
        forward = None if place.module or is_recomputed else self.history.place(place.forward)
        innermost, users = self._frame(place.innermost), self._lines_of(forward or place)[0]
        return PastCall(
            self._log.name_in(place.signature),
            self._context(forward or place, event.step),
            linecache.getline(users.file, users.line).strip() if users else "",
            innermost.function if innermost else "",
            innermost.file if innermost else "",
            self._log.name_in(forward.signature) if forward else "",
            place_number=event.place,
        )

    def _frame(self, position: abi.Position) -> Frame | None:
        if not position.code:
            return None
        return next(self._log.frames_at([(position.code, position.instruction)]), None)

    def _lines_of(self, place: Place) -> tuple[Frame | None, Frame | None]:
        """The user's and a library's. A compiled region's line is not that of its operators."""

        def line_at(position: abi.Position) -> Frame | None:
            is_outer = position.code not in (0, place.innermost.code)
            if is_outer and self._log.is_at_compiled_region(position.code, position.instruction):
                return None if self._log.is_operator(place.signature) else self._frame(position)
            return self._frame(position)

        return line_at(place.users), line_at(place.in_library)

    def _context(self, place: Place, step: int) -> Context:
        users, in_library = self._lines_of(place)
        found = Context(
            users.place if users else "",
            in_library.place if in_library else "",
            step=self.step_as_shown(step, bool(place.module)),
        )
        with log.expected(Unavailable):
            return self._with_module(found, place) if place.module else found
        return found

    def step_as_shown(self, step: int, is_in_module: bool = False) -> int | None:
        """With no optimiser the count stays at 0, which is right only in a loop's first turn."""
        root = self.history.root
        if root.has_optimiser:
            return None if root.is_step_unknown else step
        if root.passes > 1:
            return None
        counts = [each for each in counters.of_stop(self._program) if not each.is_in_module]
        is_training = is_in_module or any(pyloops.is_usual(each.counter.name) for each in counts)
        return 0 if is_training and counts and not any(each.value for each in counts) else None

    def lines_beyond(self, frames: list[Frame], place_number: int) -> list[Frame]:
        """A call's record has only its innermost frames, which may end before the user's line."""
        place = self.history.place(place_number)
        if place is None or not frames or any(each.is_users for each in frames):
            return []
        outer = (self._frame(place.in_library), self._frame(place.users))
        return [each for each in outer if each and each not in frames]

    def _with_module(self, found: Context, place: Place) -> Context:
        """The module may have been freed, and its address may be another's."""
        objects = self._program.python.objects
        module = 0
        with log.expected(Unavailable):
            module = place.module if objects.type_of(place.module) == place.module_class else 0
        return self.modules.placed_in(found, module, objects.class_name(place.module_class))

    def unless_uncomputed(self, known: StorageHistory, tensor: Tensor) -> Tensor:
        """It has no values if the capture of a CUDA graph has made it, and nothing has run yet."""
        root = self.history.root
        is_captured = root.uncomputed_after < known.made_order <= root.uncomputed_until
        if is_captured and tensor.device != "cpu":
            return replace(tensor, array=None, problem=_NOT_COMPUTED, needed_bytes=0)
        return tensor

    def of_tensor(self, tensor: Tensor) -> TensorHistory | None:
        """The tensor must be alive, or its storage's address may be another's by now."""
        known = self.history.storages.get(tensor.storage)
        return self.of_storage(known, tensor) if known else None

    def of_storage(self, known: StorageHistory, tensor: Tensor | None = None) -> TensorHistory:
        """With one of its tensors, this also has what is true only of that."""
        found = TensorHistory(
            self.call_at(known.made),
            self.call_at(known.written),
            self.call_at(known.lent),
            device_since=self.call_at(known.device_since),
        )
        if tensor is None:
            return found
        origins = {each.size: each.since for each in known.sizes[: known.size_count]}
        sizes = [self.call_at(origins.get(size, Event())) for size in tensor.shape or ()]
        found = replace(found, sizes_since=sizes)
        if self._program.dtype_names.get(known.dtype) == tensor.dtype.name:
            found = replace(found, dtype_since=self.call_at(known.dtype_since))
        is_frozen = known.graph_tensor == tensor.address
        if known.cut_how in _CUTS and not (tensor.requires_grad or is_frozen):
            found = replace(found, cut=self.call_at(known.cut), cut_how=_CUTS[known.cut_how])
        return found
