"""Runs a region's graph under the agent, and explains its failure as in any eager program."""

from __future__ import annotations

import ctypes
import functools
import importlib
import struct
from dataclasses import replace
from typing import Any, Sequence

import torch

from ...agent import abi, history_abi, loading
from ...checks.nan import start as nan
from ...diagnosis import checks
from ...diagnosis.chains import Chain
from ...diagnosis.investigation import Investigation
from ...errors import Unavailable, first_line
from ...failures.calls import Call
from ...failures.evidence import Evidence
from ...failures.failure import Failure
from ...failures.stacks import Frame
from ...formats import regions
from ...formats.call_context import Context
from ...formats.regions import Node, Region
from ...ipc import protocol, workers
from ...system import log
from ...target.own_memory import OwnMemory
from ...target.worker_errors import as_last_exception
from .. import torch_state
from ..rebuilding import tensors_in
from . import crashes, stand_ins
from .copies import Copies, unheard
from .likenesses import Likenesses
from .stand_ins import CannotRun


def outcome_of(request: protocol.Rerun, asker: workers.Asker) -> dict[str, Any]:
    """A failure that follows random numbers is looked for once more, with others."""
    for library in request.libraries:
        with log.expected(OSError):
            torch.ops.load_library(library)
    for package in request.packages:
        with log.expected(ImportError):
            importlib.import_module(package)
    agent = loading.start(torch)
    if agent is None:
        raise Unavailable("the agent could not be loaded")
    agent.gdb_torch_serve_standby(None)
    history = history_abi.History.in_dll(agent, history_abi.SYMBOL)
    history.step, history.has_optimiser = request.step or 0, True
    history.is_step_unknown = request.step is None
    asker.progress("running the compiled code operator by operator")
    first = _Run(request, asker, agent, seed=0)
    outcome = first.outcome()
    if first.failure and first.is_random:
        second = _Run(request, asker, agent, seed=1)
        outcome["is_steady"] = _essence_of(first.failure) == _essence_of(second.failure)
    return dict(outcome)


def _essence_of(failure: Failure | None) -> object:
    if failure is None:
        return None
    findings = [(each.rule, each.operator, each.index) for each in failure.findings]
    return failure.type, failure.python, failure.context.module, findings


class _OwnInvestigation(Investigation):
    """It has no gatherers, because they would find only the stand-ins' part of the program.

    A check's finding goes on where it went in the program, which `kept` says.
    """

    def __init__(self, program: OwnMemory, likenesses: Likenesses, kept: dict[str, Any]) -> None:
        super().__init__(program, gatherers={})
        self._likenesses, self._kept = likenesses, kept
        self.calls: list[Call] = []
        self.is_of_an_input = False

    def _gather(self, failure: Failure, chain: Chain, notes: list[str]) -> Evidence:
        evidence = super()._gather(failure, chain, notes)
        if evidence.report:
            evidence.report.seen.update(self._kept)
            self.is_of_an_input = checks.for_rerun(evidence.report) is None
        self.calls = evidence.calls
        self._likenesses.apply(each for call in self.calls for each in call.arguments)
        self._likenesses.apply(evidence.variables)
        return evidence


