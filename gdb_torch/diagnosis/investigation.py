"""From a failure's headline to all that its program can tell, with the cause if one is found."""

from __future__ import annotations

import json
import time
from contextlib import contextmanager
from dataclasses import replace
from typing import Callable, Iterator, Mapping, Sequence, TypeVar

from ..agent.operator_log import LoggedThrow
from ..cpython import pyhandlers
from ..cpython.pyclasses import PyClasses
from ..errors import Error, Unavailable
from ..failures import launches, stacks
from ..failures.autograd_errors import ChangedTensor, FreedGraph, MissingGraph, Recomputation
from ..failures.calls import RUN_OF_AN_ERROR, Call
from ..failures.cuda_graphs import LostInput, OverwrittenResult, RefusedInCapture
from ..failures.evidence import Evidence
from ..failures.failure import Failure
from ..failures.findings import Explanation
from ..failures.misfits import Misfit
from ..failures.processes import ProcessFacts, UnfinishedReduction
from ..failures.stacks import CUDA, PYTHON, Frame
from ..ipc import protocol
from ..ipc.holding import FROM_A_WORKER
from ..program.program import Program
from ..system import log
from . import (
    changed_tensors,
    checks,
    cuda_graphs,
    current_call,
    failed_launches,
    faults,
    imports,
    logged_calls,
    mentions,
    misfits,
    missing_graphs,
    old_graphs,
    operators,
    out_of_memory,
    processes,
    rasterizers,
    recomputations,
    reductions,
    running_test,
    samples,
    throw_matching,
    whereabouts,
)
from .chains import Chain
from .throw_matching import Throw

T = TypeVar("T")

# It gets the evidence so far. It returns JSON for an explainer, or None if this is not its kind of
# failure.
Gatherer = Callable[[Program, Evidence], object]

# Each adds to the evidence of a failure, under this name.
GATHERERS: Mapping[str, Gatherer] = {
    "fault": faults.as_evidence,
    launches.KEY: failed_launches.as_evidence,
    out_of_memory.KEY: out_of_memory.as_evidence,
    rasterizers.KEY: rasterizers.as_evidence,
    samples.KEY: samples.as_evidence,
    ChangedTensor.KEY: changed_tensors.as_evidence,
    FreedGraph.KEY: old_graphs.as_evidence,
    MissingGraph.KEY: missing_graphs.as_evidence,
    Misfit.KEY: misfits.as_evidence,
    RefusedInCapture.KEY: cuda_graphs.refusal_as_evidence,
    LostInput.KEY: cuda_graphs.lost_input_as_evidence,
    OverwrittenResult.KEY: cuda_graphs.overwritten_as_evidence,
    ProcessFacts.KEY: processes.as_evidence,
    UnfinishedReduction.KEY: reductions.as_evidence,
}
# These are for an exception that Python itself has raised.
_GATHERERS_FROM_TRACEBACK: Mapping[str, Gatherer] = {
    Misfit.KEY: misfits.as_evidence,
    Recomputation.KEY: recomputations.as_evidence,
    ProcessFacts.KEY: processes.as_evidence,
    RefusedInCapture.KEY: cuda_graphs.refusal_as_evidence,
}

_LONGEST_ACCOUNT = 1 << 20
_MAY_HAVE_MOVED_ON = (
    "launches are asynchronous, so the host may have moved on from the line that launched "
    "this kernel; CUDA_LAUNCH_BLOCKING=1 holds it there"
)


