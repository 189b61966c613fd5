"""A faulting address whose distance from one tensor is an element of another, in any operator."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Iterator

from ..analysis import strays, symptoms
from ..analysis.fault_scene import FaultScene
from ..analysis.kernel_parameters import name_of
from ..failures.calls import Argument
from ..failures.evidence import Evidence
from ..failures.faults import Access, Fault
from ..failures.findings import Finding
from ..tensors.array import DEVICE, HOST, Reader

ORDER = 1  # An operator's own contract gives the better answer.


def explain(evidence: Evidence, read: Reader) -> Iterator[Finding]:
    scene = FaultScene(evidence)
    if not (scene.fault.accesses or _is_extensions_fault(evidence)):
        return
    space = DEVICE if evidence.kind == "cuda" else HOST
    reachable = scene.reachable(scene.fault.accesses[0].space if scene.fault.accesses else space)
    guess = None
    for indices, array in reachable:
        if not strays.can_be_indices(array):
            continue
        # The indices are seldom applied to other indices, so those are tried last.
        tables = sorted((each for _, each in reachable if each != array), key=strays.can_be_indices)
        axes = [axis for table in tables for axis in strays.axes_of(table)]
        if scene.certain_accesses:
            stray = strays.behind_addresses(scene.certain_accesses, axes, array, read)
        else:
            lanes = {_number_in_grid(each, scene.fault): each for each in scene.fault.accesses}
            stray = strays.behind_lanes(lanes, axes, array, read)
        if stray:
            table = next(argument for argument, each in reachable if each == stray.axis.table)
            finding = _finding(scene, stray, indices, table)
            if stray.access:
                yield finding
                return
            guess = guess or finding
    if guess:
        yield guess


def _is_extensions_fault(evidence: Evidence) -> bool:
    """With no debugger the address may be unknown, and then an index can only be a guess."""
    is_extensions = bool(evidence.calls) and not evidence.calls[-1].name.startswith("aten::")
    return (
        is_extensions and evidence.kind in ("cuda", "signal") and symptoms.is_bad_access(evidence)
    )


def _number_in_grid(access: Access, fault: Fault) -> int:
    def flat(index: list[int] | None, sizes: list[int]) -> int:
        x, y, z = index or (0, 0, 0)
        return x + sizes[0] * (y + sizes[1] * z)

    return flat(access.block, fault.grid) * math.prod(fault.block) + flat(
        access.thread, fault.block
    )


def _finding(scene: FaultScene, stray: strays.Stray, indices: Argument, table: Argument) -> Finding:
    element, value = f"{name_of(indices)}{stray.position}", _with_power(stray.value)
    limit = f"{name_of(table)} has {stray.axis.extent}"
    access = stray.access
    if access is None:
        message = f"{element} is {value}, and {limit}; as an index into that, it would fault"
    else:
        message = (
            f"{scene.did(access)} {name_of(table)} at {element}, which is {value}, but {limit}"
        )
    if access and access.block and access.thread:
        message += "\nthat was block ({},{},{}), thread ({},{},{})".format(
            *access.block, *access.thread
        )
    finding = scene.finding(
        "index-out-of-range", "error" if access else "warning", indices, message
    )
    return replace(finding, index=stray.position, value=stray.value)


def _with_power(value: int) -> str:
    """The number, and the power of two that it is, if it is a large one."""
    size = abs(value)
    if size >> 24 and size & (size - 1) == 0:
        return f"{value} ({'-' if value < 0 else ''}2^{size.bit_length() - 1})"
    return str(value)
