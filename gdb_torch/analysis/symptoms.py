"""What sort of failure there was, so that bad values are blamed only for one that they can cause.

torch raises nearly all of its errors as one class, so only their text tells them apart.
"""

from __future__ import annotations

import re

from ..failures.evidence import Evidence

_HEAP_DAMAGE = re.compile(r"malloc|free\(\)|realloc\(\)|munmap_chunk|double free|corrupt")


def raised(evidence: Evidence, pattern: str) -> bool:
    """Whether the failure is an exception whose message has a match for this regular expression."""
    is_exception = evidence.kind in ("exception", "python")
    return is_exception and re.search(pattern, evidence.message) is not None


def is_device_assert(evidence: Evidence) -> bool:
    """Whether a kernel's assertion failed, as the debugger saw it or as torch reported it."""
    is_seen = (evidence.kind, evidence.type) == ("cuda", "device assert")
    return is_seen or raised(evidence, "device-side assert triggered")


def is_bad_access(evidence: Evidence) -> bool:
    """Whether the program, on the host or the device, used memory that it should not have."""
    if evidence.kind == "signal":
        return evidence.type in ("SIGSEGV", "SIGBUS")
    if evidence.kind == "abort":
        return _HEAP_DAMAGE.search(evidence.message) is not None
    if evidence.kind == "cuda":
        return not is_device_assert(evidence)
    return raised(evidence, "an illegal memory access was encountered")


def is_arithmetic_fault(evidence: Evidence) -> bool:
    """Whether the processor refused an integer division."""
    return (evidence.kind, evidence.type) == ("signal", "SIGFPE")


def could_be_out_of_bounds(evidence: Evidence, pattern: str) -> bool:
    """Whether a bad position could be the cause. `pattern` matches what torch says if it checks."""
    return raised(evidence, pattern) or is_device_assert(evidence) or is_bad_access(evidence)
