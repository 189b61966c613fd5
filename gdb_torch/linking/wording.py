"""The parts that the findings about a library have in common."""

from __future__ import annotations

from difflib import get_close_matches
from typing import Iterable, Sequence

from ..failures.findings import Finding
from .names import Name

_MOST_SHOWN = 3
_LONGEST_NAME = 600


def cause(rule: str, subject: str, lines: Iterable[str | None], fix: str) -> Finding:
    """A cause that was checked against the files. `subject` is a symbol or a file's name."""
    return Finding(rule, "error", subject, "\n".join(line for line in lines if line), fix)


def guess(rule: str, subject: str, lines: Iterable[str | None], fix: str) -> Finding:
    """A cause that the files allow, but do not prove."""
    return Finding(rule, "warning", subject, "\n".join(line for line in lines if line), fix)


def comparison(wanted: Name, others: Sequence[Name] = ()) -> list[str]:
    """The signature that is needed, above those that exist."""
    texts = list(dict.fromkeys(other.text for other in others))
    closest = get_close_matches(wanted.text, texts, _MOST_SHOWN, cutoff=0)
    lines = [f"needed: {_shortened(wanted.text)}"]
    lines += [f"found:  {_shortened(text)}" for text in closest]
    if len(texts) > _MOST_SHOWN:
        lines.append(f"        and {len(texts) - _MOST_SHOWN} more")
    if any(wanted.differs_in_return_type(other) for other in others):
        lines.append("they differ in the return type")
    return lines


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_NAME else f"{text[:_LONGEST_NAME]}..."
