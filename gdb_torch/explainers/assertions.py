"""An assertion about a tensor, made with `torch._assert_async`, that does not hold."""

from __future__ import annotations

from typing import Iterator

from ..analysis import contracts, offenders, symptoms
from ..failures.calls import Call
from ..failures.evidence import Evidence
from ..failures.findings import Finding
from ..tensors.array import Reader
from . import indices, labels, lengths, offsets, probabilities, sparse


def explain(evidence: Evidence, read: Reader) -> Iterator[Finding]:
    """torch's own operators assert too. The argument that made one do so is the better answer."""
    if evidence.kind == "exception" or symptoms.is_device_assert(evidence):
        modules = (indices, labels, lengths, offsets, probabilities, sparse)
        others = [module.explain for module in modules]
        yield from contracts.outermost(evidence, read, _check, unless=others)


def _check(call: Call, read: Reader) -> Iterator[Finding]:
    if contracts.family(call) not in ("assert_async", "functional_assert_async"):
        return
    condition = contracts.required(call, "self")
    found = offenders.search(read, lambda value: value == 0, contracts.numbers(condition))
    if found is None or found.total != 1:
        return
    reason = "it is asserted to be true"
    said = call.argument("assert_msg")
    if said and said.is_known and said.value:
        reason += f": {said.value}"
    yield contracts.blame("failed-assertion", condition, found, reason)
