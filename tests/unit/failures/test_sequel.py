"""What a debugger prints after standby has printed its own account of a kernel's fault."""

from dataclasses import replace

from gdb_torch.failures import text
from gdb_torch.failures.calls import Operator
from gdb_torch.failures.failure import Failure
from gdb_torch.failures.findings import Explanation, Finding

MESSAGE = "picks[3] is 9, but table has 5 rows"
FOCUS = {"kernel": "pick_kernel", "block": "(1,0,0)", "thread": "(3,0,0)"}
ADDED = (
    "the debugger adds:\n"
    "  CUDA exception: Warp Illegal Address\n"
    "  in kernel pick_kernel, block (1,0,0), thread (3,0,0)"
)


def account(severity="error", operator="strays::pick", field="picks"):
    finding = Finding("index-out-of-range", severity, field, MESSAGE)
    return Failure(
        *("cuda", "CUDA exception", "a kernel has faulted"),
        operator=Operator(operator, "operator"),
        explanations={"indices": Explanation([finding])},
        notes=["launches are asynchronous"],
    )


def debuggers(**changes):
    return replace(account(**changes), message="Warp Illegal Address", cuda=FOCUS)


def test_a_cause_is_not_said_twice():
    assert text.sequel(debuggers(), account()) == ADDED
    assert text.sequel(debuggers(severity="warning"), account("warning")) == ADDED


def test_a_guess_that_the_debugger_has_checked_becomes_the_cause():
    assert text.sequel(debuggers(), account("warning")) == f"{ADDED}\n  cause: {MESSAGE}"


def test_another_answer_says_that_it_replaces_the_first():
    for other in (debuggers(operator="strays::put"), debuggers(field="table")):
        heading, _, report = text.sequel(other, account()).partition("\n\n")
        assert "replaces the one above" in heading and report == text.render(other)
