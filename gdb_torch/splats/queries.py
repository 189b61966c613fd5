"""Questions about one Gaussian, one tile, one pixel, or the Gaussians that fit a description.

Each returns its answer twice: for JSON, and as text.
"""

from __future__ import annotations

import operator
import re
from typing import Any, Callable, Dict, Tuple

import numpy as np

from ..errors import Error, Unavailable
from ..system import log
from ..system.wording import counted
from ..tensors.summary import table
from . import blending, inspection, model
from .findings import FIRST
from .roles import PER_GAUSSIAN, PER_GAUSSIAN_BUFFERS
from .rules.prediction import largest
from .study import Part, Study, Values

Answer = Tuple[Dict[str, Any], str]

_MOST_ROWS = 20
_COMPARISONS: dict[str, Callable[[Any, float], Any]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}


def plain(value: Any) -> Any:
    """Strict JSON has no NaN or infinity, so they become the strings that float() reads."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, float) and not np.isfinite(value) else value


def _shown(values: Any, most: int = 9) -> str:
    if values is None:
        return "unavailable"
    flat = np.ravel(values).tolist()
    cells = [f"{value:.6g}" if isinstance(value, float) else str(value) for value in flat[:most]]
    if len(flat) > most:
        cells.append("...")
    return ", ".join(cells)


def _listing(header: list[str], rows: list[list[Any]]) -> str:
    cells = [[_shown(value) for value in row] for row in rows[:_MOST_ROWS]]
    text = table([header, *cells])
    if len(rows) > _MOST_ROWS:
        text += f"\n  ... and {len(rows) - _MOST_ROWS:,} more (--json has all)"
    return text


def _place(study: Study, text: str, what: str) -> tuple[int, int]:
    if not study.scene.has("tiles"):
        raise Unavailable("the image's size is not in scope; give width=EXPR height=EXPR")
    numbers = study.scene.numbers
    limits = study.scene.grid if what == "tile" else (numbers["width"], numbers["height"])
    found = re.fullmatch(r"(\d+),(\d+)", text)
    if not found or any(int(n) >= limit for n, limit in zip(found.groups(), limits)):
        raise Error(f"--{what} takes X,Y below {limits[0]:.0f},{limits[1]:.0f}, not {text}")
    return int(found.group(1)), int(found.group(2))


def story(study: Study, text: str) -> Answer:
    """Everything about one Gaussian: its inputs, projection, buffers and gradients."""
    scene = study.scene
    if not text.isdecimal() or int(text) >= scene.count:
        raise Error(f"--id takes an index below {scene.count:,}, not {text}")
    index = int(text)

    def rows(roles: tuple[str, ...]) -> dict[str, Values]:
        return {role: study.row(study.array(role), index) for role in roles if study.has(role)}

    answer: dict[str, Any] = {"id": index, "inputs": rows(PER_GAUSSIAN), "model": {}}
    inspection.inspect(study)
    answer["faults"] = [fault for fault, mask in study.offenders.items() if mask[index]]
    with log.expected(Unavailable):  # The projection may not be modelled.
        answer["fate"], answer["model"] = _predicted(study, index)
    written = rows(PER_GAUSSIAN_BUFFERS)
    if "tiles_touched" in written and not written["tiles_touched"].any():  # The rest is stale.
        written = {role: written[role] for role in ("radii", "tiles_touched") if role in written}
    answer["buffers"] = written
    answer["gradients"] = {name: study.row(array, index) for name, array in scene.gradients.items()}

    lines = [
        f"Gaussian {index}: {'; '.join([answer.get('fate', 'not modelled'), *answer['faults']])}"
    ]
    titles = {
        "inputs": "inputs",
        "model": "predicted",
        "buffers": "buffers",
        "gradients": "gradients so far",
    }
    for key, title in titles.items():
        cells = [[scene.name(name), _shown(row)] for name, row in answer[key].items() if row.size]
        if cells:
            lines += [f"{title}:", table(cells)]
    return answer, "\n".join(lines)


def _predicted(study: Study, index: int) -> tuple[str, dict[str, Values]]:
    """The Gaussian's fate in the model, and the numbers that the model gives it."""
    part = study.part_of(index)
    projection, at = part.projection(), index - part.start
    names = ["depth"]
    if projection.tiles[at] > 0:
        names += ["centre", "conic", "radius", "rect", "tiles"]
    return model.FATES[projection.fate[at]], {name: getattr(projection, name)[at] for name in names}


