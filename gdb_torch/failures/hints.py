"""Messages that point away from their cause, and what each really means."""

from __future__ import annotations

import re

LATE_WRITE = (
    "That can happen when a kernel's last write faults after its warp has ended. If it is just "
    'outside a tensor, "--check memory --guard-budget 0" names that'
)
_FROM_A_PEER = re.compile(
    r"Connection (closed|reset) by peer|Broken pipe|remote process exited|NCCL communicator was "
    r"aborted|Failed to (recv|send)|Timed out waiting \d+ms for (recv|send)"
    r"|collective operation timeout"
)
_AFTER_A_FAULT = (
    r"illegal memory access|illegal instruction|misaligned address|unspecified launch failure"
    r"|device-side assert triggered"
)
_MEANINGS = {
    r"Tried to allocate (\d{5,}(\.\d+)? GiB|more than 1EB)|allocate \d{14,} bytes": (
        "no program needs that much, so the size has overflowed or was never computed. In a "
        "rasterizer the usual cause is a build for another GPU, whose kernels did not run; "
        '"gdb-torch doctor MODULE" compares the two'
    ),
    r"numel: integer multiplication overflow|Storage size calculation overflowed": (
        "in a rasterizer this is the count of tile intersections passing 2^31, which a few huge "
        "splats can do; splat-inspect --top tiles names them"
    ),
    r"CUDA out of memory\. Tried to allocate \d{2,4}(\.\d+)? GiB": (
        "if a rasterizer asked for this, a few huge splats are the likely cause; "
        "splat-inspect --top tiles names them"
    ),
    r"invalid configuration argument|got \[0, 0, 3\]|cudaErrorInvalidConfiguration": (
        "a launch had no blocks, or too many threads in one. In a rasterizer it usually means that "
        "no Gaussians are left"
    ),
    r"too many resources requested|cudaErrorLaunchOutOfResources": (
        'with -G a kernel needs more registers; try "gdb-torch build --mode lines", or --only'
    ),
    r"no kernel image is available|cudaErrorNoKernelImageForDevice": (
        'it was built for another GPU; "gdb-torch doctor MODULE" compares the two'
    ),
    r"[Ee]xpected scalar type Float but found (BFloat16|Half|Double)": (
        "an argument is not float32, as happens under autocast: call .float() on it"
    ),
    r"cannot import name '_initExtension'|Failed to load PyTorch C extensions": (
        'a torch source folder is imported in place of the installed torch; "gdb-torch doctor" '
        "names it"
    ),
    r"DataLoader worker .* (is killed by signal|exited unexpectedly)": (
        "this is an echo: the worker failed first. Killed by signal 9, it ran out of memory; "
        "by a bus error, out of /dev/shm"
    ),
    r"\b(free|malloc|realloc|munmap_chunk|malloc_consolidate|sysmalloc)(\(\))?: |double free or"
    r"|corrupted (size|double-linked|top size)|malloc assertion failure": (
        "the heap was damaged earlier, and this only noticed it. If a kernel has overrun a tensor, "
        '"gdb-torch run --check memory" names it'
    ),
    _FROM_A_PEER.pattern: "this is an echo: another rank failed or fell out of step first",
}


def for_message(message: str, kind: str) -> list[str]:
    """What the message of a failure of this kind usually means."""
    found = [meaning for pattern, meaning in _MEANINGS.items() if re.search(pattern, message)]
    if kind != "cuda" and follows_a_fault(message):
        found.append(
            "this line only noticed the error: an earlier kernel made it. Under cuda-gdb, "
            '"gdb-torch run" stops in that kernel'
        )
    return found


def echo_in(message: str) -> str:
    """The words with which it reports that another rank has gone, if it does."""
    found = _FROM_A_PEER.search(message)
    return found.group() if found else ""


def is_echo(message: str) -> bool:
    """Whether it only reports that another rank has gone."""
    return bool(echo_in(message))


def follows_a_fault(message: str) -> bool:
    """Whether it is CUDA's report, at some later call, that a kernel has faulted."""
    return bool(re.search(_AFTER_A_FAULT, message))
