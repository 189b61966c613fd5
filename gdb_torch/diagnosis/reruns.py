"""Gives a failure in compiled code the answer that it would get in eager mode.

Another process runs the region's graph operator by operator, on copies of its inputs, and
diagnoses itself. This module decides what its outcome says of the program's own failure.
"""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

from ..errors import Error, Unavailable, first_line
from ..failures import allocations, calls
from ..failures.calls import Call
from ..failures.evidence import Evidence
from ..failures.failure import Compiled, Failure
from ..failures.findings import Explanation, Finding
from ..failures.misfits import Misfit, complaint_in
from ..formats import regions
from ..ipc import protocol
from ..program.program import Program
from . import checks, generated_code, misfits, operators, rerun_process, saved_regions
from .chains import Chain
from .region_runs import Run

KEY = "compiled"  # The name of its explanation.

_FAILURES = ("exception", "cuda", "check")
_OWN_ERRORS = "running it operator by operator gave no answer"


def seen_through(
    program: Program, failure: Failure, chain: Chain, evidence: Evidence, known: Failure | None
) -> Failure:
    """`known` is what was found at the same stop with no debugger, which is not done again."""
    number = chain.run
    if known and known.compiled and known.compiled.run == number:
        return _with_place_and_cause(failure, known)
    try:
        run = Run(program, number, is_frozen=program.is_in_kernel())
    except Unavailable as error:
        return failure.with_notes([f"it is in compiled code, of which nothing is known: {error}"])
    unnamed = [given for given, each in zip(run.inputs, run.region.inputs) if not each.is_users]
    operators.name_copies(program, unnamed, evidence.variables)
    check = checks.for_rerun(evidence.report) if evidence.report else None
    launch = generated_code.launch_behind(failure, chain.calls)
    kernels = generated_code.kernels_behind(launch, chain.calls)
    failure = replace(failure, compiled=Compiled(run.region.function, number, kernels))
    inner = [each for each in chain.calls if each.run and each.kind != calls.REGION]
    if not (check or _is_worth_a_rerun(failure, inner, bool(launch), bool(evidence.report))):
        return generated_code.placed(failure, run, launch, inner)
    may_be_handled = failure.kind == "exception" and not program.is_at_final_exception
    if may_be_handled and rerun_process.has_taken_too_long():
        why = "it was not run again, as that has taken too long for the errors before this one"
        return _unexplained(failure, run, launch, inner, why)
    request = rerun_process.request_for(program, run, check)
    try:
        outcome = rerun_process.outcome_of(program, request)
    except Error as error:
        return _unexplained(failure, run, launch, inner, f"{_OWN_ERRORS}: {first_line(error)}")
    eager = Failure.from_json(outcome["failure"]) if outcome["failure"] else None
    if eager and _is_reruns_own(eager, failure, run):
        outcome["obstacle"] = "it raises " + eager.headline.partition("\n")[0]
    elif eager and (outcome["is_alike"] or not _has_operator(inner)):
        return _with_eager_failure(failure, run, eager, outcome)
    doubt = _doubt_about(outcome, run, bool(check))
    if doubt:
        return _unexplained(failure, run, launch, inner, doubt)
    fails_again = _fails_compiled(program, run, request)
    if fails_again is False:
        why = "on copies of its inputs it does not fail, whether in eager mode or compiled again"
        return _unexplained(failure, run, launch, inner, why)
    failure = generated_code.placed(failure, run, launch, inner)
    return _as_compilers_fault(program, failure, run, outcome, check, bool(fails_again))


def of_tracing_error(
    program: Program, failure: Failure, number: int, known: Failure | None
) -> Failure:
    """Dynamo has found as it traced that a call's sizes, dtypes or devices do not fit."""
    if known and known.compiled and known.compiled.run == number:
        return _with_place_and_cause(failure, known)
    run = Run(program, number)
    outcome = rerun_process.outcome_of(
        program,
        replace(
            rerun_process.request_for(program, run, None),
            uses_gpu=rerun_process.is_on_gpu(run),
            marks_inputs=True,
        ),
    )
    if not outcome["failure"]:
        return failure
    eager = Failure.from_json(outcome["failure"])
    evidence = Evidence(eager.kind, eager.type, eager.message, run.calls_as_own(outcome["calls"]))
    if extra := misfits.as_evidence(program, evidence):
        evidence.extras[Misfit.KEY] = extra
        answers = program.ask(protocol.Explain(evidence.to_json()))
        found = {name: Explanation.from_json(answer) for name, answer in answers.items()}
        eager = replace(eager, explanations=found)
    failure = replace(failure, compiled=Compiled(run.region.function, number, []))
    return _with_eager_failure(failure, run, eager, outcome)


def _is_reruns_own(eager: Failure, failure: Failure, run: Run) -> bool:
    """Whether its error comes of running elsewhere. Dynamo has checked sizes and dtypes."""
    if allocations.parse(eager.type, eager.message):
        return True
    if complaint_in(Evidence(eager.kind, eager.type, eager.message)):
        return True
    is_unexplained = not eager.findings and not _has_same_message(eager, failure)
    return is_unexplained and (failure.has_cause or rerun_process.is_on_gpu(run))


def _has_same_message(eager: Failure, failure: Failure) -> bool:
    return eager.message.partition("\n")[0] in failure.message


def _has_operator(inner: list[Call]) -> bool:
    """Some back ends only call torch's operators, so that the one at fault is known already."""
    return any(each.kind == calls.OPERATOR for each in inner)


