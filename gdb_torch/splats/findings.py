"""Ties a finding to the Gaussians that it is about."""

from __future__ import annotations

from itertools import islice
from typing import Iterator

import numpy as np
from numpy.typing import NDArray

from ..failures.findings import Finding
from ..system.wording import counted

Mask = NDArray[np.bool_]  # It has one element for each Gaussian.

FIRST = 10  # A finding lists this many of its Gaussians.
_STEP = 1 << 14


def for_gaussians(mask: Mask, finding: Finding) -> Finding:
    """Record in the finding how many Gaussians the mask selects, and the first few of them.

    Their number also replaces "{them}" in the message. The finding is changed and returned.
    """
    finding.count = int(np.count_nonzero(mask))
    finding.first = list(islice(_indices(mask), min(FIRST, finding.count)))
    finding.message = finding.message.replace("{them}", counted(finding.count, "Gaussian"))
    return finding


def _indices(mask: Mask) -> Iterator[int]:
    for start in range(0, len(mask), _STEP):
        yield from (start + np.flatnonzero(mask[start : start + _STEP])).tolist()
