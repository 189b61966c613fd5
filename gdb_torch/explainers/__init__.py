"""One module for each kind of cause. Each turns the evidence of a failure into findings.

A module here defines `explain(evidence, read)`, and is found by its presence. That function yields
a `Finding` for each cause that it has checked, and nothing if it has found none. It reads the
program's memory only through `read`, so it works alike on a process, a core file and a test's
arrays. It may also yield a `Summary`, and then its findings are shown under that heading.
"""

from __future__ import annotations

import importlib
import pkgutil

from ..errors import Error
from ..failures.evidence import Evidence
from ..failures.findings import Explanation
from ..system import log
from ..tensors.array import Reader


def explain(evidence: Evidence, read: Reader) -> dict[str, Explanation]:
    """The explanation of each explainer that has something to say, by its module's name."""
    explanations = {}
    for module in pkgutil.iter_modules(__path__):
        explainer = importlib.import_module(f"{__name__}.{module.name}")
        explanation = Explanation()
        with log.expected(Error):  # What it cannot read it cannot check.
            for found in explainer.explain(evidence, read):
                explanation.add(found)
        if explanation.findings or explanation.summary:
            explanations[module.name] = explanation
    return explanations
