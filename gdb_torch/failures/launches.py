"""A kernel's launch that CUDA has refused. It is evidence for the explainer of launches."""

from __future__ import annotations

from dataclasses import dataclass

KEY = "failed_launch"  # The name of this evidence.
# The errors that are about the launch itself, and not about an earlier kernel.
ERRORS = {
    1: "invalid argument",
    9: "invalid configuration argument",
    98: "invalid device function",
    209: "no kernel image is available for execution on the device",
    701: "too many resources requested for launch",
}


@dataclass(frozen=True)
class FailedLaunch:
    error: int
    grid: list[int]  # Its blocks along each axis.
    block: list[int]  # A block's threads along each axis.
    shared_bytes: int  # The dynamic shared memory that it asked for.
    most_threads: int  # This and the next two are the kernel's own. It is 0 if they are unknown.
    most_shared_bytes: int
    registers: int
    kernel: str = ""

    @property
    def meaning(self) -> str:
        return ERRORS.get(self.error, f"error {self.error}")
