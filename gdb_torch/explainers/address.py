"""A faulting address, related to what is there: a file, a stack, or the memory around a tensor."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator

from ..analysis import kernel_parameters
from ..analysis.fault_scene import FaultScene, with_type
from ..failures.calls import Argument
from ..failures.evidence import Evidence
from ..failures.findings import Finding
from ..system.wording import counted
from ..tensors.array import DEVICE, HOST, Reader
from ..tensors.summary import in_units

ORDER = 3  # It says where the address is, and the others say how it came about.

_PAGE = 4096
_FURTHEST = 1 << 32  # An address that is further than this from a tensor says nothing about it.


def explain(evidence: Evidence, _read: Reader) -> Iterator[Finding]:
    scene = FaultScene(evidence)
    checks = (_stack_overflow, _mapped_file, _wrong_side, _inside_a_tensor, _distance, _bare_access)
    for check in checks:
        found = check(scene)
        if found:
            yield found
            break
    if scene.fault.parameters:
        listed = kernel_parameters.describe(scene.fault.parameters, scene.tensors)
        yield Finding("kernel-parameters", "note", "", listed)


def _stack_overflow(scene: FaultScene) -> Finding | None:
    fault = scene.fault
    if not fault.overflowed_stack:
        return None
    message = f"the thread has used all {in_units(fault.overflowed_stack)} of its stack"
    if fault.recursing:
        message += f", recursing in {fault.recursing}"
    return Finding("stack-overflow", "error", "", message)


def _mapped_file(scene: FaultScene) -> Finding | None:
    mapping = scene.fault.mapping
    if mapping is None or not mapping.is_readable:
        return None
    access = scene.fault.accesses[0]
    holder = scene.holder(access.address)
    subject = with_type(holder) if holder else f"{access.address:#x}"
    position = mapping.offset + access.address - mapping.start
    in_file = f"{scene.did(access)} {subject}, which is in a mapping of {mapping.path}"
    fix = ""
    if access.is_write and not mapping.is_writable:
        rule = "write-to-read-only-memory"
        place = f"a read-only mapping of {mapping.path}" if mapping.path else "read-only memory"
        message = f"it wrote to {subject}, which is in {place}"
        if holder and mapping.path:
            fix = 'clone the tensor first, or map the file for writing ("r+") or as a copy ("c")'
    elif mapping.file_size is not None and position >= mapping.file_size:
        rule = "truncated-file"
        size = counted(mapping.file_size, "byte")
        message = f"{in_file}, at byte {position:,}; the file now has only {size}"
    elif mapping.is_disk_full:
        rule, message = "no-space-for-a-mapped-file", f"{in_file}, whose file system is full"
    else:
        return None
    return replace(scene.finding(rule, "error", holder or Argument(""), message), fix=fix)


def _wrong_side(scene: FaultScene) -> Finding | None:
    """Host code has used a CUDA tensor's pointer, or a kernel a CPU tensor's."""
    rules = {HOST: "device-pointer-on-the-host", DEVICE: "host-pointer-on-the-device"}
    for access in scene.certain_accesses:
        holder = scene.holder(access.address)
        if holder and holder.array and holder.array.space != access.space:
            did = scene.did(access, on_host="host code")
            message = f"{did} {with_type(holder)}, which is on {holder.array.device}"
            return scene.finding(rules[access.space], "error", holder, message)
    for holder, array in scene.reachable(HOST) if scene.fault.parameters else ():
        # Such a tensor may be pinned, and then it is fine. The low half of an address can tell.
        is_accessed = any(
            access.known_bits == 32 and (access.address - array.address) % 2**32 < array.span
            for access in scene.fault.accesses
        )
        message = f"{scene.fault.kernel} was given {with_type(holder)}, which is on cpu"
        return scene.finding(rules[DEVICE], "error" if is_accessed else "warning", holder, message)
    return None


def _inside_a_tensor(scene: FaultScene) -> Finding | None:
    for access in scene.certain_accesses:
        holder = scene.holder(access.address)
        if holder is None or holder.array is None:
            continue
        if access.space == DEVICE and access.address % access.size:
            offset = access.address - holder.array.address
            message = (
                f"{scene.did(access)} {access.size} bytes at byte {offset:,} of "
                f"{with_type(holder)}, an address that is no multiple of {access.size}"
            )
            return scene.finding("misaligned-access", "error", holder, message)
        if scene.fault.mapping is None:
            message = (
                f"{scene.did(access)} {with_type(holder)}, whose memory is not mapped: its owner "
                "has released it, or it never had that many bytes"
            )
            return scene.finding("tensor-without-memory", "error", holder, message)
    return None


def _distance(scene: FaultScene) -> Finding | None:
    """The nearest tensor is only a guess, unless the access is to the first byte past its end."""
    nearest, least = None, _FURTHEST
    for access in scene.certain_accesses:
        for argument, array in scene.reachable(access.space):
            distance = access.address - array.address
            gap = max(distance - array.span, -distance)
            if 0 <= gap < least and access.address >= _PAGE and array.numel:
                nearest, least = (access, argument, distance // array.dtype.size), gap
    if nearest is None:
        return None
    access, argument, element = nearest
    where = f"{counted(least, 'byte')} {'before the start' if element < 0 else 'past the end'}"
    is_adjacent = not least and element > 0
    message = (
        f"{scene.did(access)} {'just past the end' if is_adjacent else where} of "
        f"{with_type(argument)}, where element {element:,} of its memory would be"
    )
    severity = "error" if is_adjacent else "warning"
    return scene.finding("out-of-bounds-access", severity, argument, message)


def _bare_access(scene: FaultScene) -> Finding | None:
    """All that is known is whether it was a read or a write."""
    access = next((each for each in scene.fault.accesses if each.is_write is not None), None)
    if access is None:
        return None
    message = f"the faulting access was a {'write' if access.is_write else 'read'}"
    if access.is_certain:
        message += f", at {access.address:#x}"
    return Finding("bad-address", "note", "", message)
