"""A faulting access together with the tensors around it, as the explainers of addresses see it."""

from __future__ import annotations

from ..failures.calls import Argument
from ..failures.evidence import Evidence
from ..failures.faults import Access, Fault
from ..failures.findings import Finding
from ..tensors.array import Array
from . import kernel_parameters

_VERBS = {True: "wrote", False: "read", None: "accessed"}


class FaultScene:
    def __init__(self, evidence: Evidence) -> None:
        """A failure that has no faulting address gives a scene with no accesses."""
        record = evidence.extras.get("fault")
        self.fault = Fault.from_json(record) if record else Fault()
        self._calls = evidence.calls
        arguments = [each for call in evidence.calls for each in call.arguments]
        candidates = (*arguments, *evidence.variables, *self.fault.others)
        self.tensors = [each for each in candidates if each.array]

    @property
    def certain_accesses(self) -> list[Access]:
        return [access for access in self.fault.accesses if access.is_certain]

    def holder(self, address: int) -> Argument | None:
        return kernel_parameters.pointed_at(address, self.tensors)

    def reachable(self, space: str) -> list[tuple[Argument, Array]]:
        """The tensors that the faulting code can have started from. A kernel has its parameters."""
        tensors = self.tensors
        if self.fault.parameters:
            pointed = (self.holder(word) for word in self.fault.parameters)
            tensors = list({id(each): each for each in pointed if each}.values())
        return [(each, each.array) for each in tensors if each.array and each.array.space == space]

    def did(self, access: Access, on_host: str = "it") -> str:
        """Such as "take_kernel read"."""
        return f"{self.fault.kernel or on_host} {_VERBS[access.is_write]}"

    def finding(self, rule: str, severity: str, argument: Argument, message: str) -> Finding:
        having = (call for call in self._calls if any(each is argument for each in call.arguments))
        operator = next((call.name for call in having), "")
        return Finding(rule, severity, argument.name, message, count=1, operator=operator)


def with_type(argument: Argument) -> str:
    """Such as "out, float32[1000]"."""
    assert argument.array
    if not argument.label:
        return kernel_parameters.name_of(argument)
    return f"{argument.label}, {argument.array.dtype.name}{list(argument.array.shape)}"
