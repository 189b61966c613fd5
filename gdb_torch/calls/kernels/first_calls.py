"""`--check kernels`: makes the first calls of each of the extensions' functions again."""

from __future__ import annotations

import functools
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable

from ...agent import abi, loading
from ...agent.coverage import Coverage
from ...agent.history_abi import StorageHistory
from ...checks.kernels import CHECK
from ...diagnosis import past
from ...failures import calls
from ...failures.context import PastCall
from ...failures.findings import Finding
from ...formats.saved_call import SavedCall
from ...system.wording import counted, listed
from ...target import checking, delivery
from ...target.own_memory import OwnMemory
from .. import bad_calls, rebuilding, triton_kernels
from ..alarm import Alarm
from ..records import BadCall, Filler
from ..references import patterns
from ..references.comparer import Repeater
from ..references.judging import Disagreement, Results, Unjudged
from ..references.of_calls import RepeatedCalls
from . import outcomes, purity
from .doubts import Doubt, Doubts
from .repeating import Dependence, Repetition

_LARGEST_CALL = 2 << 30
_ALWAYS_OTHER = "calls that give wholly other results each time"
_ASKS_FOR_A_LAYOUT = re.compile(
    r"contiguous\(\)\.(t|m?T|transpose|permute)\b|memory_format|fortran|order=.F"
)


