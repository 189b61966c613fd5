"""The calls behind the current stop: those that run, or that launched the focused kernel."""

from __future__ import annotations

from functools import lru_cache

from ..agent import pending_calls
from ..agent.operator_log import LoggedTensor, OperatorLog
from ..agent.pending_calls import Launcher, PendingCalls
from ..errors import Unavailable
from ..failures import calls, hints
from ..failures.calls import Call
from ..program.program import Kernel, Program
from ..system import log
from ..tensors.tensor import Tensor
from . import checks, failed_launches, logged_calls, replays, throw_matching
from .chains import Chain

_MOST_CANDIDATES = 256


def is_host_at_launch(program: Program) -> bool:
    """Whether the host's stack is that of the stop. After a launch it may have moved on."""
    if not program.is_in_kernel():
        return True
    with log.expected(Unavailable):
        source = logged_calls.open_log(program) if program.has_host else None
        if source:
            return source.launches_block
    return program.environment().get("CUDA_LAUNCH_BLOCKING") == "1"


def find(program: Program) -> Chain:
    """Raises Unavailable if the log is damaged."""
    source = logged_calls.open_log(program) if program.has_host else None
    if source is None:
        stands_by = program.library("libgdb_torch_standby.so") is not None
        return Chain([], has_host_moved_on=stands_by and not is_host_at_launch(program))
    if program.is_at_final_exception:
        return _behind_final_exception(program, source)
    if blamed := checks.chain(program, source):
        return blamed
    records = logged_calls.running_records(program, source)
    if program.is_at_own_breakpoint():  # It may be on one of the steps of another operator.
        records = records[-1:]
    running = logged_calls.to_running_calls(program, source, records)
    if not program.is_in_kernel():
        return Chain(running, records=records)
    if not is_host_at_launch(program):
        return _behind_kernel(program, source, [])
    if running and running[-1].kind == calls.GRAPH:
        return _behind_kernel(program, source, running)
    return Chain(running, records=records)


def _behind_final_exception(program: Program, source: OperatorLog) -> Chain:
    final = program.python.final_exception()
    if final and hints.follows_a_fault(final[1]) and not source.launches_block:
        pending = _pending_calls(program)
        return Chain([], pending.describe(pending.suspects()), has_host_moved_on=True)
    if launch := failed_launches.behind_stop(program, source):
        found = logged_calls.to_calls(program, source, launch.calls, logged_calls.without_values)
        return Chain(found, is_long_past=bool(found))
    match = throw_matching.behind_final_exception(program, throw_matching.kept_in(source))
    kept = match.throw.kept if match.throw else None
    found = logged_calls.of_throw(program, source, kept) if kept else []
    return Chain(found, is_guess=match.is_guess)


@lru_cache(maxsize=1)
def _pending_calls(program: Program) -> PendingCalls:
    source = logged_calls.open_log(program)
    assert source
    return PendingCalls(source)


def _behind_kernel(program: Program, source: OperatorLog, replay: list[Call]) -> Chain:
    """The call that launched the kernel, among those that the GPU had got to.

    Its tensors still hold what the kernel was given, as no later kernel of its stream has run.
    """
    kernel, pending = program.kernel(), _pending_calls(program)
    replaying = source.running(program.pthread())[-1] if replay else None
    launcher = pending.launcher_of(kernel.name, kernel.parameters, replaying)
    suspicion = pending.describe(launcher.suspects)
    chain = Chain(replay, suspicion, has_host_moved_on=not replay)
    if launcher.chain:
        chain = _launching(program, source, kernel, launcher, replay)
    candidates = []
    likeliest = sorted(
        launcher.candidates, key=lambda each: (not each.is_certain, each.is_disturbed)
    )
    suspects = pending.describe(pending.suspects()) if likeliest else ""
    for candidate in likeliest[:_MOST_CANDIDATES]:
        found = launcher._replace(chain=candidate.chain, how=pending_calls.BY_MARKS)
        each = _launching(program, source, kernel, found, replay)
        if not candidate.is_certain:
            doubt = ", which another call may have overwritten" if candidate.is_disturbed else ""
            note = f"it is a guess, for its bad arguments{doubt}: {suspects}"
            each = each._replace(note=note, is_guess=True)
        candidates.append(each)
    return chain._replace(candidates=candidates)


def _launching(
    program: Program, source: OperatorLog, kernel: Kernel, launcher: Launcher, replay: list[Call]
) -> Chain:
    running = {each.header.sequence for each in source.running(program.pthread())}
    has_returned = launcher.chain[-1].header.sequence not in running

    def find_tensor(program: Program, logged: LoggedTensor) -> Tensor:
        """The stream's order does not protect a CPU tensor, which may have been freed since."""
        is_parameter = logged.address in (kernel.parameters or ())
        if has_returned and logged.device == "cpu" and not is_parameter:
            return logged_calls.without_values(program, logged)
        return logged_calls.as_logged(program, logged)

    found = logged_calls.to_calls(program, source, launcher.chain, find_tensor)
    if not found[-1].is_captured:
        on_host = any(each.device == "cpu" for each in launcher.chain[-1].tensors())
        records = [] if has_returned and on_host else launcher.chain
        sequence = launcher.chain[-1].header.sequence
        return Chain(found, launcher.how, has_returned, sequence, records=records)
    note = replays.move_to_replay(found, launcher.chain[-1], launcher.replays)
    return Chain(found, note, has_host_moved_on=not replay)