def tile(study: Study, text: str) -> Answer:
    x, y = _place(study, text, "tile")
    indices, source = blending.in_tile(study, x, y)
    depths, indices = blending.depths(study, indices), blending.gaussians_of(study, indices)
    title = (
        f"tile {x},{y} holds {counted(len(indices), 'Gaussian')}, front to back (from the {source})"
    )
    listing = _listing(["id", "depth"], [*map(list, zip(indices, depths))])
    answer = {"tile": [x, y], "source": source, "ids": indices, "depths": depths}
    return answer, f"{title}\n{listing}"


def pixel(study: Study, text: str) -> Answer:
    answer = blending.pixel(study, *_place(study, text, "pixel"))
    contributors = answer["contributors"]
    lines = [
        f"pixel {text} blends {counted(len(contributors), 'Gaussian')}, "
        f"front to back (from the {answer['source']})",
        _listing(
            ["id", "depth", "alpha", "weight", "color"], [[*c.values()] for c in contributors]
        ),
        f"background weight: {answer['transmittance']:.6g}",
        f"sum: {_shown(answer['color'])}",
    ]
    if answer["rendered"] is not None:
        lines.append(f"rendered: {_shown(answer['rendered'])}")
    return answer, "\n".join(lines)


def _column(study: Part, name: str) -> Values:
    """A quantity for each Gaussian: an input, a buffer, or else the model's."""
    by_variable = {found.variable: role for role, found in study.scene.inputs.items()}
    aliases = {"radius": "radii", "tiles": "tiles_touched", "depth": "depths", **by_variable}
    role = aliases.get(name, name)
    modelled = {"radii": "radius", "tiles_touched": "tiles", "depths": "depth"}
    # A culled Gaussian's depth is never written, so depths always come from the model.
    if role in (*PER_GAUSSIAN, "radii", "tiles_touched") and study.has(role):
        values = study.shaped(role)
    elif role in modelled:
        values = getattr(study.projection(), modelled[role])
    else:
        known = [role for role in study.scene.inputs if role in PER_GAUSSIAN]
        raise Error(
            f"there is no field {name}; there are: {', '.join(known)}, radius, tiles, depth"
        )
    return values.reshape(study.count, -1 if values.size else 1)


def _condition(text: str) -> tuple[str, Callable[[Values], Any]]:
    """Parse a condition into the name of a field and a test of its values."""
    problem = f"--where takes conditions such as opacities<0.01, not {text}"
    found = re.fullmatch(rf"\s*(\w+)\s*({'|'.join(_COMPARISONS)})\s*(\S+)\s*", text)
    if not found:
        raise Error(problem)
    name, sign, number = found.groups()
    try:
        limit = float(number)
    except ValueError:
        raise Error(problem) from None
    if np.isnan(limit):
        return name, lambda values: np.isnan(values) ^ (sign == "!=")
    return name, lambda values: _COMPARISONS[sign](values, limit)


def where(study: Study, text: str) -> Answer:
    conditions = [*map(_condition, re.split(r"\s+and\s+|&&", text))]
    found: list[Values] = []
    rows: list[list[Any]] = []
    for part in study.parts():
        columns = {name: _column(part, name) for name, _ in conditions}
        holds = [test(columns[name]).any(axis=1) for name, test in conditions]
        own = np.flatnonzero(np.logical_and.reduce(holds))
        found.append(part.start + own)
        for at in own[: _MOST_ROWS - len(rows)]:
            rows.append([part.start + at, *(values[at].copy() for values in columns.values())])
    indices = np.concatenate(found)
    lines = [f"{counted(len(indices), 'Gaussian')} where {text}", _listing(["id", *columns], rows)]
    if len(indices) > _MOST_ROWS:
        lines.append("  ... (--json has all)")
    return {"matches": len(indices), "ids": indices}, "\n".join(lines)


def top(study: Study, name: str) -> Answer:
    if name not in ("radius", "tiles"):
        raise Error(f"--top takes radius or tiles, not {name}")
    rows = []
    for part in study.parts():
        radii, tiles = (_column(part, each)[:, 0].astype(np.int64) for each in ("radius", "tiles"))
        order = largest(radii if name == "radius" else tiles)
        rows += [[part.start + at, radii[at], tiles[at]] for at in order]
    rows = sorted(rows, key=lambda row: -row[1 if name == "radius" else 2])[:FIRST]
    header = ["id", "radius", "tiles"]
    return {"top": [dict(zip(header, row)) for row in rows]}, _listing(header, rows)


QUERIES = {"--id": story, "--tile": tile, "--pixel": pixel, "--where": where, "--top": top}
