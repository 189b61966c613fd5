"""One run of a compiled region: its graph, its inputs as they were, and the user's names."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..agent import abi
from ..agent.history import BATCH_BITS
from ..agent.history_abi import MOST_PLACES, RegionRun, RunInput
from ..agent.operator_log import LoggedTensor, positions_in, tensor_from
from ..errors import Unavailable
from ..failures import stacks
from ..failures.calls import Argument, Call, Shown
from ..failures.context import Context, PastCall, TensorHistory
from ..failures.stacks import Frame
from ..formats.regions import Module, Region
from ..ipc.protocol import mark_of_input
from ..program.program import Program
from ..system import log
from ..tensors import autograd
from ..tensors.array import ZEROS
from ..tensors.tensor import Tensor
from . import logged_calls, modules, operators, past, python_values

_FREED, _CHANGED = "it has been freed since", "it has been changed since"
_UNNAMED = "an unnamed input"
_SHARED = "it shares its memory with another input, and that has been changed or freed"


class Run:
    """Making one raises Unavailable if its record is no longer kept.

    `is_frozen` says that the GPU has stopped inside it, so that the order of its stream keeps the
    inputs there as they were, whatever the host has done since.
    """

    def __init__(self, program: Program, number: int, is_frozen: bool = False) -> None:
        known, source = past.of(program), logged_calls.open_log(program)
        if known is None or source is None:
            raise Unavailable("the program keeps no history")
        self._program, self._past, self._log = program, known, source
        self._history, self._is_frozen = known.history, is_frozen
        self.number, given = number, self._history.run(number)
        self.is_backward = bool(given.forward)
        self._forward = self._history.run(given.forward) if given.forward else given
        self._backward = given if given.forward else self._history.backward_run_of(given)
        try:
            self.description = json.loads(program.objects.read(given.region, given.region_size))
            self.region = Region.from_json(self.description["region"])
        except (ValueError, LookupError, TypeError):
            raise Unavailable("the description of its graph is damaged") from None

    @property
    def title(self) -> str:
        return self.region.title

    @cached_property
    def context(self) -> Context:
        """That of the line which has called the compiled function."""
        call = self._past.call_at(self._forward.event)
        line = next((each.place for each in self.frames if each.is_users), "")
        return replace(call.context if call else Context(), line=line)

    @cached_property
    def frames(self) -> list[Frame]:
        """Those around the compiled function, other than torch's. The innermost is first."""
        every = self._frames_of(self._forward)
        own, outer = every[:1], every[1:]
        beyond = self._past.lines_beyond(outer, self._forward.event.place)
        return [each for each in (*outer, *beyond) if each not in own and _is_worth_showing(each)]

    @property
    def backward_frames(self) -> list[Frame]:
        found = self._frames_of(self._backward) if self._backward else []
        return list(filter(_is_worth_showing, found))

    def _frames_of(self, run: RegionRun) -> list[Frame]:
        return list(self._log.frames_at(positions_in(run.frames[: run.frame_count])))

    @cached_property
    def _given(self) -> list[RunInput]:
        return self._history.inputs_of(self._forward)

    @cached_property
    def inputs(self) -> list[Argument]:
        """Each has the user's name for it. One whose values are gone says why in its `problem`."""
        found, sharers = [], Counter(each.facts.storage for each in self._given)
        for given, described in zip(self._given, self.region.inputs):
            argument = self._argument(described.label or _UNNAMED, given, self._forward)
            tensor = argument.tensor
            if tensor and described.is_statistic and tensor.problem == _CHANGED:
                argument.tensor = self._as_zeros(given)
            elif (
                tensor and sharers[given.facts.storage] > 1 and self._fate_of(given, self._forward)
            ):
                argument.tensor = replace(tensor, array=None, problem=_SHARED)
            found.append(argument)
        alive = [each for each, given in zip(found, self._given) if self._live_tensor(given)]
        operators.name_variables(self._program, alive)
        return found

    @cached_property
    def gradients(self) -> list[Argument] | None:
        """Those that its backward pass was given, if it has had one."""
        if self._backward is None:
            return None
        given = self._history.inputs_of(self._backward)
        return [self._argument("a gradient", each, self._backward) for each in given]

    def _argument(self, name: str, given: RunInput, run: RegionRun) -> Argument:
        tag, value = given.argument.tag, given.argument.value
        if tag in (abi.Tag.INT, abi.Tag.NONE):
            signed = value - (1 << 64) * (value >> 63)
            return Argument(name, value=signed if tag == abi.Tag.INT else None)
        if not given.facts.storage:
            return Argument(name, value="it is no plain, dense tensor", is_known=False)
        tensor = logged_calls.as_logged(self._program, _logged(given))
        tensor = replace(tensor, requires_grad=bool(given.facts.needs_gradient))
        if tensor.array is None:
            return Argument(name, tensor)
        if copy := self._history.copy_of(given):
            return Argument(name, replace(tensor, array=replace(tensor.array, address=copy)))
        is_protected = self._is_frozen and tensor.device != "cpu"
        problem = "" if is_protected or not tensor.array.numel else self._fate_of(given, run)
        return Argument(name, replace(tensor, array=None, problem=problem) if problem else tensor)

    def _as_zeros(self, given: RunInput) -> Tensor:
        tensor = logged_calls.as_logged(self._program, _logged(given))
        return replace(tensor, array=replace(tensor.elements(), space=ZEROS))

    def _live_tensor(self, given: RunInput) -> Tensor | None:
        """The very tensor that the region was given, if it still has the same memory."""
        record = self._history.storages.get(given.facts.storage)
        if record is None or record.made_order > self._forward.order:
            return None
        with log.expected(Unavailable):
            tensor = python_values.tensor_at(self._program, given.argument.value)
            if (tensor.storage, tensor.storage_address) == (given.facts.storage, given.facts.data):
                return tensor
        return None

    def _fate_of(self, given: RunInput, run: RegionRun) -> str:
        """It is empty if the input is as it was. A view may have gone while its storage stays."""
        record = self._history.storages.get(given.facts.storage)
        if record is None or record.made_order > run.order:
            return _FREED
        if record.written_order > run.order:
            return _CHANGED
        tensor = self._live_tensor(given)
        if tensor is None:
            return "" if record.made_order and self._has_same_memory(given) else _FREED
        version = autograd.version_of(self._program.objects, self._program.layout().offsets, tensor)
        return "" if (version or 0) == given.version else _CHANGED

    def _has_same_memory(self, given: RunInput) -> bool:
        """A storage that is alive may have been resized, as FSDP does to free a parameter."""
        at = self._program.layout().offsets.data
        return bool(self._program.objects.pointer(given.facts.storage + at) == given.facts.data)

    def samples(self) -> tuple[list[int], list[bool]]:
        """The batch's indices as the agent takes them, and which inputs have one row for each."""
        batch = self._history.batch(self._forward.batch & BATCH_BITS)
        if batch is None or not batch.is_in_order:
            return [], [False] * len(self._given)
        indices, in_subset = self._history.indices_of(batch)
        words = [each for pair in zip(indices, in_subset or [-1] * len(indices)) for each in pair]

        def has_rows(given: RunInput) -> bool:
            layout, logged = batch.layouts[given.facts.sample_layout], _logged(given)
            if not (given.facts.sample_layout and logged.shape) or layout.first:
                return False
            if layout.may_have_moved:
                return False
            is_whole = logged.shape[0] == layout.count == batch.count
            return is_whole and logged.strides[0] * logged.width == layout.bytes > logged.offset

        return words, list(map(has_rows, self._given))

    @cached_property
    def module_names(self) -> list[str]:
        """The user's name for each of the region's modules, or nothing.

        Other modules of the same class may run the same compiled code, so they are found anew.
        """
        known, described = modules.of(self._program), self.region.modules
        roots = {at: self._root_at(at, described[at]) for at in {each.root for each in described}}
        names = []
        for module in described:
            address = 0
            with log.expected(Unavailable):
                address = known.below(roots[module.root], module.keys)
            names.append(known.name_of(address) if address else "")
        return names

    def _root_at(self, position: int, root: Module) -> int:
        """It is the one that holds the region's parameters, or else the one that was running."""
        known = modules.of(self._program)
        with log.expected(Unavailable):
            candidates = known.of_class(root.class_name)
            for given, described in zip(self._given, self.region.inputs):
                holder = None if described.module is None else self.region.modules[described.module]
                if holder and holder.root == position:
                    holders = known.holders_of(given.argument.value)
                    fitting = [at for at in candidates if known.below(at, holder.keys) in holders]
                    if len(fitting) == 1:
                        return fitting[0]
            place = self._history.place(self._forward.event.place)
            if root.is_running and place and self.context.module_class == root.class_name:
                return place.module if self.context.module else 0
            return candidates[0] if len(candidates) == 1 else 0
        return 0

    def calls_as_own(self, records: list[dict[str, Any]]) -> list[Call]:
        """Those that a rerun has failed in. Their elements were in that other process."""
        found = [Call.from_json(_placed_later(each)) for each in records]
        for argument in (each for call in found for each in call.arguments):
            if argument.tensor:
                argument.tensor = replace(argument.tensor, array=None)
            if argument.tensor and argument.history:
                argument.history = self._continued(argument.history, argument.tensor)
        return found

    def _continued(self, history: TensorHistory, tensor: Tensor) -> TensorHistory:
        """What a rerun has followed back to an input goes on with that input's history here."""
        storages = {mark_of_input(at): each.facts.storage for at, each in enumerate(self._given)}

        def behind(call: PastCall | None) -> TensorHistory:
            """It is the rerun's own history unless the call stands for an input."""
            if call is None or call.file not in storages:
                return history
            record = self._history.storages.get(storages[call.file])
            unknown = TensorHistory(sizes_since=[None] * len(history.sizes_since))
            return self._past.of_storage(record, tensor) if record else unknown

        return TensorHistory(
            made=behind(history.made).made,
            dtype_since=behind(history.dtype_since).dtype_since,
            device_since=behind(history.device_since).device_since,
            sizes_since=[
                behind(each).sizes_since[at] for at, each in enumerate(history.sizes_since)
            ],
        )

    def shown(self, inputs: list[Argument]) -> list[Shown]:
        """Each with the user's name for it, and its range of values or what has become of it."""
        named = [
            each if each.is_copy else replace(each, name=each.variable or each.name)
            for each in inputs
        ]
        return operators.show(self._program, named, with_statistics=True)

    def context_of(self, module: int | None) -> dict[str, Any]:
        """The fields of a context that say which module it is in."""
        if module is None:
            return {"module": self.context.module, "module_class": self.context.module_class}
        class_name = self.region.modules[module].class_name
        return {"module": self.module_names[module], "module_class": class_name}


def _placed_later(record: Any) -> Any:
    """The JSON of a rerun's call, with places that are numbered after all of the program's."""
    if isinstance(record, list):
        return list(map(_placed_later, record))
    if not isinstance(record, dict):
        return record
    moved = {key: _placed_later(value) for key, value in record.items()}
    if "place_number" in moved:
        moved["place_number"] += MOST_PLACES
    return moved


def _logged(given: RunInput) -> LoggedTensor:
    return tensor_from(given.argument.value, given.facts, given.shape)


def _is_worth_showing(frame: Frame) -> bool:
    return frame.is_users or stacks.is_librarys_python(frame.file)