class FirstCalls(RepeatedCalls):
    def __init__(self) -> None:
        alarm = Alarm(Path(), lambda _: False)  # It only passes on the exceptions of signals.
        super().__init__(alarm, "*", Repeater())
        self._doubts = Doubts(alarm, self._stop_at_use)
        self._functions: set[str] = set()
        self._unfollowed: dict[str, str] = {}  # What each function leaves to fresh memory.
        self._warnings: list[str] = []
        self._always_other: set[str] = set()

    def start(self) -> None:
        self.listen(loading.started[0])
        self._library.gdb_torch_hear_only_first_calls(self._watch)

    def finish(self) -> Coverage:
        coverage = self.coverage()
        if coverage.examined:
            made = counted(coverage.examined, "call")
            functions = counted(len(self._functions), "function")
            verdict = "found no sure mistake" if self._warnings else "found no mistake"
            coverage.all_clear = f"{verdict}; it made {made} of {functions} again"
        elif coverage.skipped:
            coverage.all_clear = "could judge no call of an extension"
        else:
            coverage.all_clear = "saw no call of an extension"
        coverage.notes += [
            f"not covered: {each}. No use of that was seen; --check memory follows it further"
            for each in self._unfollowed.values()
        ]
        coverage.warnings += self._warnings
        return coverage

    def repeat(self, account: BadCall, caller: Any) -> None:
        saved = bad_calls.as_made(account, self._memory, unused="grid")
        if saved.context and saved.context.random_states:
            raise Unjudged("calls that draw random numbers")
        if saved.name in self._always_other:
            raise Unjudged(_ALWAYS_OTHER)
        if not (saved.storages or bad_calls.results_of(account, self._memory)):
            raise Unjudged("calls that neither give nor change a tensor")
        if sum(each.numel for each in saved.storages) > _LARGEST_CALL:
            raise Unjudged("calls with more than 2 GB of tensors")
        function = _function_of(saved, caller)
        doubts: list[Doubt] = []
        known = past.of(OwnMemory(loading.started[0], self._torch))
        header = self._memory.log.record_at(account.record).header
        origin = known.call_at(abi.Event(header.place, header.step)) if known else None
        histories = _histories_of(saved, account, self._memory, known)
        fresh = _unwritten_arguments(saved, histories, known)
        arranged = _arranged_arguments(saved, histories, known)

        def trial() -> Finding | None:
            repetition = Repetition(
                saved,
                bad_calls.reader_of_arguments(account, self._memory),
                function,
                self._library,
                lambda: bool(self._library.gdb_torch_undo_side_effects(account.effects)),
            )
            if repetition.baseline.seems_random:
                self._give_up_on(saved.name)
                raise Unjudged(_ALWAYS_OTHER)
            self._functions.add(saved.name)
            finding = _of_chance(saved, repetition) or self._of_strides(saved, repetition, arranged)
            written = [name for name in repetition.written if name in fresh]
            return finding or self._of_fresh_memory(account, saved, repetition, written, doubts)

        if finding := self._repeater.run(trial):
            delivery.stop_program(CHECK, _with_origin(finding, origin))
        self._doubts.add(
            [replace(one, finding=_with_origin(one.finding, origin)) for one in doubts]
        )

    def _give_up_on(self, name: str) -> None:
        self._always_other.add(name)
        self._warnings.append(
            f"{name} gave wholly other results each time that it was made again. If it draws "
            "random numbers of its own or keeps a state, those calls have moved that on"
        )

    def _of_strides(
        self, saved: SavedCall, repetition: Repetition, arranged: set[str]
    ) -> Finding | None:
        dependence = repetition.dependence_on_strides()
        if dependence is None:
            return None
        finding = _strides_finding(saved, dependence)
        if arranged.issuperset(dependence.strided):
            reason = "the program has asked for that layout"
        elif dependence.may_be_meant:
            reason = "with these sizes it behaves like a kernel for either layout"
        else:
            return finding
        headline = finding.message.partition("\n")[0]
        warning = f"{headline}. That may be meant, since {reason}"
        if warning not in self._warnings:
            self._warnings.append(warning)
        return None

    def _of_fresh_memory(
        self,
        account: BadCall,
        saved: SavedCall,
        repetition: Repetition,
        fresh: list[str],
        doubts: list[Doubt],
    ) -> Finding | None:
        """What is not sure to matter is added to `doubts`."""
        baseline = repetition.baseline
        if fresh:
            baseline = replace(baseline, results=repetition.run(Filler.ZEROS, fresh=fresh))
        other = repetition.run(Filler.OTHER, fresh=fresh)
        arrays = self._arrays_of(account, saved, other)
        for found in baseline.differences_from(other):
            finding = _fresh_finding(saved, found)
            is_whole = found.is_wrong is None or found.is_wrong.all()
            if is_whole and not outcomes.is_only_unwritten(found):
                return finding
            if checking.is_on("memory"):  # That follows unwritten elements to their end.
                continue
            self._unfollowed.setdefault(saved.name, finding.message.partition("\n")[0])
            if found.name in arrays:
                versions = baseline.results[found.name], other[found.name]
                doubts.append(Doubt.of(arrays[found.name], self._memory.read, versions, finding))
        return None

    def _arrays_of(self, account: BadCall, saved: SavedCall, results: Results) -> dict[str, Any]:
        """The program's own tensors, by the names of those that stand for them in the results."""
        arrays = {name: saved.array_of(view) for name, view in saved.views()}
        real = list(bad_calls.results_of(account, self._memory).values())
        for name, tensor in results.items():
            kind = str(tensor.dtype).rpartition(".")[2], tuple(tensor.shape)
            fitting = [each for each in real if (each.dtype.name, each.shape) == kind]
            if name not in arrays and fitting:
                arrays[name] = fitting[0]
                real.remove(fitting[0])
        return {name: each for name, each in arrays.items() if all(each.strides)}

    def _stop_at_use(self, finding: Finding) -> None:
        headline, *details = finding.message.splitlines()
        made = [f"that was {PastCall.from_json(each).describe()}" for each in finding.origin]
        lines = [headline, "the number that this call gives depends on that", *made, *details]
        delivery.stop_program(CHECK, replace(finding, message="\n".join(lines), operator=""))


def _function_of(saved: SavedCall, caller: Any) -> Callable[..., Any]:
    if saved.kind == calls.TRITON:
        kernel = triton_kernels.launched_by(caller, saved)
        if kernel is None:
            raise Unjudged("launches of Triton kernels by compiled code")
        launch = functools.partial(kernel.run, grid=triton_kernels.grid_given_by(caller))
        return lambda *arguments, **keywords: launch(*arguments, **keywords) and None
    if saved.kind == calls.OPERATOR and purity.may_have_effects(saved):
        raise Unjudged("calls of operators in Python that may have side effects")
    holder = loading.module_with(saved.name) if saved.kind == calls.FUNCTION else None
    return rebuilding.function_in(holder, saved, "the program")


