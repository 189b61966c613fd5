"""A picture of a call: the projected Gaussians with the offenders marked, and each tile's load."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Iterable

import numpy as np

from ..analysis import images
from ..errors import Unavailable
from ..system.wording import counted
from . import inspection, model, profiles
from .findings import Mask
from .study import Part, Study, Values

_PANEL, _SMALL_PANEL, _CAPTION, _GAP = 640, 128, 22, 8
_MOST_RINGS = 400
_MARK = images.NAN
_HEAT = np.array([[8, 8, 24], [40, 60, 160], [30, 170, 150], [250, 230, 60]])


def tile_loads(study: Study) -> Values:
    """How many Gaussians each tile holds: each adds one over a rectangle, by its four corners."""
    projection, (across, down) = study.projection(), study.scene.grid
    x0, y0, x1, y1 = projection.rect[projection.tiles > 0].T
    corners = np.zeros((down + 1, across + 1), np.int64)
    for y, x, sign in ((y0, x0, 1), (y1, x1, 1), (y0, x1, -1), (y1, x0, -1)):
        corners += sign * np.bincount(y * (across + 1) + x, minlength=corners.size).reshape(
            corners.shape
        )
    return np.asarray(corners.cumsum(0).cumsum(1)[:-1, :-1])


def _with_overview(study: Study) -> Study:
    """For a file with no camera: one that looks along +z and sees most of the Gaussians."""
    scene, sample = study.scene, np.concatenate([part.sample("means") for part in study.parts()])
    sample = sample[np.isfinite(sample).all(axis=1)]
    centre = np.median(sample, axis=0) if len(sample) else np.zeros(3)
    reach = np.quantile(np.abs(sample - centre).max(axis=1), 0.9) if len(sample) else 0
    view = np.eye(4, dtype=np.float32)
    view[3, :3] = [0, 0, 3.5 * float(reach) + 0.5] - centre
    lens = np.array([[2, 0, 0, 0], [0, 2, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0]], np.float32)
    base = profiles.load("2dgs" if scene.profile.model == "2dgs" else "inria").popitem()[1]
    profile = replace(base, conventions={**base.conventions, "normalises_quaternions": True})
    numbers = {"width": _PANEL, "height": _PANEL, "tan_fovx": 0.5, "tan_fovy": 0.5, "tiles": 1600}
    seen = replace(scene, profile=profile, numbers={**scene.numbers, **numbers}, is_raw=False)
    return study.seen_through(seen, view=view, projection=view @ lens)


class _Plot:
    """What the parts add up to, in the picture's pixels."""

    def __init__(self, zoom: float, width: int, height: int) -> None:
        self._zoom, self._size = zoom, (width, height)
        self.density = np.zeros((height, width), np.int64)
        self.is_marked = np.zeros((height, width), bool)
        self.loads: Any = 0
        self.rings: list[list[float]] = []
        self.marked = self.offenders = 0

    def add(self, part: Part, faults: Iterable[Mask]) -> None:
        projection = part.projection()
        places = np.floor((projection.centre + 0.5) * self._zoom)
        in_view = (places >= 0).all(axis=1) & (places < self._size).all(axis=1)
        in_view &= projection.fate != model.BEHIND
        offenders = np.logical_or.reduce(
            [projection.fate == model.UNWRITTEN, *(mask[part.span] for mask in faults)]
        )
        x, y = places[in_view & (projection.fate == model.VISIBLE)].astype(np.int64).T
        counts = np.bincount(y * self._size[0] + x, minlength=self.density.size)
        self.density += counts.reshape(self.density.shape)
        marked = places[in_view & offenders]
        x, y = marked.astype(np.int64).T
        self.is_marked[y, x] = True
        self.rings += marked[: _MOST_RINGS - len(self.rings)].tolist()
        self.marked += len(marked)
        self.offenders += int(np.count_nonzero(offenders))
        self.loads += tile_loads(part)


def draw(study: Study, for_terminal: bool) -> tuple[images.Pixels, str]:
    """The picture, and a line that describes it. A terminal is too coarse for rings and words."""
    Image, ImageDraw = images.pillow().Image, images.pillow().ImageDraw
    inspection.inspect(study)
    is_overview = study.scene.is_file and not study.has("view")
    study = _with_overview(study) if is_overview else study
    if study.scene.scenes > 1:
        raise Unavailable("a batch of scenes is not drawn")
    study.part_of(0).projection()  # This raises Unavailable if there is no projection.
    numbers = study.scene.numbers
    zoom = (_SMALL_PANEL if for_terminal else _PANEL) / max(numbers["width"], numbers["height"])
    width, height = (max(1, round(numbers[side] * zoom)) for side in ("width", "height"))
    plot = _Plot(zoom, width, height)
    for part in study.parts():
        plot.add(part, study.offenders.values())

    density, loads = plot.density, plot.loads
    grey = np.where(density, 150 + 105 * np.log(density.clip(1)) / np.log(density.max() + 2), 12)
    colours = np.where(plot.is_marked[..., None], _MARK, grey[..., None])
    points = Image.fromarray(colours.astype(np.uint8))
    pen = ImageDraw.Draw(points)
    if not for_terminal:
        for x, y in plot.rings:
            pen.ellipse((x - 4, y - 4, x + 4, y + 4), outline=_MARK)

    level = loads / max(1, loads.max()) * (len(_HEAT) - 1)
    heat = np.stack([np.interp(level, range(len(_HEAT)), channel) for channel in _HEAT.T], axis=-1)
    rows, columns = (
        (np.arange(n) / zoom // numbers["tile_size"]).astype(int) for n in (height, width)
    )
    tiles = Image.fromarray(heat[rows][:, columns].astype(np.uint8))

    points_caption = f"centres of {counted(study.scene.count, 'Gaussian')}"
    if plot.offenders:
        points_caption += f"; {plot.marked:,} of {plot.offenders:,} offenders are in view (magenta)"
    tiles_caption = f"Gaussians in each tile: 0 (dark) to {loads.max():,} (yellow)"
    if is_overview:
        tiles_caption += ", from an overview"
    captions = (points_caption, tiles_caption)
    if for_terminal:
        gap = np.full((height, 2, 3), 255, np.uint8)
        return np.hstack([np.asarray(points), gap, np.asarray(tiles)]), "; ".join(captions)
    sheet = Image.new("RGB", (2 * max(width, 400) + _GAP, height + _CAPTION), "white")
    for left, panel, caption in zip((0, max(width, 400) + _GAP), (points, tiles), captions):
        sheet.paste(panel, (left, _CAPTION))
        ImageDraw.Draw(sheet).text((left + 4, 5), caption, "black")
    return np.asarray(sheet), "; ".join(captions)