class Investigation:
    """It needs no debugger. One overrides the last few methods, to add what only it can see."""

    def __init__(
        self,
        program: Program,
        gatherers: Mapping[str, Gatherer] = GATHERERS,
        known: Failure | None = None,
    ) -> None:
        """`known` is what was found with no debugger, if standby holds the program."""
        self._program, self._gatherers, self._known = program, gatherers, known
        if known and known.kind == "hang":  # Its threads are parked now, so their waits are gone.
            self._gatherers = {k: each for k, each in gatherers.items() if k != ProcessFacts.KEY}

    def complete(self, headline: Failure, chain: Chain | None = None) -> Failure:
        """The whole failure. A stack in `headline`, or a `chain`, stands for one that has gone."""
        notes: list[str] = []
        failure = self._identified(headline)
        chain = chain or self._find_calls(failure, notes)
        failure = self._located(failure, chain, notes)
        evidence = self._gather(failure, chain, notes)
        with _going_on(notes, "the search for a cause"):
            failure = replace(failure, explanations=self._explain(evidence))
            failure = failure.with_only_guesses() if chain.is_guess else failure
        if chain.note and not chain.calls:
            notes.append(chain.note)
        with _going_on(notes, "the summary of the arguments"):
            failure = operators.presented(self._program, failure, evidence, with_statistics=True)
        with _going_on(notes, "the search for the context"):
            is_elsewhere = chain.is_elsewhere or not self._has_line(chain)
            failure = self._with_context(failure, chain.calls, is_elsewhere)
        if chain.run:
            from . import reruns  # It would slow the debugger's start.

            with _going_on(notes, "the search inside compiled code"):
                failure = reruns.seen_through(self._program, failure, chain, evidence, self._known)
        return failure.with_notes(notes)

    def _with_context(
        self, failure: Failure, calls: Sequence[Call] = (), is_elsewhere: bool = False
    ) -> Failure:
        """Call this once it has its operator and its findings."""
        name = failure.operator.name if failure.operator else ""
        likeliest = sorted(reversed(calls), key=lambda each: each.name != name)
        context = whereabouts.of_calls(self._program, likeliest, is_elsewhere)
        context = samples.of_findings(self._program, context, calls, failure.findings)
        if not is_elsewhere:
            context = samples.being_loaded(self._program, context)
        return replace(failure, context=context)

    def _from_child(self, failure: Failure) -> Failure:
        """Its error has been raised again in this process."""
        notes: list[str] = []
        with _going_on(notes, "the search for the context"):
            context = whereabouts.in_parent(self._program, failure.context)
            failure = replace(failure, context=context)
        return failure.with_notes(notes)

    def _find_calls(self, failure: Failure, notes: list[str]) -> Chain:
        try:
            chain = current_call.find(self._program)
        except Unavailable as error:
            notes.append(f"the operator is unavailable: {error}")
            return Chain([])
        # Where the kernel does not tell its call, a call with bad arguments does.
        for candidate in chain.candidates:
            with _going_on(notes, "the search for the kernel's call"):
                if self._has_cause(failure, candidate):
                    return candidate
        return chain

    def _has_cause(self, failure: Failure, chain: Chain) -> bool:
        evidence = Evidence(failure.kind, failure.type, failure.message, chain.calls)
        if scopes := rasterizers.as_evidence(self._program, evidence):
            evidence.extras[rasterizers.KEY] = scopes
        findings = (one for each in self._explain(evidence).values() for one in each.findings)
        return any(finding.severity == "error" for finding in findings)

    def _located(self, headline: Failure, chain: Chain, notes: list[str]) -> Failure:
        """With where it happened: its stack, its Python frames, its test and the user's frame."""
        stack = headline.stack or self._stack(notes)
        if headline.kind == "check":  # The native frames are only the agent's and its callers'.
            stack = [frame for frame in stack if frame.language == PYTHON]
        if chain.is_long_past:
            stack = [*chain.calls[-1].python]
        failure = replace(headline, stack=stack).with_python(stacks.lines_of_failure(stack))
        if not failure.python:
            of_main = stacks.lines_of_failure(self._main_stack(notes))
            failure = failure.with_python(of_main, is_main_threads=bool(of_main))
        if chain.has_host_moved_on:
            notes.append(_how_far_host_had_gone(failure))
            failure = _at_launch(failure, chain)
        elif self._program.is_local and not self._has_line(chain):
            notes.append(_MAY_HAVE_MOVED_ON)
        if any(map(stacks.makes_a_call_again, stack)):
            notes.append(stacks.IN_A_REPEATED_CALL)
        failure = replace(failure, test=running_test.behind(self._program, failure, chain))
        return self._with_own_frame(failure, has_frames=not headline.stack)

    def _has_line(self, chain: Chain) -> bool:
        return bool(chain.calls) or current_call.is_host_at_launch(self._program)

    def _gather(self, failure: Failure, chain: Chain, notes: list[str]) -> Evidence:
        evidence = Evidence(failure.kind, failure.type, failure.message, chain.calls, chain.note)
        evidence.native_stack = [each.function for each in failure.stack if each.language != PYTHON]
        with _going_on(notes, "the naming of the tensors"):
            if not chain.is_elsewhere:
                self._name_by_signature(failure, chain.calls)
            evidence.variables = mentions.of_failure(self._program, failure)
            operators.name_arguments(self._program, failure, evidence)
        if chain.is_elsewhere or not self._has_line(chain):
            evidence.variables = []  # The names may stand for other tensors by now.
        self._add_extras(self._gatherers, evidence, notes)
        with _going_on(notes, "the reading of the checks' reports"):
            evidence.report = self._run(checks.report_on, evidence)
        return evidence

    def _add_extras(
        self, gatherers: Mapping[str, Gatherer], evidence: Evidence, notes: list[str]
    ) -> None:
        for name, gatherer in gatherers.items():
            with _going_on(notes, f'the gathering of "{name}"'):
                extra = self._run(gatherer, evidence)
                if extra is not None:
                    evidence.extras[name] = extra

    def _explain(self, evidence: Evidence) -> dict[str, Explanation]:
        """With no NumPy, the failure is reported without the explainers."""
        with log.expected(Error):
            answers = self._program.ask(protocol.Explain(evidence.to_json()))
            return {name: Explanation.from_json(answer) for name, answer in answers.items()}
        return {}

    # An exception that has ended the program. Its traceback still has the variables.

    def of_held_exception(self) -> Failure:
        """Under standby no debugger has seen the throw, but the agent has kept it."""
        if sent := self._failure_in_worker():
            how = f"thrown in process {sent.pid}; it ended the program as {self._final()[0]}"
            return self._from_child(replace(sent, how=how, time=time.time()))
        throws = []
        with log.expected(Error):
            if source := logged_calls.open_log(self._program):
                throws = throw_matching.kept_in(source)
        return self.of_final_exception(throws)

    def of_final_exception(self, throws: Sequence[Throw]) -> Failure:
        """`throws` are those that may have become it, in the order of their time."""
        name, message = self._final()
        match = throw_matching.behind_final_exception(self._program, throws)
        of_import = self._explain_import(name, message)
        if not (of_import or match.throw or match.is_lost):
            match = self._behind_cause(throws)
        if of_import or match.throw is None:
            notes = [throw_matching.IS_NOT_KEPT] if match.is_lost else []
            headline = Failure("python", name, message, explanations=of_import, notes=notes)
            return self._of_python_error(headline)
        doubts = [throw_matching.MAY_BE_ANOTHER] if match.is_guess else []
        failure, ending = match.throw.failure.with_notes(doubts), f"it ended the program as {name}"
        if match.throw.kept:
            return self._of_kept_throw(replace(failure, how=ending), match.throw.kept)
        is_here = failure.pid == self._program.pid
        where = f"thread {failure.thread}" if is_here else f"process {failure.pid}"
        failure = throw_matching.recalled(failure, f"thrown in {where}; {ending}")
        if not is_here:
            failure = self._from_child(failure)
        elif match.throw.is_brief or match.throw.is_passed:
            failure = self._made_up_for(failure)
        if match.is_guess:
            failure = failure.with_only_guesses()
        return self._with_memory_holders(failure)

    def _behind_cause(self, throws: Sequence[Throw]) -> throw_matching.Match:
        """If there is a match, the rest of the report is about the exception's `__cause__`."""
        program = self._program
        program.first_failure = throw_matching.native_cause(program)
        if program.first_failure:
            match = throw_matching.behind_final_exception(program, throws)
            if match.throw:
                return match
        program.first_failure = 0
        return throw_matching.Match()

    def _final(self) -> tuple[str, str]:
        return self._program.python.final_exception() or ("an exception", "")

    def _of_kept_throw(self, headline: Failure, kept: LoggedThrow) -> Failure:
        with log.expected(Unavailable):
            name = next(iter(self._program.objects.classes(kept.type_info)))
            message = "" if headline.message == name else headline.message
            headline = replace(headline, type=name, message=message)
        stack = [*self._frames_of(kept), *self._program.python.last_traceback_frames()]
        return self.complete(replace(headline, stack=stack))

    def _failure_in_worker(self) -> Failure | None:
        python = self._program.python
        with log.expected(Unavailable, ValueError):
            address = int(python.objects.number(python.in_sys(FROM_A_WORKER)))
            if account := self._program.objects.text(address, _LONGEST_ACCOUNT):
                return Failure.from_json(json.loads(account))
        return None

    def _explain_import(self, name: str, message: str) -> dict[str, Explanation]:
        """What the explainers say if the final exception is about loading a library."""
        with log.expected(Error):
            if attempt := imports.as_evidence(self._program):
                return self._explain(Evidence("python", name, message, extras={"import": attempt}))
        return {}

    def _of_python_error(self, headline: Failure) -> Failure:
        """An exception that Python itself has raised, or whose throw in C++ is unknown."""
        program, python = self._program, self._program.python
        failure = replace(headline, time=time.time(), pid=program.pid)
        evidence = Evidence(failure.kind, failure.type, failure.message)
        notes: list[str] = []
        is_stale = False  # Whether the program has gone on since the exception was first raised.
        with _going_on(notes, "the summary of the line's tensors"):
            places = python.last_traceback_frames()
            callers = [each for each in places[1:] if each.is_users]
            is_stale = any(pyhandlers.raises_kept(each.file, each.line) for each in callers)
            failure = failure.with_python(stacks.lines_of_failure(places))
            frames = [entry.frame for entry in python.last_traceback()]
            if not is_stale:
                evidence.variables = mentions.of_failure(program, failure, frames)
            operators.name_parameters(program, evidence.variables)
            failure = operators.presented(program, failure, evidence, with_statistics=True)
        self._add_extras(_GATHERERS_FROM_TRACEBACK, evidence, notes)
        with _going_on(notes, "the search for a cause"):
            if evidence.extras:
                explanations = {**failure.explanations, **self._explain(evidence)}
                failure = replace(failure, explanations=explanations)
        with _going_on(notes, "the search for the context"):
            failure = failure if is_stale else self._with_context(failure)
        with _going_on(notes, "the search inside compiled code"):
            stored = PyClasses(python.objects).stored(python.failure())
            if number := stored.get(RUN_OF_AN_ERROR):
                from . import reruns  # It would slow the debugger's start.

                run = int(python.objects.number(number))
                failure = reruns.of_tracing_error(program, failure, run, self._known)
        return self._with_memory_holders(failure.with_notes(notes))

    def _with_memory_holders(self, failure: Failure) -> Failure:
        """If memory ran out here and no cause was found as it did, look for one now.

        A program that has caught many such errors is not held up for each, and so may end that way.
        """
        earlier = failure.explanations.get(out_of_memory.KEY)
        was_counted = earlier and any(finding.count for finding in earlier.findings)
        if failure.has_cause or was_counted or failure.pid != self._program.pid:
            return failure
        evidence = Evidence("python", failure.type, failure.message)
        notes: list[str] = []
        with _going_on(notes, "the count of the memory"):
            if extra := out_of_memory.as_evidence(self._program, evidence):
                evidence.extras[out_of_memory.KEY] = extra
                explanations = {**failure.explanations, **self._explain(evidence)}
                return replace(failure, explanations=explanations)
        return failure.with_notes(notes)

    # A debugger overrides the rest.

    def _identified(self, failure: Failure) -> Failure:
        return replace(failure, time=time.time(), pid=self._program.pid)

    def _stack(self, notes: list[str]) -> list[Frame]:
        """The stopped thread's frames. What keeps any from being read goes into `notes`."""
        python = self._program.python
        try:
            return python.places_of(python.thread_frames())
        except Unavailable as error:
            notes.append(f"Python frames unavailable: {error}")
            return []

    def _main_stack(self, notes: list[str]) -> list[Frame]:
        """The main thread's Python frames."""
        python = self._program.python
        with log.expected(Unavailable):
            return python.places_of(python.main_frames())
        return []

    def _frames_of(self, throw: LoggedThrow) -> list[Frame]:
        """The native frames that a kept exception was thrown from."""
        return []

    def _made_up_for(self, brief: Failure) -> Failure:
        """With the cause that the record of the final exception's throw has missed."""
        return brief

    def _name_by_signature(self, failure: Failure, calls: Sequence[Call]) -> None:
        """Give arguments with no names those that the C++ function has for them."""

    def _with_own_frame(self, failure: Failure, has_frames: bool) -> Failure:
        """With the source of the user's own native frame and, if it still exists, its tensors."""
        return failure

    def _run(self, gatherer: Callable[[Program, Evidence], T], evidence: Evidence) -> T | None:
        return gatherer(self._program, evidence)


@contextmanager
def _going_on(notes: list[str], step: str) -> Iterator[None]:
    """What cannot be read costs only this step of the report, and so does a bug of ours."""
    try:
        with log.expected(Error):
            yield
    except Exception as error:
        note = f"{step} failed, over a bug in gdb-torch: {error!r}"
        if note not in notes:
            notes.append(note)
        log.unexpected(error)


def _how_far_host_had_gone(failure: Failure) -> str:
    reached = next((frame for frame in failure.python if frame.is_users), None)
    where = f" to {reached.place}" if reached else ""
    return f"launches are asynchronous, and the host had already gone on{where}"


def _at_launch(failure: Failure, chain: Chain) -> Failure:
    """With the line that launched the kernel in place of the one that the host has got to."""
    launching = chain.calls[-1].python if chain.calls else []
    stack = [*(frame for frame in failure.stack if frame.language == CUDA), *launching]
    return replace(failure, stack=stack).with_python(stacks.lines_of_failure(launching))