def _histories_of(
    saved: SavedCall, account: BadCall, memory: OwnMemory, known: past.Past | None
) -> dict[str, StorageHistory]:
    """Those of the arguments' storages, by the arguments' names."""
    if known is None:
        return {}
    logged = memory.log.record_at(account.record).tensors()
    records = {each.address: known.history.storages.get(each.storage) for each in logged}
    named = {name: records.get(saved.array_of(view).address) for name, view in saved.views()}
    return {name: record for name, record in named.items() if record}


def _unwritten_arguments(
    saved: SavedCall, histories: dict[str, StorageHistory], known: past.Past | None
) -> list[str]:
    """The names of a GPU's tensors that `empty` has made, and that no call has had since."""
    views, names = dict(saved.views()), []
    for name, record in histories.items() if saved.kind != calls.OPERATOR else ():
        made = known.call_at(record.made) if known else None
        is_untouched = not (record.written.place or record.lent.place)
        is_on_gpu = saved.array_of(views[name]).device != "cpu"
        if made and "empty" in made.name and is_untouched and is_on_gpu:
            names.append(name)
    return names


def _arranged_arguments(
    saved: SavedCall, histories: dict[str, StorageHistory], known: past.Past | None
) -> set[str]:
    """Those whose layout the program has asked for, as with `.t().contiguous().t()`."""
    views, names = dict(saved.views()), set()
    for name, record in histories.items():
        made, array = known.call_at(record.made) if known else None, saved.array_of(views[name])
        is_whole = array.span == array.numel * array.dtype.size
        if made and _ASKS_FOR_A_LAYOUT.search(made.source) and is_whole:
            names.add(name)
    return names


def _with_origin(finding: Finding, origin: PastCall | None) -> Finding:
    return replace(finding, origin=[origin.to_json()] if origin else [])


def _finding(rule: str, saved: SavedCall, lines: list[str], fix: str, field: str = "") -> Finding:
    return Finding(rule, "error", field, "\n".join(lines), fix, operator=saved.name)


def _of_chance(saved: SavedCall, repetition: Repetition) -> Finding | None:
    found = repetition.baseline.unsteady
    if found is None:
        return None
    lines = [
        f"{saved.name} gives other results for the same input",
        "a second call is compared with a first:",
        *patterns.lines(found),
    ]
    fix = "look for a race between its threads, such as a missing __syncthreads() or atomicAdd"
    return _finding("not-repeatable", saved, lines, fix)


def _strides_finding(saved: SavedCall, dependence: Dependence) -> Finding:
    names, views = dependence.strided, dict(saved.views())
    lines = [
        f"the result of {saved.name} depends on the strides of {listed(names)}",
        *(f"{name} has the strides {list(views[name].strides)}" for name in names),
        "this call is compared with one on contiguous copies:",
        *patterns.lines(dependence.found),
    ]
    fix = (
        "pass contiguous tensors, or have the function handle strides. zeros_like and empty_like "
        "keep those of their argument. If it is written for this layout, have it refuse any other"
    )
    return _finding("depends-on-strides", saved, lines, fix, names[0])


def _fresh_finding(saved: SavedCall, found: Disagreement) -> Finding:
    if outcomes.is_only_unwritten(found):
        lines = outcomes.lines_about_unwritten(saved.name, found)
        return _finding("depends-on-fresh-memory", saved, lines, "write them, or begin with zeros")
    lines = [
        f"in {saved.name}, {found.name} depends on what fresh memory holds",
        "a call with 3 in each new float, or 1 in each integer, is compared with one with zeros:",
        *patterns.lines(found),
    ]
    fix = "make what it reads or adds to with zeros, and not with empty"
    return _finding("depends-on-fresh-memory", saved, lines, fix)