def _fails_compiled(program: Program, run: Run, request: protocol.Rerun) -> bool | None:
    """An input may have changed unseen, so the copies must fail too. None if that is unknown."""
    if run.region.backend not in regions.BACKENDS:
        return None
    try:
        outcome = rerun_process.outcome_of(program, replace(request, compiles=True))
    except rerun_process.Crashed:
        return None if request.check else True
    except Error:
        return None
    return None if outcome["obstacle"] else outcome["has_failed"]


def _is_foreign(call: Call) -> bool:
    """Whether it is an extension's, whose own call and frames tell more than a rerun would."""
    if call.kind == calls.TRITON:
        return not call.name.startswith("triton_")
    is_extensions = call.kind == calls.OPERATOR and not call.name.startswith(("aten::", "prims::"))
    return is_extensions or call.kind == calls.FUNCTION


def _is_worth_a_rerun(
    failure: Failure, inner: list[Call], has_launch: bool, is_checks: bool
) -> bool:
    if not (
        failure.kind in _FAILURES or failure.type in (each.name for each in rerun_process.CRASHES)
    ):
        return False
    if is_checks or any(map(_is_foreign, inner)):
        return False
    if allocations.parse(failure.type, failure.message):
        return False
    return has_launch or any(each.kind in (calls.OPERATOR, calls.TRITON) for each in inner)


def _with_place_and_cause(failure: Failure, found: Failure) -> Failure:
    """The program's own error stays, with its native frames and its loops' counters."""
    return replace(
        failure,
        operator=found.operator,
        explanations=found.explanations,
        context=replace(found.context, counters=failure.context.counters),
        variables=found.variables,
        python=found.python,
        python_source=found.python_source,
        python_is_main_threads=False,
        pictures=found.pictures,
        compiled=found.compiled,
    )


def _with_eager_failure(
    failure: Failure, run: Run, eager: Failure, outcome: protocol.RerunOutcome
) -> Failure:
    assert failure.compiled
    remarks = [f"{run.title} was run again operator by operator, on copies of its inputs"]
    if not (eager.findings or _has_same_message(eager, failure)):
        message = "in eager mode this call raises " + eager.headline.partition("\n")[0]
        guess = Explanation([Finding("eager-error", "warning", "", message)])
        eager = replace(eager, explanations={KEY: guess})
    if outcome["is_random"]:
        remarks.append("it draws random numbers, so what depends on those differs from your run")
    if not outcome["is_alike"]:
        remarks.append("there the elements that are not finite were not the same as in your run")
    elif not outcome["is_steady"]:
        remarks.append("with yet others it does not fail in the same way")
    if not (outcome["is_alike"] and outcome["is_steady"]):
        eager = eager.with_only_guesses()
    compiled = replace(failure.compiled, remarks=remarks)
    return _with_place_and_cause(failure, replace(eager, compiled=compiled))


def _doubt_about(outcome: protocol.RerunOutcome, run: Run, is_check: bool) -> str:
    """Why a rerun that has not failed does not show that the compiler is at fault."""
    if outcome["obstacle"]:
        return f"{_OWN_ERRORS}: {outcome['obstacle']}"
    if outcome["has_failed"]:
        return "eager code fails too on the same inputs, but not in the same way"
    passed = "eager code does not fail on the same inputs"
    if outcome["is_random"]:
        return f"{passed}, but the region draws random numbers, and that run had others"
    if rerun_process.is_on_gpu(run) and not is_check:
        return f"on the CPU, {passed}; it was not tried on a GPU"
    return ""


def _unexplained(
    failure: Failure, run: Run, launch: generated_code.Launch | None, inner: list[Call], why: str
) -> Failure:
    failure = generated_code.placed(failure, run, launch, inner)
    assert failure.compiled
    remarks = [*failure.compiled.remarks, why]
    if failure.operator and failure.operator.kind == calls.REGION:
        remarks.append("so it is not known which of its operators is at fault")
    return replace(failure, compiled=replace(failure.compiled, remarks=remarks))


def _as_compilers_fault(
    program: Program,
    failure: Failure,
    run: Run,
    outcome: protocol.RerunOutcome,
    check: dict[str, Any] | None,
    is_certain: bool,
) -> Failure:
    assert failure.compiled
    what = f"the backward pass of {run.title}" if run.is_backward else run.title
    blame = "is" if is_certain else "may be"
    verdict = f"eager code does not on the same inputs, so the fault {blame} the compiler's"
    lines = [f"{what} fails; {verdict}"]
    if check:
        lines = [f"{what} {check['deed']}; {verdict}", *check["details"]]
    file, fix = "", ""
    try:
        file = saved_regions.save(program, run, outcome["gradient_positions"])
        fix = f"gdb-torch replay {file} runs it both ways, and --script writes a reproduction"
    except (Error, OSError) as error:
        lines.append(f"it could not be saved: {first_line(error)}")
    if check and not is_certain:
        lines[0] = f"guess: {lines[0]}"
    finding = Finding(
        "compiler-fault", "error" if is_certain else "warning", "", "\n".join(lines), fix
    )
    finding.title = "" if check else f"a fault of the compiler in {what}"
    return replace(
        failure,
        explanations={KEY: Explanation([finding], is_of_check=bool(check))},
        compiled=replace(failure.compiled, file=file and os.path.abspath(file)),
    )
