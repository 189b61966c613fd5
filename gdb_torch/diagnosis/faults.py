"""Gathers the evidence about a faulting address: the access, its mapping, and tensors nearby."""

from __future__ import annotations

import os
import shutil

from ..errors import Unavailable
from ..failures.calls import Argument
from ..failures.evidence import Evidence
from ..failures.faults import Fault, Mapping
from ..program import heap, regions
from ..program.program import HostFault, Program
from ..system import log
from ..system.deadline import Deadline
from ..tensors.tensor import Tensor

_PAGE = 4096
_SEARCH_SECONDS = 5
_LARGEST_FRAME = 64 << 20


def as_evidence(program: Program, evidence: Evidence) -> dict[str, object] | None:
    fault = on_host(program, evidence)
    return fault.to_json() if fault else None


def describe_access(program: Program) -> str:
    """Such as "it accessed 0x8, through a null pointer", after a SIGSEGV or a SIGBUS."""
    with log.expected(Unavailable):
        if found := program.host_fault():
            address = found.access.address
            region = regions.holding(program.mappings(), address)
            if address < _PAGE:
                return f"it accessed {address:#x}, through a null pointer"
            if region and not region.readable and program.library("libcuda.so"):
                return f"it accessed {address:#x}, which looks like device memory, from the host"
            return f"it accessed {address:#x}"
    return ""


def on_host(program: Program, evidence: Evidence) -> Fault | None:
    is_bad_access = evidence.kind == "signal" and evidence.type in ("SIGSEGV", "SIGBUS")
    found = program.host_fault() if is_bad_access else None
    if found is None:
        return None
    access = found.access
    fault = Fault([access], _mapping(program, access.address))
    if fault.mapping and fault.mapping.is_readable and evidence.type == "SIGSEGV":
        access.is_write = access.address != found.instruction or None
    fault.overflowed_stack = _overflowed_stack(program, found)
    is_explained = fault.overflowed_stack or is_in_an_argument(access.address, evidence)
    if access.address >= _PAGE and not is_explained:
        fault.others = nearest_live_tensors(program, [access.address], evidence)
    return fault


def _mapping(program: Program, address: int) -> Mapping | None:
    region = regions.holding(program.mappings(), address)
    if region is None:
        return None
    mapping = Mapping(region.start, region.end, *program.access_rights(region, address))
    if region.path.startswith("/") and not region.path.startswith("/dev/nvidia"):
        mapping.path, mapping.offset = region.path, region.offset
        with log.expected(OSError):  # It may have been deleted.
            mapping.is_disk_full = shutil.disk_usage(os.path.dirname(region.path)).free < _PAGE
            mapping.file_size = os.path.getsize(region.path)
    return mapping


def _overflowed_stack(program: Program, found: HostFault) -> int:
    """The size of the stack if the address is in the frame that no longer fits in it, or else 0."""
    address, pointer = found.access.address, found.stack_pointer
    stack = next((region for region in sorted(program.writable()) if region.end > address), None)
    if stack is None or not pointer - _PAGE <= address < stack.start <= pointer + _LARGEST_FRAME:
        return 0
    return stack.end - stack.start if pointer < stack.start + _PAGE else 0


def holds(argument: Argument, address: int) -> bool:
    tensor = argument.tensor
    if argument.array and 0 <= address - argument.array.address < argument.array.span:
        return True
    return tensor is not None and 0 <= address - tensor.storage_address < tensor.storage_bytes


def is_in_an_argument(address: int, evidence: Evidence) -> bool:
    return any(holds(each, address) for call in evidence.calls for each in call.arguments)


def nearest_live_tensors(
    program: Program, addresses: list[int], evidence: Evidence
) -> list[Argument]:
    """For each address, the tensor that begins nearest below it. That may be a call's result."""
    nearest: dict[int, Tensor] = {}
    with log.expected(Unavailable):
        for tensor in heap.live_tensors(
            program, program.objects, deadline=Deadline(_SEARCH_SECONDS)
        ):
            for address in addresses:
                known = nearest[address].storage_address if address in nearest else 0
                if known < tensor.storage_address <= address:
                    nearest[address] = tensor
    names = {each.tensor.storage: each.name for each in evidence.variables if each.tensor}
    found = {tensor.storage: tensor for tensor in nearest.values()}
    return [Argument(names.get(storage, ""), tensor) for storage, tensor in found.items()]
