"""A kernel's launch that asks for more than CUDA allows, or for nothing."""

from __future__ import annotations

import math
from typing import Iterator

from ..failures import launches
from ..failures.evidence import Evidence
from ..failures.findings import Finding
from ..failures.launches import FailedLaunch
from ..tensors.array import Reader

# These limits are the same on every GPU that CUDA supports.
_MOST_THREADS = 1024
_LARGEST_BLOCK, _LARGEST_GRID = (1024, 1024, 64), (2**31 - 1, 65535, 65535)
_MORE_BLOCKS = "use more blocks, with fewer threads in each"


def explain(evidence: Evidence, _read: Reader) -> Iterator[Finding]:
    if launches.KEY not in evidence.extras:
        return
    launch = FailedLaunch(**evidence.extras[launches.KEY])
    kernel = launch.kernel or "a kernel"
    operator = evidence.calls[-1].name if evidence.calls else ""
    what, fix = next(_broken_limits(launch), ("", ""))
    message = f"{kernel} was launched with {what}"
    if not what:
        shape = f"{_shape(launch.grid)} blocks of {_shape(launch.block)} threads"
        message = f"CUDA refused to launch {kernel}, with {shape}: {launch.meaning}"
    yield Finding("invalid-launch", "error", "", message, fix, operator=operator)


def _broken_limits(launch: FailedLaunch) -> Iterator[tuple[str, str]]:
    """What the launch asked for, and the fix."""
    threads = math.prod(launch.block)
    if not math.prod(launch.grid):
        yield f"no blocks: its grid is {_shape(launch.grid)}", "launch nothing for an empty input"
    if not threads:
        yield f"no threads: its block is {_shape(launch.block)}", ""
    if threads > _MOST_THREADS:
        yield f"{threads:,} threads in a block, and the limit is {_MOST_THREADS:,}", _MORE_BLOCKS
    extents = (("threads", launch.block, _LARGEST_BLOCK), ("blocks", launch.grid, _LARGEST_GRID))
    for unit, sizes, limits in extents:
        for axis, size, limit in zip("xyz", sizes, limits):
            if size > limit:
                yield f"{size:,} {unit} along {axis}, and the limit is {limit:,}", ""
    if not launch.most_threads:
        return
    if threads > launch.most_threads:
        limit_of_kernel = f"its own limit is {launch.most_threads:,}"
        registers = f"each uses {launch.registers} registers"
        yield f"{threads:,} threads in a block, and {limit_of_kernel} ({registers})", _MORE_BLOCKS
    if launch.shared_bytes > launch.most_shared_bytes:
        asked = f"{launch.shared_bytes:,} bytes of dynamic shared memory"
        fix = "use less, or raise cudaFuncAttributeMaxDynamicSharedMemorySize if the GPU has more"
        yield f"{asked}, and its limit is {launch.most_shared_bytes:,}", fix


def _shape(sizes: list[int]) -> str:
    return f"({','.join(map(str, sizes))})"
