"""A kernel that was still running when the program hung or was interrupted."""

from __future__ import annotations

import math
import os
from collections import Counter
from typing import Any, Iterator

from ..analysis import kernel_parameters
from ..failures.evidence import Evidence
from ..failures.findings import Finding
from ..system.wording import counted
from ..tensors.array import Reader

_WARP = 32
_MOST_PLACES = 3


def explain(evidence: Evidence, read: Reader) -> Iterator[Finding]:
    kernel = evidence.extras.get("running_kernel")
    if kernel is None:
        return
    lines = [f"{kernel['name']} is still running", *_remaining(kernel)]
    arguments = [argument for call in evidence.calls for argument in call.arguments]
    if kernel["parameters"]:
        lines.append(kernel_parameters.describe(kernel["parameters"], arguments))
    # After Ctrl-C nothing says that the kernel would not have ended by itself.
    severity = "error" if evidence.kind == "hang" else "note"
    yield Finding("stuck-kernel", severity, "", "\n".join(lines))


def _remaining(kernel: dict[str, Any]) -> list[str]:
    groups = kernel["threads"]
    if not groups:
        return []
    threads = sum(group["threads"] for group in groups)
    per_block = math.prod(kernel["block"])
    left = counted(threads, "thread")
    if threads == kernel["blocks"] * per_block:
        left = f"{counted(kernel['blocks'] * math.ceil(per_block / _WARP), 'warp')} ({left})"
    first = "block ({},{},{}), thread ({},{},{})".format(
        *groups[0]["first_block"], *groups[0]["first_thread"]
    )
    blocks = f"{kernel['blocks']:,} of its {counted(math.prod(kernel['grid']), 'block')}"
    lines = [f"on the device: {left}, in {blocks}; the first is {first}"]
    places: Counter[str] = Counter()
    for group in groups:
        if group["place"]:
            places[os.path.basename(group["place"])] += group["threads"]
    for place, count in places.most_common(_MOST_PLACES):
        lines.append(f"{counted(count, 'thread')} at {place}")
    if not places:
        lines.append('its line is unavailable; "gdb-torch build --mode lines" adds line info')
    return lines
