"""`--against eager`: compares each run of a compiled region, forward and backward."""

from __future__ import annotations

import ctypes
import fnmatch
import functools
from collections import Counter
from dataclasses import replace
from typing import Any, Callable, Sequence

import torch

from ...agent.coverage import Coverage
from ...failures import calls
from ...formats.regions import GRADIENT, WHOLE, Region
from ...formats.saved_call import Argument, SavedCall, View
from ...ipc.references import Against
from ...system import log
from .. import bad_calls, torch_state
from ..alarm import Alarm
from ..bridge import Bridge
from ..by_agent import load_agent
from ..compiled import capture
from ..compiled.copies import unheard
from ..rebuilding import tensors_in
from ..subject import Subject
from . import regions, trials
from .comparer import Comparer
from .copying import remade

_PLAIN = (torch.Tensor, torch.nn.Parameter)


class ComparedRegions(Subject):
    """The pattern is for the name of the function that was compiled."""

    def __init__(self, alarm: Alarm, pattern: str, against: Against) -> None:
        self._alarm, self._pattern, self._against = alarm, pattern, against
        self._comparer = Comparer(against)
        self._coverage = self._comparer.coverage
        self._numbers: Counter[str] = Counter()
        self._marks: list[ctypes.c_void_p] = []

    def start(self) -> None:
        load_agent()
        capture.wrappers.append(self._wrapped)

    def stop(self, waits: bool) -> None:
        with log.expected(ValueError):
            capture.wrappers.remove(self._wrapped)

    def mark_at_call(self, places: list[ctypes.c_void_p]) -> None:
        self._marks += places

    def coverage(self) -> Coverage:
        return replace(self._coverage, skipped=self._coverage.skipped.copy())

    @property
    def calls(self) -> int:
        return self._coverage.examined + sum(self._coverage.skipped.values())

    def _wrapped(self, compiled: Callable[..., Any], region: Region) -> Callable[..., Any]:
        if not fnmatch.fnmatchcase(region.function, self._pattern):
            return compiled

        def compared(*inputs: Any) -> Any:
            is_on = self._wrapped in capture.wrappers and not self._alarm.has_error
            return self._run(compiled, region, inputs) if is_on else compiled(*inputs)

        return torch._dynamo.disable(compared)  # type: ignore[no-any-return]

    def _run(self, compiled: Callable[..., Any], region: Region, inputs: Sequence[Any]) -> Any:
        for place in self._marks:
            ctypes.memset(place, 1, 1)
        self._numbers[region.function] += 1
        try:
            with unheard():
                run = _Run(region, inputs, self._numbers[region.function])
        except (RuntimeError, TypeError):
            self._comparer.skip("calls with an input that is no plain tensor, or cannot be copied")
            return compiled(*inputs)
        results = compiled(*inputs)
        with unheard():
            run.saved.context = torch_state.capture(run.random_states)
            after = dict(zip(run.tensors, filter(torch.is_tensor, inputs)))
            self._compare(run, run.saved, after, list(tensors_in(results)))
            if not run.saved.context.random_states:
                self._await_backward(run, results)
        return results

    def _compare(
        self, run: _Run, saved: SavedCall, after: dict[View, Any], results: list[Any]
    ) -> None:
        assert saved.region
        before = {view: run.tensors[view] for _, view in saved.views()}
        call = trials.Call(saved, before, {**before, **after}, results)
        function = regions.in_eager_mode(saved.region)
        lines = self._comparer.compare(
            lambda: trials.Trial(call, self._against, function).verdict()
        )
        if lines:
            found = self._comparer.found(saved, lines)
            bad_calls.save(saved, run.bridge.read, self._alarm, found, self._against.as_options())
            self._alarm.deliver(found)

    def _await_backward(self, run: _Run, results: Sequence[Any]) -> None:
        """`slots` has, for each output of the compiled node, the position of that result."""
        node, slots = None, {}
        for at, result in enumerate(results):
            maker = getattr(result, "grad_fn", None)
            if maker and maker.name() == "CompiledFunctionBackward" and not run.has_input(result):
                node, slots[result.output_nr] = maker, at
        if node and all(edge in node.next_functions for edge in run.edges):
            wanted = [node.next_functions.index(edge) for edge in run.edges]
            node.register_hook(functools.partial(self._on_backward, run, slots, wanted))
        run.edges.clear()

    def _on_backward(
        self, run: _Run, slots: dict[int, int], wanted: list[int], made: Any, incoming: Any
    ) -> None:
        given = {at: each for at, each in enumerate(incoming) if each is not None}
        if self._wrapped not in capture.wrappers or self._alarm.has_error or not given:
            return
        if not given.keys() <= slots.keys():
            return self._comparer.skip("backward passes from a view, or from a changed input")
        with unheard():
            saved = replace(
                run.saved, arguments=[*run.saved.arguments], storages=[*run.saved.storages]
            )
            for at, gradient in given.items():
                view = run.add(saved, gradient.detach())
                saved.arguments.append(Argument(f"{GRADIENT}{slots[at]}", view, is_keyword=True))
            gradients = [
                torch.zeros_like(leaf) if made[at] is None else made[at]
                for at, leaf in zip(wanted, run.leaves)
            ]
            self._compare(run, saved, {}, list(tensors_in(gradients)))


class _Run:
    """It has copies of one run's inputs, from before the run."""

    def __init__(self, region: Region, inputs: Sequence[Any], number: int) -> None:
        tensors = [each for each in inputs if isinstance(each, torch.Tensor)]
        if not all(type(each) in _PLAIN and each.layout == torch.strided for each in tensors):
            raise TypeError
        self.bridge = Bridge()
        self.saved = SavedCall(calls.REGION, region.function, number=number, region=region)
        self.tensors: dict[View, Any] = {}
        self.leaves, self.edges = [], []
        self._identities = set(map(id, tensors))
        copies = iter(remade(tensors, torch.clone))
        names = region.graphs[WHOLE].parameters
        for name, described, value in zip(names, region.inputs, inputs):
            stored = value
            if isinstance(value, torch.Tensor):
                stored = self.add(self.saved, next(copies))
            elif not isinstance(value, (int, float)):
                raise TypeError
            if described.needs_gradient and torch.is_grad_enabled():
                self.leaves.append(self.tensors[stored])
                self.edges.append(tuple(torch.autograd.graph.get_gradient_edge(value))[:2])
            self.saved.arguments.append(Argument(name, stored))
        self.random_states = torch_state.random_states({str(each.device) for each in tensors})

    def add(self, saved: SavedCall, tensor: Any) -> View:
        view = saved.add_tensor(self.bridge.array_of(tensor))
        self.tensors[view] = tensor
        return view

    def has_input(self, tensor: Any) -> bool:
        return id(tensor) in self._identities
