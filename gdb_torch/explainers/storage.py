"""A tensor whose storage has been freed or shrunk under it, as FSDP and offloading code do."""

from __future__ import annotations

import re
from typing import Iterator

from ..failures.calls import Argument
from ..failures.evidence import Evidence
from ..failures.faults import Fault
from ..failures.findings import Finding
from ..tensors.array import Reader
from ..tensors.tensor import Tensor

_ABOUT_STORAGE = re.compile(r"storage|data is not allocated|data pointer", re.IGNORECASE)
# These launch a kernel on each of their tensors. Many others, such as views, leave the data alone.
_USES_ALL_DATA = re.compile(
    r"aten::(add|sub|mul|div|addcmul|addcdiv|lerp|relu|gelu|silu|sum|mean|mm|bmm|addmm|matmul"
    r"|linear|conv[123]d|convolution|layer_norm|native_layer_norm)_?"
)


def explain(evidence: Evidence, _read: Reader) -> Iterator[Finding]:
    held = [(call.name, argument) for call in evidence.calls for argument in call.arguments]
    for operator, argument in [*held, *(("", variable) for variable in evidence.variables)]:
        tensor = argument.tensor
        if tensor is None or tensor.array or not tensor.needed_bytes:
            continue
        if _was_used(tensor, evidence, operator):
            yield _finding(operator, argument, tensor)
            return


def _was_used(tensor: Tensor, evidence: Evidence, operator: str) -> bool:
    """Whether the failure is about the part of the storage that is missing."""
    if "fault" not in evidence.extras and evidence.kind == "cuda":  # No debugger sees the kernel.
        is_null = tensor.device != "cpu" and not tensor.storage_address
        is_access = evidence.type != "device assert"
        return is_null and is_access and bool(_USES_ALL_DATA.fullmatch(operator))
    if "fault" not in evidence.extras:
        return evidence.kind == "exception" and bool(_ABOUT_STORAGE.search(evidence.message))
    fault = Fault.from_json(evidence.extras["fault"])
    start = tensor.storage_address
    missing = range(start + tensor.storage_bytes if start else 0, start + tensor.needed_bytes)
    addresses = [access.address for access in fault.accesses if access.is_certain]
    if addresses:
        return any(address in missing for address in addresses)
    # A kernel's address is lost. It cannot have worked on this tensor, so that is the cause.
    return bool(fault.kernel and operator)


def _finding(operator: str, argument: Argument, tensor: Tensor) -> Finding:
    subject = f"{argument.label}, {tensor.dtype.name}{list(tensor.shape or ())},"
    if not tensor.storage_address and tensor.storage_bytes:
        message = f"{subject} views a storage that has no memory"
    else:
        message = (
            f"{subject} views a storage that was resized to {tensor.storage_bytes:,} bytes; "
            f"it needs {tensor.needed_bytes:,}"
        )
    rule = "freed-storage" if not tensor.storage_address else "storage-too-small"
    fix = (
        "clone the view before the storage is resized, or resize the storage back before this call"
    )
    return Finding(rule, "error", argument.name, message, fix, count=1, operator=operator)
