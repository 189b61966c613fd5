"""Messages that point away from their cause, and what each usually means.

A hint rests on the message alone, so it must never state a cause as a fact.
"""

from __future__ import annotations

import re

LATE_WRITE = (
    "That can happen when a kernel's last write faults after its warp has ended. If it is just "
    'outside a tensor, "--check memory --guard-budget 0" names that'
)
# Any socket or pipe can be reset, so these words count only where torch.distributed says them.
_BROKEN = r"Connection (?:reset|closed) by peer|Broken pipe"
_FROM_A_PEER = [
    re.compile(pattern)
    for pattern in (
        # gloo
        r"(Connection closed by peer) \[",
        rf"\bgloo\b.*({_BROKEN})",
        rf"(?:Read error|writev?) \[.*\]:\d+: ({_BROKEN})",
        r"(Timed out waiting) \d+ms for (?:recv|send) operation",
        # TCPStore. Before torch 2.2 its errors had no class of their own.
        r"([Ff]ailed to (?:recv, got|send, sent) 0 bytes)",
        rf"^(?:[\w:.]*Dist\w*Error|RuntimeError|std::system_error): ({_BROKEN})$",
        rf"store->get\(.*\) got error: ({_BROKEN})",
        # NCCL. Its watchdog also passes on a rank's own CUDA errors, and those do not count.
        r"(remote process exited|ncclRemoteError|NCCL communicator was aborted)",
        rf"(?s)NCCL.*({_BROKEN}|Connection closed by remote peer)",
        r"Watchdog caught (collective operation timeout)",
    )
]
_AFTER_A_FAULT = (
    r"illegal memory access|illegal instruction|misaligned address|unspecified launch failure"
    r"|device-side assert triggered"
)
_MEANINGS = {
    r"Tried to allocate (\d{5,}(\.\d+)? GiB|more than 1EB)|allocate \d{14,} bytes": (
        "such a size usually comes from an unintended broadcast, an overflow, or a count that was "
        "never computed. In a rasterizer the usual cause is a build for another GPU, whose kernels "
        'did not run; "gdb-torch doctor MODULE" compares the two'
    ),
    r"numel: integer multiplication overflow|Storage size calculation overflowed": (
        "in a rasterizer this usually means that the count of tile intersections has passed 2^31, "
        "which a few huge splats can do; splat-inspect --top tiles names them"
    ),
    r"CUDA out of memory\. Tried to allocate \d{2,4}(\.\d+)? GiB": (
        "if a rasterizer asked for this, a few huge splats are the likely cause; "
        "splat-inspect --top tiles names them"
    ),
    r"invalid configuration argument|cudaErrorInvalidConfiguration": (
        "usually a launch had no blocks, or more blocks or threads than the GPU allows. In a "
        "rasterizer it usually means that no Gaussians are left"
    ),
    r"got \[0, 0, 3\]": "in a rasterizer this usually means that no Gaussians are left",
    r"too many resources requested|cudaErrorLaunchOutOfResources": (
        "usually a block's threads together need more registers than the GPU has. If the kernel "
        'was built with -G, which takes more, try "gdb-torch build --mode lines", or --only'
    ),
    r"no kernel image is available|cudaErrorNoKernelImageForDevice": (
        'it was probably built for another GPU; "gdb-torch doctor MODULE" compares the two'
    ),
    r"[Ee]xpected scalar type Float but found (BFloat16|Half)": (
        "a tensor is not float32. If autocast has changed it, call .float() on it"
    ),
    r"[Ee]xpected scalar type Float but found Double": (
        "a tensor is float64. If it came from NumPy, whose default that is, call .float() on it"
    ),
    r"cannot import name '_initExtension'|Failed to load PyTorch C extensions": (
        "usually a torch source folder is imported in place of the installed torch; "
        '"gdb-torch doctor" checks that'
    ),
    r"DataLoader worker .* is killed by signal: Killed": (
        "the worker got SIGKILL first. The usual sender is the kernel, when memory runs out"
    ),
    r"DataLoader worker .* is killed by signal: Bus error": (
        "the worker died first. A bus error there usually means that /dev/shm is full"
    ),
    r"DataLoader worker .* (is killed by signal: (?!Killed|Bus error)|exited unexpectedly)": (
        "the worker ended first, so look for the cause there"
    ),
    r"\b(free|malloc|realloc|munmap_chunk|malloc_consolidate)\(\): |\bsysmalloc: |double free or"
    r"|corrupted (size vs|double-linked|top size)|malloc assertion failure": (
        "usually the heap was damaged earlier, and this only noticed it. If a kernel has overrun a "
        'tensor, "gdb-torch run --check memory" names it'
    ),
}


def for_message(headline: str, kind: str) -> list[str]:
    """What the headline of a failure of this kind usually means."""
    found = [meaning for pattern, meaning in _MEANINGS.items() if re.search(pattern, headline)]
    if is_echo(headline):
        found.append(
            "this is usually an echo: another rank failed or fell out of step first. "
            "Otherwise the network between the ranks may be at fault"
        )
    if kind != "cuda" and follows_a_fault(headline):
        found.append(
            "this line may only have noticed the error, which an earlier kernel can have made. "
            'Under cuda-gdb, "gdb-torch run" stops in the kernel that faults'
        )
    return found


def echo_in(headline: str) -> str:
    """The words with which torch.distributed reports that a peer is gone or silent, if it does."""
    for pattern in _FROM_A_PEER:
        if found := pattern.search(headline):
            return found.group(1)
    return ""


def is_echo(headline: str) -> bool:
    """Whether it only reports that a peer is gone or silent. It needs the error's class too."""
    return bool(echo_in(headline))


def follows_a_fault(message: str) -> bool:
    """Whether it is CUDA's report, at some later call, that a kernel has faulted."""
    return bool(re.search(_AFTER_A_FAULT, message))