class _Run:
    """Making one runs the region."""

    def __init__(
        self, request: protocol.Rerun, asker: workers.Asker, agent: ctypes.PyDLL, seed: int
    ) -> None:
        self.failure: Failure | None = None
        self.calls: list[Call] = []
        self.obstacle = ""
        self.has_failed, self.is_alike, self.is_random = False, True, False
        self._alike: list[Any] = []  # The nodes' results that are bad just as the program's was.
        self.gradient_positions: dict[str, int] = {}
        self._request, self._agent = request, agent
        self._region = Region.from_json(request.region)
        self._context = Context.from_json(request.context)
        self._models, self._copies = stand_ins.Models(), Copies(asker.read, request.uses_gpu)
        self._modules = [
            self._models.add(name, module.class_name)
            for name, module in zip(request.module_names, self._region.modules)
        ]
        self._interpreter = stand_ins.Interpreter(
            self._region, self._modules, self._copies.before_use, request.uses_gpu
        )
        self._interpreter.on_result = self._note_result
        self._likenesses = Likenesses(request, self._region)
        self._variables: dict[str, Any] = {}
        nan.forget_finding()  # That of an earlier run.
        self._running = None
        if request.running_module:
            self._running = self._models.add(*request.running_module)
        torch.manual_seed(seed)
        before = self._random_states()
        try:
            self._inputs = list(map(self._add_input, range(len(request.inputs))))
            self._note_batch()
            with crashes.told_to(functools.partial(self._on_crash, asker, before)):
                self._in_frames(request.frames[-1:], self._run_and_explain)()
        except CannotRun as error:
            self.obstacle = self.obstacle or str(error)
        self.is_random = self._random_states() != before

    def outcome(self) -> protocol.RerunOutcome:
        return protocol.RerunOutcome(
            failure=self.failure.to_json() if self.failure else None,
            calls=[each.to_json() for each in self.calls],
            obstacle=self.obstacle,
            is_alike=self.is_alike,
            has_failed=self.has_failed or self.failure is not None,
            is_random=self.is_random,
            is_steady=True,
            gradient_positions=self.gradient_positions,
        )

    def _on_crash(self, asker: workers.Asker, before: list[list[int]], headline: Failure) -> None:
        """It cannot be tried again with other random numbers, so with those there is no answer."""
        if self._request.compiles or self._request.check or self._random_states() != before:
            return
        investigation = _OwnInvestigation(self._program(), self._likenesses, {})
        self.failure, self.calls = investigation.complete(headline), investigation.calls
        if self.failure.has_cause:
            asker.answer_and_exit(dict(self.outcome()))

    def _random_states(self) -> list[list[int]]:
        with unheard():
            of_gpus = torch.cuda.get_rng_state_all() if self._request.uses_gpu else []
            return [each.tolist() for each in (torch.get_rng_state(), *of_gpus)]

    def _add_input(self, position: int) -> Any:
        given, described = self._request.inputs[position], self._region.inputs[position]
        mark = protocol.mark_of_input(position) if self._request.marks_inputs else ""
        value = self._copies.add(given, described.is_parameter, mark)
        self._likenesses.add_input(value, given)
        holder = None if described.module is None else self._modules[described.module]
        if holder is not None and self._request.module_names[described.module or 0]:
            table = holder._parameters if described.is_parameter else holder._buffers
            table[described.key] = value
        elif isinstance(value, torch.Tensor) and given["variable"]:
            self._variables[given["variable"]] = value
        return value

    def _note_batch(self) -> None:
        words, given = self._request.sample_words, zip(self._inputs, self._request.inputs)
        tensors = [tensor for tensor, each in given if each["has_samples"]]
        if tensors:
            packed = struct.pack(f"<{len(words)}q", *words)
            self._agent.gdb_torch_note_batch(tensors, packed, len(words) // 2, True)

    def _in_frames(self, frames: Sequence[dict[str, Any]], action: Any) -> Any:
        """The innermost is first."""
        variables = {**self._variables, **self._models.variables}
        for frame in frames:
            action = stand_ins.in_frame(Frame(**frame), variables, action)
        return action

    def _run_and_explain(self) -> None:
        listener = abi.Listener(self._on_nan)
        is_checked = self._request.check and not self._request.compiles
        if is_checked:
            nan.switch_on(self._agent, torch, listener)
        try:
            self._run()
        except CannotRun:
            if not self.failure:
                raise
        except Exception as error:
            self._on_exception(error)
        finally:
            if is_checked:
                nan.switch_off(listener, waits=False)

    def _run(self) -> None:
        graph = self._region.graphs[regions.WHOLE]
        forward = functools.partial(self._interpreter.run, graph, *self._inputs)
        if self._request.compiles:
            forward = self._compiled()
        elif self._running is not None:
            forward = functools.partial(self._running, forward)
        context = self._context
        if not self._request.uses_gpu and "cuda" in context.autocast:
            context = replace(context, autocast={"cpu": context.autocast["cuda"]})
        torch_state.restore_settings(context, log.logger.debug)
        with torch_state.entered(context, log.logger.debug), getattr(torch, context.grad_mode)():
            results = self._in_frames(self._request.frames, forward)()
        if self._request.check and not self._request.is_backward:
            self._examine(list(tensors_in(results)))
        if self._request.gradients is not None and not (self.failure or self.has_failed):
            self._run_backward(results, self._request.gradients)

    def _compiled(self) -> Any:
        for each in self._inputs:
            self._copies.before_use(each)
        return functools.partial(stand_ins.compiled(self._region), *self._inputs)

    def _is_alike(self, result: Any) -> bool:
        """Whether it has as many bad elements as the check has seen, from the same one on."""
        wanted = self._request.check
        assert wanted
        if list(result.shape) != wanted["shape"] or not result.is_floating_point():
            return False
        with unheard():
            bad = (result.isnan() if wanted["is_nan"] else result.isinf()).nonzero()
            return len(bad) == wanted["count"] and wanted["index"] in (None, bad[0].tolist())

    def _note_result(self, node: Node, value: Any) -> None:
        self._likenesses.add(value, node.device)
        if self._request.check and not self._request.is_backward:
            self._alike += filter(self._is_alike, tensors_in(value))

    def _examine(self, results: list[Any]) -> None:
        """Other results may have NaN that does not matter, or be masks."""
        wanted = self._request.check
        assert wanted
        bad = [*filter(self._is_alike, results), *reversed(self._alike)]
        if not (bad or self.failure):
            with unheard():
                test = torch.isnan if wanted["is_nan"] else torch.isinf
                fitting = [each for each in results if list(each.shape) == wanted["shape"]]
                bad = [each for each in (*fitting, *results) if test(each).any()]
                bad += [each for each in fitting if not each.isfinite().all()]
            self.is_alike = not bad
        self.has_failed = bool(bad)
        if bad and not self.failure:
            nan.expect_finite(bad[0])

    def _run_backward(self, results: Sequence[Any], given: list[protocol.RerunInput]) -> None:
        gradients = [self._copies.add(each) for each in given]
        for gradient, each in zip(gradients, given):
            self._likenesses.add_input(gradient, each)
        self.gradient_positions = _positions_of_gradients(results, gradients)
        chosen = [(results[int(at)], gradients[of]) for at, of in self.gradient_positions.items()]
        for _, gradient in chosen:
            self._copies.before_use(gradient)
        # The frames of torch.autograd.backward would give the results names that no user has.
        engine = torch.autograd.Variable._execution_engine
        options = {"allow_unreachable": True, "accumulate_grad": True}
        backward = functools.partial(
            engine.run_backward, *zip(*chosen), False, False, (), **options
        )
        self._in_frames(self._request.backward_frames, backward)()
        if self._request.check and not self.failure:
            with unheard():
                found = (each.grad for each in self._copies.leaves if each.grad is not None)
                self.has_failed = not all(each.to_dense().isfinite().all() for each in found)

    def _program(self) -> OwnMemory:
        program = OwnMemory(self._agent, torch)
        program.is_stopped = True  # It has no other thread that runs Python.
        return program

    def _on_nan(self, _account: int) -> None:
        assert self._request.check
        try:
            program = self._program()
            report = checks.aborted_for(program)
            assert report
            investigation = _OwnInvestigation(
                program, self._likenesses, self._request.check["kept"]
            )
            failure = investigation.complete(report.as_failure())
            if investigation.is_of_an_input:
                self.obstacle = "there it comes from one of the region's inputs"
            else:
                self.failure = failure
        except Exception as error:  # It cannot pass through the agent.
            self.obstacle = f"its NaN or Inf could not be explained: {first_line(error)}"
            log.unexpected(error)

    def _on_exception(self, error: Exception) -> None:
        """Generated code may give NaN for a value that the operator itself refuses."""
        if self._request.compiles:
            is_compilers = type(error).__module__.startswith(("torch._dynamo", "torch._inductor"))
            if self._request.check or is_compilers:
                raise CannotRun(first_line(error))
            self.has_failed = True
        if self.failure or self._request.compiles:
            return
        program = self._program()
        program.is_at_final_exception = True
        investigation = _OwnInvestigation(program, self._likenesses, {})
        with as_last_exception(error):
            failure = investigation.of_held_exception()
        if self._request.check and not failure.has_cause:
            node = self._interpreter.node
            raise CannotRun(f"{node.target if node else 'it'} raises {first_line(error)}")
        self.failure, self.calls = failure, investigation.calls


def _positions_of_gradients(results: Sequence[Any], gradients: list[Any]) -> dict[str, int]:
    """By the position of each one's result. The compiled node may have other outputs first."""
    wanting = {at: each for at, each in enumerate(results) if getattr(each, "requires_grad", False)}
    for skipped in range(len(gradients) - max(wanting, default=0)):
        found = {at: at + skipped for at in wanting if gradients[at + skipped] is not None}
        is_rest_empty = sum(each is not None for each in gradients) == len(found)
        shapes = [
            (getattr(gradients[of], "shape", None), wanting[at].shape) for at, of in found.items()
        ]
        if found and is_rest_empty and all(given == wanted for given, wanted in shapes):
            return {str(at): of for at, of in found.items()}
    raise CannotRun("it is not known which of its results each gradient is for")
