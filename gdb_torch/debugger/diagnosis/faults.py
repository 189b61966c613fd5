"""Gathers the evidence about a faulting address: the access, its mapping, and tensors nearby."""

from __future__ import annotations

import linecache
import os
import re
import shutil
from collections import Counter

import gdb

from ...errors import Unavailable
from ...failures import calls
from ...failures.calls import Argument, Call
from ...failures.evidence import Evidence
from ...failures.faults import Access, Fault, Mapping
from ...failures.stacks import Frame
from ...system import log
from ...system.deadline import Deadline
from ...tensors.array import HOST
from ...tensors.tensor import Tensor
from ..gdbapi import values
from ..inferior import cuda, frames, heap, kernels, process, sass, x86_64
from . import stacks, stops

_PAGE = 4096
_SEARCH_SECONDS = 5
_LARGEST_FRAME = 64 << 20
_FEWEST_REPEATS = 20  # A function that is on the stack this often is recursing.


def as_evidence(evidence: Evidence) -> dict[str, object] | None:
    if evidence.kind == "signal" and evidence.type in ("SIGSEGV", "SIGBUS"):
        fault = _on_host(evidence)
    elif evidence.kind == "cuda" and evidence.type != "device assert" and cuda.focus():
        fault = _on_device(evidence)
    else:
        return None
    return fault.to_json() if fault else None


def _on_host(evidence: Evidence) -> Fault | None:
    frame = gdb.newest_frame()
    operand = x86_64.memory_operand(frame)
    if stops.has_faulting_address():
        access = Access(stops.faulting_address(), HOST)
    elif operand and not x86_64.is_canonical(operand.address):  # Linux then gives no address.
        access = Access(operand.address, HOST)
    else:
        return None
    if operand and abs(operand.address - access.address) < 64:
        access.is_write = operand.is_write
    fault = Fault([access], _mapping(access.address))
    if fault.mapping and fault.mapping.is_readable and evidence.type == "SIGSEGV":
        access.is_write = access.address != frame.pc() or None
    fault.overflowed_stack = _overflowed_stack(access.address, frame)
    if fault.overflowed_stack:
        function, count = Counter(each.function for each in stacks.compiled()).most_common(1)[0]
        fault.recursing = function if count >= _FEWEST_REPEATS else ""
    elif access.address >= _PAGE and not _is_in_an_argument(access.address, evidence):
        fault.others = _nearest_live_tensors([access.address], evidence)
    return fault


def _mapping(address: int) -> Mapping | None:
    region = next((each for each in process.mappings() if each.start <= address < each.end), None)
    if region is None:
        return None
    mapping = Mapping(region.start, region.end, region.readable, region.writable)
    if process.is_core():  # It lists the mapped files, but not always their access rights.
        mapping.is_readable, mapping.is_writable = process.saved_access(address) or (True, False)
    if region.path.startswith("/") and not region.path.startswith("/dev/nvidia"):
        mapping.path, mapping.offset = region.path, region.offset
        with log.expected(OSError):  # It may have been deleted.
            mapping.is_disk_full = shutil.disk_usage(os.path.dirname(region.path)).free < _PAGE
            mapping.file_size = os.path.getsize(region.path)
    return mapping


def _overflowed_stack(address: int, frame: gdb.Frame) -> int:
    """The size of the stack if the address is in the frame that no longer fits in it, or else 0."""
    pointer = values.address(frame.read_register("sp"))
    stack = next((region for region in sorted(process.writable()) if region.end > address), None)
    if stack is None or not pointer - _PAGE <= address < stack.start <= pointer + _LARGEST_FRAME:
        return 0
    return stack.end - stack.start if pointer < stack.start + _PAGE else 0


def _on_device(evidence: Evidence) -> Fault:
    stack = stacks.compiled()
    fault = Fault(sass.faulting_accesses(), kernel=stack[-1].function)
    fault.grid, fault.block = kernels.dimensions()
    if evidence.calls and evidence.calls[-1].kind == calls.TRITON:
        fault.is_all_32_bit = _has_only_32_bit_integers(stack[-1], evidence.calls[-1])
    with log.expected(Unavailable):
        fault.parameters = kernels.parameters()
    pointers = [word for word in fault.parameters if 1 << 32 < word < 1 << 48]
    unmatched = [word for word in pointers if not _is_in_an_argument(word, evidence)]
    if unmatched and process.has_host():
        with frames.selection_kept():
            frames.leave_kernel()
            nearest = _nearest_live_tensors(unmatched, evidence)
        fault.others = [each for each in nearest if any(_holds(each, at) for at in unmatched)]
    return fault


def _has_only_32_bit_integers(kernel: Frame, call: Call) -> bool:
    """Triton computes in 32 bits, unless the source or an argument brings in a wider integer."""
    source = "".join(linecache.getlines(kernel.file)) if kernel.file else ""
    for argument in call.arguments:
        if isinstance(argument.value, int) and abs(argument.value) >= 2**31:
            return False
        if argument.tensor and argument.tensor.dtype.name.endswith("int64"):
            return False
    return bool(source) and not re.search(r"\.u?int64|\b[iu]64\b|make_block_ptr|descriptor", source)


def _holds(argument: Argument, address: int) -> bool:
    tensor = argument.tensor
    if argument.array and 0 <= address - argument.array.address < argument.array.span:
        return True
    return tensor is not None and 0 <= address - tensor.storage_address < tensor.storage_bytes


def _is_in_an_argument(address: int, evidence: Evidence) -> bool:
    return any(_holds(each, address) for call in evidence.calls for each in call.arguments)


def _nearest_live_tensors(addresses: list[int], evidence: Evidence) -> list[Argument]:
    """For each address, the tensor that begins nearest below it. That may be a call's result."""
    nearest: dict[int, Tensor] = {}
    with log.expected(Unavailable):
        for tensor in heap.live_tensors(deadline=Deadline(_SEARCH_SECONDS)):
            for address in addresses:
                known = nearest[address].storage_address if address in nearest else 0
                if known < tensor.storage_address <= address:
                    nearest[address] = tensor
    names = {each.tensor.storage: each.name for each in evidence.variables if each.tensor}
    found = {tensor.storage: tensor for tensor in nearest.values()}
    return [Argument(names.get(storage, ""), tensor) for storage, tensor in found.items()]
