from __future__ import annotations

import math

from ..data import evaluation, reprs
from ..gdbapi.command import JSON, Call, command


@command("torch-eval", "EXPRESSION", JSON)
def torch_eval(call: Call) -> None:
    """Evaluate a Python expression on copies of the stop's values.

    Its names may be C++ variables, arguments of the running operator or Python variables. It runs
    in another process, with torch on the CPU, so it changes nothing in the program and works
    after a fault and in a core file. torch, nn, F, np and math are always at hand.

    Example: torch-eval (out - expected).abs().max()
    """
    outcome = evaluation.value_of(call.text)
    text, number = reprs.of_outcome(outcome), outcome.get("number")
    is_finite = number is not None and (isinstance(number, int) or math.isfinite(number))
    call.answer({"repr": text, "number": number if is_finite else None}, text)
