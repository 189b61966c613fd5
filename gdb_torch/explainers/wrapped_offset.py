"""An offset into a very large tensor that was computed in 32 bits, and became negative."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator

import numpy as np

from ..analysis import strays
from ..analysis.fault_scene import FaultScene, with_type
from ..failures.calls import Argument
from ..failures.evidence import Evidence
from ..failures.findings import Finding
from ..tensors.array import DEVICE, Array, Reader

ORDER = 1  # An operator's own contract gives the better answer.

_LIMIT = 2**31


def explain(evidence: Evidence, read: Reader) -> Iterator[Finding]:
    scene = FaultScene(evidence)
    found = _from_address(scene) if scene.certain_accesses else _from_block(scene, read)
    if found:
        yield replace(found, fix="compute the offset in 64 bits")


def _from_address(scene: FaultScene) -> Finding | None:
    """The address lies before the tensor by just what an offset inside it loses when it wraps."""
    for access in scene.certain_accesses:
        for argument, array in scene.reachable(access.space):
            distance = access.address - array.address
            for unit, size in (("element", array.dtype.size), ("byte", 1)):
                meant = distance // size + 2**32
                if distance < 0 and not distance % size and _LIMIT <= meant < array.span // size:
                    detail = f"{scene.did(access)} {unit} {meant - 2**32:,} in place of {meant:,}"
                    return _finding(scene, "error", argument, array, unit, detail)
    return None


def _from_block(scene: FaultScene, read: Reader) -> Finding | None:
    """The address is lost. Most kernels give each block an equal share of the tensor, in order."""
    fault = scene.fault
    for argument, array in scene.reachable(DEVICE) if fault.kernel else ():
        elements = array.span // array.dtype.size
        if elements <= _LIMIT:
            continue
        block = fault.accesses[0].block if fault.accesses else None
        for position, blocks in zip(block or (), fault.grid):
            start = position * (elements // blocks)
            wrapped = array.address + (start - 2**32) * array.dtype.size
            if _LIMIT <= start < 2**32 and not strays.is_mapped(wrapped, read):
                detail = (
                    f"the faulting block's share begins at element {start:,}, which wraps to an "
                    "address that is not mapped"
                )
                severity = "error" if fault.is_all_32_bit else "warning"
                return _finding(scene, severity, argument, array, "element", detail)
        return _finding(scene, "warning", argument, array, "element", "the address is lost")
    return None


def _finding(
    scene: FaultScene, severity: str, argument: Argument, array: Array, unit: str, detail: str
) -> Finding:
    message = f"{with_type(argument)}, has more than 2^31 {unit}s, so an offset in 32 bits wraps"
    first = None
    if array.is_contiguous:
        offset = _LIMIT if unit == "element" else _LIMIT // array.dtype.size
        first = [int(each) for each in np.unravel_index(offset, array.shape)]
        message += f" from {'row' if len(first) > 1 else 'element'} {first[0]:,}"
    finding = scene.finding("32-bit-offset-overflow", severity, argument, f"{message}\n{detail}")
    return replace(finding, index=first)
