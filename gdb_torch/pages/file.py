"""The page of `gdb-torch inspect --html`. Each function returns it as "page" beside the answer."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import numpy as np

from ..analysis import call_listing, images, ranges, thumbnails
from ..errors import Unavailable
from ..failures.findings import Finding
from ..formats.saved_call import SavedCall
from ..splats import files, inspection, picture, report
from ..splats.study import Study
from ..system import log
from ..system.wording import counted
from ..tensors.array import Array, Reader
from .rendering import Card, render


def _page(answer: dict[str, Any], heading: str, cards: list[Card], **more: Any) -> dict[str, Any]:
    findings = [Finding.from_json(finding) for finding in answer["json"]["findings"]]
    findings.sort(key=lambda finding: finding.severity != "error")
    is_bad = any(finding.severity != "note" for finding in findings)
    title = findings[0].message if findings else "no problems found"
    if len(findings) > 1:
        title += f", and {counted(len(findings) - 1, 'more finding')}"
    values = {"title": title, "heading": heading, "is_bad": is_bad, "findings": findings}
    return {
        **answer,
        "page": render("file.html", **values, cards=cards, text=answer["text"], **more),
    }


def of_call(saved: SavedCall, read: Reader) -> dict[str, Any]:
    answer = call_listing.describe(saved, read)
    named = [(name, saved.array_of(view)) for name, view in saved.views()]
    figures = ranges.describe_all([array for _, array in named], read)
    cards = _cards([(*pair, text) for pair, text in zip(named, figures)], read)
    others = {each["name"] for each in answer["json"]["arguments"] if "value" in each}
    numbers = ", ".join(
        f"{name}={value!r:.60}" for name, value, _ in saved.arguments if name in others
    )
    return _page(answer, answer["text"].partition("\n")[0], cards, overview=None, notes=[numbers])


def of_gaussians(path: str, profile: str, progress: Callable[[str], None]) -> dict[str, Any]:
    with files.study(path, profile, progress) as study, np.errstate(all="ignore"):
        result = inspection.inspect(study)
        answer = {"json": result.to_json(), "text": report.text(result, colour=False)}
        notes = [report.describe_prediction(result.prediction), *result.notes]
        named = [
            (column.input.variable, column.input.array, report.finite_range(column))
            for column in result.columns
        ]
        more = {"the image's gradient": study.scene.incoming, **study.scene.results}
        named += [(name, array, "") for name, array in more.items()]
        heading, cards = report.heading(study.scene), _cards(named, study.read)
        return _page(answer, heading, cards, overview=_overview(study), notes=notes)


def _cards(named: Sequence[tuple[str, Array | None, str]], read: Reader) -> list[Card]:
    """Each tensor comes with its name and its figures."""
    with np.errstate(all="ignore"):
        pictures = thumbnails.draw_all([array for _, array, _ in named], read)
    return [
        Card(name, f"{array.dtype.name}{list(array.shape)} {array.device}", figures, drawn)
        for (name, array, figures), drawn in zip(named, pictures)
        if array
    ]


def _overview(study: Study) -> dict[str, str] | None:
    with log.expected(Unavailable):  # The projection may not be modelled.
        pixels, caption = picture.draw(study, for_terminal=False)
        return {"png": images.as_base64(pixels), "caption": caption}
    return None
