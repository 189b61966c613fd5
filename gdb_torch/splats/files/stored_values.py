"""Finds the non-finite numbers of a file that its activated Gaussians do not show.

exp turns -Inf into 0, sigmoid turns Inf into 1, and no field holds a fork's own properties.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Callable, Iterator

import numpy as np

from ...errors import escape_controls
from ...failures.findings import Finding
from ..findings import Mask, for_gaussians
from ..study import Study, Values

Rows = Callable[[int, int], Values]  # It gives the values of the Gaussians from start to stop.

_MOST_NAMED = 4


@dataclass
class StoredValues:
    """A file's numbers as it holds them, by the file's names for them."""

    step: int  # Gaussians that are read at a time.
    log_scales: dict[str, Rows] = field(default_factory=dict)
    logits: dict[str, Rows] = field(default_factory=dict)
    extras: dict[str, Rows] = field(default_factory=dict)

    def check(self, study: Study) -> Iterator[Finding]:
        """The rule that reports them. It makes one pass over the file."""
        count = study.scene.count
        scales = _Search(self.log_scales, np.isneginf, count)
        opacities = _Search(self.logits, np.isinf, count)
        extras = _Search(self.extras, lambda values: ~np.isfinite(values), count)
        for start in range(0, count, self.step):
            study.progress(f"reading the stored values: {100 * start // count}%")
            for search in (scales, opacities, extras):
                search.read(start, min(count, start + self.step))

        if scales.found:
            fault = f"{scales.names()} holds -Inf"
            study.offenders[fault] = scales.mask
            message = f"{fault}, the logarithm of 0, for {{them}}"
            fix = "clamp the scales above 0 before taking their logarithm"
            yield for_gaussians(scales.mask, Finding("non-finite", "error", "scales", message, fix))
        if opacities.found:
            # Converters write this for a healthy scene, so it is no error.
            message = f"{opacities.names()} holds an infinite logit for {{them}}"
            fix = "keep the opacities inside 0 to 1 before taking their logit"
            finding = Finding("non-finite", "warning", "opacities", message, fix)
            finding.effect = "sigmoid makes it exactly 0 or 1, but other arithmetic on it gives NaN"
            yield for_gaussians(opacities.mask, finding)
        if extras.found:
            verb = "holds" if len(extras.found) == 1 else "hold"
            fault = f"{extras.names()} {verb} NaN or Inf"
            study.offenders[fault] = extras.mask
            fix = "find the step that first makes it non-finite"
            finding = Finding("non-finite", "error", "extra", f"{fault} for {{them}}", fix)
            yield for_gaussians(extras.mask, finding)


class _Search:
    """Collects the Gaussians, and the names, that have a value which passes `is_bad`."""

    def __init__(
        self, named: dict[str, Rows], is_bad: Callable[[Values], Mask], count: int
    ) -> None:
        self._named, self._is_bad = named, is_bad
        self.mask: Mask = np.zeros(count, bool)
        self.found: set[str] = set()

    def read(self, start: int, stop: int) -> None:
        for name, rows in self._named.items():
            values = rows(start, stop)
            if np.isfinite(values).all():
                continue
            bad = self._is_bad(values).reshape(stop - start, -1).any(axis=1)
            if bad.any():
                self.mask[start:stop] |= bad
                self.found.add(name)

    def names(self) -> str:
        names = [escape_controls(name[:40], keep="") for name in self._named if name in self.found]
        if len(names) > _MOST_NAMED:
            return f"{', '.join(names[:_MOST_NAMED])} and {len(names) - _MOST_NAMED:,} more"
        return ", ".join(names)
