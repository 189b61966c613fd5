"""Has another process run a compiled region again. calls/compiled/eager_run.py has that side."""

from __future__ import annotations

import time
from signal import Signals
from typing import Any, cast

from ..errors import Error
from ..failures.calls import Argument
from ..ipc import protocol, settings
from ..ipc.workers import Worker
from ..program.program import Program
from ..system import log
from .region_runs import Run

CRASHES = (Signals.SIGSEGV, Signals.SIGBUS, Signals.SIGFPE, Signals.SIGILL, Signals.SIGABRT)

_SECONDS = 180
_FREE_SECONDS, _SHARE_OF_TIME = 30, 0.1

_began, _spent = time.monotonic(), 0.0


class Crashed(Error):
    """The process of a rerun has crashed."""


def has_taken_too_long() -> bool:
    """A program that handles many errors must not be held up for each."""
    return _spent > _FREE_SECONDS + _SHARE_OF_TIME * (time.monotonic() - _began)


def outcome_of(program: Program, request: protocol.Rerun) -> protocol.RerunOutcome:
    """Raises Error if the process gives none."""
    global _spent
    began = time.monotonic()
    environment = settings.without_ours(program.environment())
    if not request.uses_gpu:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    try:
        worker = Worker(program.executable(), "calls.compiled.rerun", environment)
    except OSError as error:
        raise Error(f"{program.executable()} cannot be started: {error.strerror}") from None
    try:
        answer = worker.exchange(request, program.read, program.show_progress, began + _SECONDS)
    except TimeoutError:
        raise Error(f"it had not ended after {_SECONDS} s") from None
    except EOFError:
        status = worker.process.wait()
        kind = Crashed if -status in CRASHES else Error
        raise kind(f"its process ended with status {status}") from None
    finally:
        log.logger.debug("the last words of the rerun: %s", worker.stop())
        _spent += time.monotonic() - began
    return cast(protocol.RerunOutcome, protocol.value_in(answer))


def is_on_gpu(run: Run) -> bool:
    return any(each.tensor and each.tensor.device != "cpu" for each in run.inputs)


def request_for(program: Program, run: Run, check: dict[str, Any] | None) -> protocol.Rerun:
    """A fault would end the rerun too on a GPU, but is an exception on the CPU."""
    words, have_samples = run.samples()
    context = run.context
    labels = [each.label if each.is_users else "" for each in run.region.inputs]
    gradients = run.gradients if check or run.is_backward else None
    return protocol.Rerun(
        region=run.description["region"],
        context=run.description["context"],
        libraries=run.description["libraries"] if program.is_local else [],
        packages=run.description["packages"] if program.is_local else [],
        inputs=list(map(_as_input, run.inputs, have_samples, labels)),
        gradients=None if gradients is None else [_as_input(each, False) for each in gradients],
        is_backward=run.is_backward,
        frames=[each.to_json() for each in run.frames],
        backward_frames=[each.to_json() for each in run.backward_frames],
        module_names=run.module_names,
        running_module=[context.module, context.module_class] if context.module_class else [],
        step=context.step,
        sample_words=words,
        uses_gpu=bool(check) and is_on_gpu(run),
        check=check,
        compiles=False,
        marks_inputs=False,
    )


def _as_input(argument: Argument, has_samples: bool, label: str = "") -> protocol.RerunInput:
    """`label` is the user's name for it inside the compiled function."""
    tensor, array = argument.tensor, argument.array
    problem = "" if argument.is_known else str(argument.value)
    return protocol.RerunInput(
        label=argument.variable or argument.name,
        variable=argument.variable or label,
        is_copy=argument.is_copy,
        array=array.to_json() if array else None,
        value=argument.value if argument.is_known else None,
        problem=tensor.problem if tensor and array is None else problem,
        requires_grad=bool(tensor and tensor.requires_grad),
        has_samples=has_samples and array is not None,
    )
