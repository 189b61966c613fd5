"""One module for each kind of cause. Each turns the evidence of a failure into findings.

A module here defines `explain(evidence, read)`, and is found by its presence. That function yields
a `Finding` for each cause that it has checked, and nothing if it has found none. It reads the
program's memory only through `read`, so it works alike on a process, a core file and a test's
arrays. It may also yield a `Summary`, and then its findings are shown under that heading.

If several find a cause, the first is reported. A module goes later by setting `ORDER` above 0.
"""

from __future__ import annotations

import importlib
import pkgutil
from types import ModuleType

from ..errors import Error
from ..failures.evidence import Evidence
from ..failures.findings import Explanation, Finding
from ..system import log
from ..tensors.array import Reader


def explain(evidence: Evidence, read: Reader) -> dict[str, Explanation]:
    """The explanation of each explainer that has something to say, by its module's name."""
    explanations: dict[str, Explanation] = {}
    for name, explainer in _explainers():
        explanation = Explanation()
        try:
            with log.expected(Error):  # What it cannot read it cannot check.
                for found in explainer.explain(evidence, read):
                    explanation.add(found)
        except Exception as error:  # The others still have their say.
            log.unexpected(error)
            message = f'the explainer "{name}" failed, over a bug in gdb-torch: {error!r}'
            explanation.add(Finding("explainer-failed", "note", "", message))
        if explanation.findings or explanation.summary:
            explanations[name] = explanation
    _drop_needless([each for each in explanations.values() if not each.summary])
    return {name: each for name, each in explanations.items() if each.findings or each.summary}


def _explainers() -> list[tuple[str, ModuleType]]:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    found = [(name, importlib.import_module(f"{__name__}.{name}")) for name in names]
    return sorted(found, key=lambda each: getattr(each[1], "ORDER", 0))


def _drop_needless(explanations: list[Explanation]) -> None:
    """Once an explainer has checked a cause, the others keep only their notes."""
    for explanation in explanations:
        if any(finding.severity == "error" for finding in explanation.findings):
            for other in explanations:
                if other is not explanation:
                    other.findings = [each for each in other.findings if each.severity == "note"]
            return
