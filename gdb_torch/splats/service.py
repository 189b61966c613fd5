"""The questions that can be put to a scene, from the debugger or from the shell."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from ..analysis import images
from ..errors import Error
from ..tensors.array import Reader
from . import binding, inspection, picture, profiles, queries, report
from .scope import Stack
from .study import Study


def inspect(study: Study, options: dict[str, str], colour: bool = False) -> dict[str, Any]:
    """The answer as `json` and as `text`."""
    asked = [flag for flag in queries.QUERIES if flag in options]
    if len(asked) > 1:
        raise Error(f"give only one of {' and '.join(asked)}")
    if asked:
        found, text = queries.QUERIES[asked[0]](study, options[asked[0]])
        found = {"profile": study.scene.profile.name, "count": study.scene.count, **found}
        return {"json": queries.plain(found), "text": text}
    result = inspection.inspect(study)
    return {"json": result.to_json(), "text": report.text(result, colour)}


def show(study: Study, _options: dict[str, str], **where: Any) -> dict[str, Any]:
    pixels, caption = picture.draw(study, for_terminal="screen" in where)
    return {"caption": caption, "picture": images.deliver(pixels, **where)}


_JOBS: dict[str, Callable[..., dict[str, Any]]] = {"inspect": inspect, "show": show}


def serve(
    read: Reader,
    progress: Callable[[str], None],
    job: str,
    subject: dict[str, Any],
    options: dict[str, str],
    **arguments: Any,
) -> dict[str, Any]:
    scene = binding.bind(Stack.from_json(subject), profiles.load(options.get("--profile", "")))
    with np.errstate(all="ignore"):
        return _JOBS[job](Study(scene, read, progress), options, **arguments)
