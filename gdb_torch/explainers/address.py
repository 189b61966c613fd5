"""A faulting address, related to what is there: a file, a stack, or the memory around a tensor."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Iterator

from ..analysis import kernel_parameters, strays
from ..analysis.kernel_parameters import name_of
from ..failures.calls import Argument
from ..failures.evidence import Evidence
from ..failures.faults import Access, Fault
from ..failures.findings import Finding
from ..system.wording import counted
from ..tensors.array import DEVICE, HOST, Array, Reader
from ..tensors.summary import in_units

_PAGE = 4096
_FURTHEST = 1 << 32  # An address that is further than this from a tensor says nothing about it.


@dataclass
class _Scene:
    fault: Fault
    tensors: list[Argument]  # Those whose elements are located. The outermost call's come first.
    operators: dict[int, str]  # The name of the call that has each, by its id.
    who: str  # The kernel's name, or "it".

    def finding(self, rule: str, severity: str, argument: Argument, message: str) -> Finding:
        operator = self.operators.get(id(argument), "")
        return Finding(rule, severity, argument.name, message, count=1, operator=operator)

    def did(self, access: Access) -> str:
        verb = {True: "wrote", False: "read", None: "accessed"}[access.is_write]
        return f"{self.who} {verb}"

    def holder(self, address: int) -> Argument | None:
        return kernel_parameters.pointed_at(address, self.tensors)


def explain(evidence: Evidence, read: Reader) -> Iterator[Finding]:
    if "fault" not in evidence.extras:
        return
    fault = Fault.from_json(evidence.extras["fault"])
    operators = {id(each): call.name for call in evidence.calls for each in call.arguments}
    arguments = [each for call in evidence.calls for each in call.arguments]
    located = [each for each in (*arguments, *evidence.variables, *fault.others) if each.array]
    scene = _Scene(fault, located, operators, fault.kernel or "it")
    found = (
        _stack_overflow(scene)
        or _mapped_file(scene)
        or _wrong_side(scene)
        or _wrapped_offset(scene)
        or _wild_index(scene, read)
        or _unmapped_tensor(scene)
        or _distance(scene)
        or _bare_access(scene)
    )
    if found:
        yield found
    if fault.parameters:
        yield Finding(
            "kernel-parameters", "note", "", kernel_parameters.describe(fault.parameters, located)
        )


def _typed(argument: Argument) -> str:
    """Such as "out, float32[1000]"."""
    assert argument.array
    if not argument.label:
        return name_of(argument)
    return f"{argument.label}, {argument.array.dtype.name}{list(argument.array.shape)}"


def _stack_overflow(scene: _Scene) -> Finding | None:
    fault = scene.fault
    if not fault.overflowed_stack:
        return None
    message = f"the thread has used all {in_units(fault.overflowed_stack)} of its stack"
    if fault.recursing:
        message += f", recursing in {fault.recursing}"
    return Finding("stack-overflow", "error", "", message)


def _mapped_file(scene: _Scene) -> Finding | None:
    mapping = scene.fault.mapping
    if mapping is None or not mapping.is_readable:
        return None
    access = scene.fault.accesses[0]
    holder = scene.holder(access.address)
    subject = f"{_typed(holder)}," if holder else f"{access.address:#x},"
    path = (
        os.path.relpath(mapping.path)
        if mapping.path.startswith(os.getcwd() + "/")
        else mapping.path
    )
    position = mapping.offset + access.address - mapping.start
    fix = ""
    if access.is_write and not mapping.is_writable:
        rule = "write-to-read-only-memory"
        place = f"a read-only mapping of {path}" if path else "read-only memory"
        message = f"it wrote to {subject} which is in {place}"
        if holder:
            fix = 'clone the tensor first, or map the file for writing ("r+") or as a copy ("c")'
    elif mapping.file_size is not None and position >= mapping.file_size:
        rule = "truncated-file"
        message = (
            f"{scene.did(access)} {subject} which is in a mapping of {path}, at byte {position:,}; "
            f"the file now has only {counted(mapping.file_size, 'byte')}"
        )
    elif mapping.path and mapping.is_disk_full:
        rule = "no-space-for-a-mapped-file"
        message = f"{scene.did(access)} {subject} which is in a mapping of {path}, on a full disk"
    else:
        return None
    return replace(scene.finding(rule, "error", holder or Argument(""), message), fix=fix)


def _wrong_side(scene: _Scene) -> Finding | None:
    """Host code has used a CUDA tensor's pointer, or a kernel a CPU tensor's."""
    for access in scene.fault.accesses:
        holder = scene.holder(access.address)
        if holder and holder.array and holder.array.space != access.space:
            who = (
                scene.did(access) if access.space == DEVICE else f"host code{scene.did(access)[2:]}"
            )
            message = f"{who} {_typed(holder)}, which is on {holder.array.device}"
            rule = (
                "host-pointer-on-the-device"
                if access.space == DEVICE
                else "device-pointer-on-the-host"
            )
            return scene.finding(rule, "error", holder, message)
    for word in scene.fault.parameters:
        holder = scene.holder(word)
        if holder and holder.array and holder.array.space == HOST:  # It may be pinned, and fine.
            message = f"{scene.who} was given {_typed(holder)}, which is on the CPU"
            return scene.finding("host-pointer-on-the-device", "warning", holder, message)
    return None


def _reachable(scene: _Scene, space: str) -> list[tuple[Argument, Array]]:
    """The tensors that the faulting code can have started from. For a kernel, its parameters."""
    tensors = scene.tensors
    if scene.fault.parameters:
        pointed = (kernel_parameters.pointed_at(word, tensors) for word in scene.fault.parameters)
        tensors = [argument for argument in pointed if argument]
    return [(each, each.array) for each in tensors if each.array and each.array.space == space]


def _wrapped_offset(scene: _Scene) -> Finding | None:
    for access in scene.fault.accesses:
        for argument, array in _reachable(scene, access.space):
            wrap = strays.wrapped_offset(array, access.address)
            if wrap:
                first = strays.index_at(array, strays.first_wrapping_element(array, wrap.unit))
                where = f" from {argument.label}{first}" if first else ""
                message = (
                    f"an offset into {_typed(argument)}, was computed in 32 bits and wraps{where}\n"
                    f"{scene.did(access)} {wrap.unit} {wrap.offset - 2**32:,}, which is "
                    f"{wrap.offset:,} less 2^32; the tensor has more than 2^31 {wrap.unit}s"
                )
                finding = scene.finding("32-bit-offset-overflow", "error", argument, message)
                return replace(finding, index=first, fix="compute the offset in 64 bits")
    if not scene.fault.parameters or any(each.is_certain for each in scene.fault.accesses):
        return None
    for argument, array in _reachable(scene, DEVICE):
        if array.span // array.dtype.size > 2**31:
            message = f"{_typed(argument)}, has more than 2^31 elements, so a 32-bit offset wraps"
            return scene.finding("32-bit-offset-overflow", "warning", argument, message)
    return None


def _wild_index(scene: _Scene, read: Reader) -> Finding | None:
    """The distance from one tensor is an element of another, or that many of its rows."""
    for space in {access.space for access in scene.fault.accesses}:
        reachable = _reachable(scene, space)
        addresses = [access.address for access in scene.fault.accesses]
        for indices, index_array in reachable:
            tables = [array for argument, array in reachable if argument is not indices]
            stray = strays.index_behind(addresses, tables, index_array, read)
            if stray is None:
                continue
            table = next(argument for argument, array in reachable if array == stray.table)
            access = scene.fault.accesses[addresses.index(stray.address)]
            message = (
                f"{scene.did(access)} {name_of(table)} at {indices.label}{stray.position}, "
                f"which is {strays.with_power(stray.value)}, "
                f"but {name_of(table)} has {stray.limit}"
            )
            if access.thread:
                message += "\nby block ({},{},{}), thread ({},{},{})".format(
                    *access.block or (), *access.thread
                )
            finding = scene.finding("index-out-of-range", "error", indices, message)
            return replace(finding, index=stray.position, value=stray.value)
    return None


def _unmapped_tensor(scene: _Scene) -> Finding | None:
    for access in scene.fault.accesses:
        holder = scene.holder(access.address)
        if holder is None or not access.is_certain:
            continue
        if access.space == DEVICE and access.address % access.size:
            assert holder.array
            offset = access.address - holder.array.address
            message = (
                f"{scene.did(access)} {access.size} bytes at byte {offset:,} of {_typed(holder)}, "
                f"an address that is no multiple of {access.size}"
            )
            return scene.finding("misaligned-access", "error", holder, message)
        if scene.fault.mapping is None:
            message = (
                f"{scene.did(access)} {_typed(holder)}, whose memory is not mapped: whatever owned "
                "it has released it, or it never had that many bytes"
            )
            return scene.finding("tensor-without-memory", "error", holder, message)
    return None


def _distance(scene: _Scene) -> Finding | None:
    """The nearest tensor is only a guess, unless the access is the first byte past its end."""
    nearest = None
    for access in scene.fault.accesses:
        for argument, array in _reachable(scene, access.space) if access.is_certain else ():
            past, before = (
                access.address - array.address - array.span,
                array.address - access.address,
            )
            gap = max(past, before)
            if 0 <= gap < _FURTHEST and (nearest is None or gap < nearest[0]):
                nearest = gap, access, argument, array
    if nearest is None or nearest[1].address < _PAGE:
        return None
    gap, access, argument, array = nearest
    side = "past the end" if access.address >= array.address else "before the start"
    element = (access.address - array.address) // array.dtype.size
    message = (
        f"{scene.did(access)} {counted(gap, 'byte')} {side} of {_typed(argument)}, the nearest "
        f"tensor, where element {element:,} of its memory would be"
    )
    return scene.finding(
        "out-of-bounds-access", "error" if not gap else "warning", argument, message
    )


def _bare_access(scene: _Scene) -> Finding | None:
    """All that is known is whether it was a read or a write."""
    access = next((each for each in scene.fault.accesses if each.is_write is not None), None)
    if access is None:
        return None
    where = f"{access.address:#x}" if access.is_certain else "an address that is not mapped"
    return Finding("bad-address", "note", "", f"{scene.did(access)} {where}")
