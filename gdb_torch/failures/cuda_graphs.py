"""The evidence about each of the common mistakes with CUDA graphs."""

from __future__ import annotations

from dataclasses import dataclass

from .context import PastCall
from .records import Record

# What torch and CUDA say.
IS_OVERWRITTEN = "output of CUDAGraphs that has been overwritten"
FOLLOWS_AN_ERROR = "due to a previous error during capture"
REFUSALS = ("when stream is capturing", "during CUDA graph capture", "capturing blocking stream")
FIRST_USES = ("cublasCreate", "cublasLtCreate", "cudnnCreate", "cusolverDnCreate", "cusparseCreate")


@dataclass
class RefusedInCapture(Record):
    KEY = "refused_in_capture"

    capture: PastCall | None  # Where that began.


@dataclass
class LostInput(Record):
    """A tensor whose address a graph has, and which no longer has that memory."""

    KEY = "lost_input"

    storage: int
    summary: str  # Such as "float32[4]".
    is_freed: bool  # Otherwise it has other memory.
    made: PastCall | None
    used: PastCall | None  # The first captured call that was given it.
    freed: PastCall | None
    name: str = ""


@dataclass
class OverwrittenResult(Record):
    """A result of a region that was compiled with CUDA graphs."""

    KEY = "overwritten_result"

    name: str
    made: PastCall | None  # Each of these is the call of a compiled function.
    overwritten: PastCall | None
