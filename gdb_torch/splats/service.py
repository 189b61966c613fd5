"""What the debugger's splat commands ask of the worker."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable

import numpy as np

from .. import paths
from ..errors import Error
from ..tensors.array import Reader
from . import binding, inspection, picture, profiles, queries, report
from .scope import Stack
from .study import Study


def answer(
    read: Reader,
    progress: Callable[[str], None],
    stack: dict[str, Any],
    options: dict[str, str],
    colour: bool = False,
    png: str = "",
) -> dict[str, Any]:
    """The answer as `json` and as `text`."""
    scene = binding.bind(Stack.from_json(stack), profiles.load(options.get("--profile", "")))
    study = Study(scene, read, progress)
    asked = [flag for flag in queries.QUERIES if flag in options]
    if len(asked) > 1:
        raise Error(f"give only one of {' and '.join(asked)}")
    with np.errstate(all="ignore"):
        if png:
            content, caption = picture.draw(study)
            try:
                paths.write_atomically(Path(png), content)
            except OSError as error:
                raise Error(f"cannot write {png}: {error.strerror}") from None
            return {"json": {"file": png, "caption": caption}, "text": f"wrote {png}: {caption}"}
        if asked:
            found, text = queries.QUERIES[asked[0]](study, options[asked[0]])
            found = {"profile": scene.profile.name, "count": scene.count, **found}
            return {"json": queries.plain(found), "text": text}
        result = inspection.inspect(study)
    return {"json": result.to_json(), "text": report.text(result, colour)}
