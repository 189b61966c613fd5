"""PlayCanvas's SOG, versions 1 to 3: a meta.json and WebP images, zipped or in one folder."""

from __future__ import annotations

import io
import json
import math
import posixpath
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...formats import archives
from ...formats.source import Damaged, Source
from ..scene import Scene
from .builder import (
    SceneBuilder,
    Values,
    check_count_fits,
    check_packed_count,
    with_largest_component,
)
from .registry import SplatFormat

_META = "meta.json"
_LARGEST_META, _LARGEST_IMAGE = 1 << 20, 256 << 20
_LARGEST_PALETTE, _ENTRIES_IN_A_ROW = 1 << 18, 64
_ENTRY_WIDTHS = (3, 8, 15, 24)  # The higher harmonics of each degree.
_SPARE_PIXELS = 1 << 16
_SMALL_PALETTE = 1 << 14  # So many entries are allowed however few the Gaussians are.
_DECODING_BYTES = 16  # For each pixel, while an image is being decoded.
_PARTS = ("means", "quats", "scales", "sh0", "shN")
_FIRST_TAG = 252  # A quaternion's alpha is this, plus the index of its largest component.
_OPAQUE = 204  # In version 3 a byte is this times the square root of the opacity.


def _meta_in_archive(source: Source) -> str | None:
    """Zipping a folder puts its name before those of the files."""
    names = archives.member_names(source, _META)
    found = [name for name in names if posixpath.basename(name) == _META]
    return found[0] if len(found) == 1 and archives.member_names(source, ".webp") else None


def _recognises(source: Source) -> bool:
    if source.size <= _LARGEST_META and b"{" in source.head and b"\0" not in source.head:
        text = source.bytes(0, source.size)
        return (b'"means"' in text and b'.webp"' in text) or b'"lodLevels"' in text
    return _meta_in_archive(source) is not None


def _parsed(text: bytes) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if b"```" in text:
            raise Damaged(
                f"its {_META} is inside a Markdown fence; keep only what is between the lines of "
                "backticks"
            ) from None
        raise Damaged(
            f"its {_META} is not valid JSON at line {error.lineno}, column {error.colno} "
            f"({error.msg})"
        ) from None


def _pixels_in_webp(content: bytes) -> int:
    """What its header promises, or 0. Pillow takes memory for them as soon as it opens one."""
    kind = content[12:16] if content[8:12] == b"WEBP" and len(content) >= 30 else b""
    if kind == b"VP8L":
        sizes = int.from_bytes(content[21:25], "little")
        return (1 + (sizes & 0x3FFF)) * (1 + (sizes >> 14 & 0x3FFF))
    if kind == b"VP8X":
        return math.prod(1 + int.from_bytes(content[at : at + 3], "little") for at in (24, 27))
    if kind == b"VP8 ":
        return math.prod(int.from_bytes(content[at : at + 2], "little") & 0x3FFF for at in (26, 28))
    return 0


class _Bundle:
    """The description, and the images that it names."""

    def __init__(self, source: Source) -> None:
        self._source, self._inside = source, _meta_in_archive(source)
        if self._inside:
            text = archives.open_archive(source).content(self._inside, _LARGEST_META)
        else:
            text = source.bytes(0, source.size)
        self.meta = _parsed(text)
        if "lodLevels" in self.meta:
            raise Damaged(f"it is the index of a streamed SOG; inspect the {_META} of each part")
        self.version = self.meta.get("version", 1)
        if self.version not in (1, 2, 3):
            raise Damaged(f"it is SOG of version {self.version!r:.20}, and only 1 to 3 are read")
        self.count = self.meta["means"]["shape"][0] if self.version == 1 else self.meta["count"]
        if type(self.count) is not int or self.count < 0:
            raise ValueError("its count")
        check_packed_count(self.count)
        if not self._inside:
            parts = (self.meta[part] for part in _PARTS if part in self.meta)
            names = {name for part in parts for name in part["files"]}
            source.size_with_companions += sum(self._beside(name).stat().st_size for name in names)
        check_count_fits(source, self.count, widest=4)

    def _beside(self, name: str) -> Path:
        if posixpath.basename(name) != name:
            raise Damaged(f"it names {name[:60]}, which is not beside its {_META}")
        path = Path(self._source.path).with_name(name)
        if not path.is_file():
            raise Damaged(f"its image {name[:60]} is not beside it")
        if path.stat().st_size > _LARGEST_IMAGE:
            raise Damaged(f"its image {name[:60]} is larger than {_LARGEST_IMAGE >> 20} MiB")
        return path

    def _content(self, name: str) -> bytes:
        if not self._inside:
            return self._beside(name).read_bytes()
        archive = archives.open_archive(self._source)
        space, start, size = archive.place(posixpath.join(posixpath.dirname(self._inside), name))
        return self._source.reader()(space, start, size)

    def image(self, part: str, number: int, about: int) -> Values:
        """One of a part's images as rows of RGBA. It is refused if far larger than `about`."""
        name = self.meta[part]["files"][number]
        content = self._content(name)

        def make_room(pixels: int) -> None:
            if pixels > 4 * about + _SPARE_PIXELS:
                raise Damaged(f"its image {name[:60]} is far larger than its Gaussians need")
            # This raises MemoryError. A decoder that runs out of memory says the image is damaged.
            np.empty(_DECODING_BYTES * pixels, np.uint8)

        make_room(_pixels_in_webp(content))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                image = Image.open(io.BytesIO(content), formats=["WEBP", "PNG"])
            if image.format == "PNG":
                make_room(image.width * image.height)
            return np.asarray(image if image.mode == "RGBA" else image.convert("RGBA"))
        except (OSError, EOFError, SyntaxError, Image.DecompressionBombError):
            raise Damaged(f"its image {name[:60]} is truncated or damaged") from None

    def pixels(self, part: str, number: int = 0) -> Values:
        """The pixel of each Gaussian."""
        pixels = self.image(part, number, self.count).reshape(-1, 4)
        if len(pixels) < self.count:
            raise Damaged(f"its image of {part} has too few pixels for {self.count:,} Gaussians")
        return pixels[: self.count]

    def ranged(self, part: str, fractions: Values) -> Values:
        """JSON has no NaN, so a writer stores it as null."""
        low, high = (np.array(self.meta[part][end], np.float64) for end in ("mins", "maxs"))
        return np.asarray(low + (high - low) * fractions)

    def table(self, part: str, channels: int) -> Values:
        """What each of the 256 values of a byte stands for, with a column for each channel."""
        if self.version == 1:
            values = self.ranged(part, np.arange(256)[:, None] / 255)
        else:
            given = np.array(self.meta[part]["codebook"], np.float64)
            values = np.pad(given, (0, 256 - len(given)), constant_values=np.nan)[:, None]
        return np.broadcast_to(values.astype(np.float32), (256, channels))


def _looked_up(table: Values, pixels: Values) -> Values:
    return np.asarray(table[pixels[..., :3], np.arange(3)])


def _palette(source: Source, bundle: _Bundle) -> tuple[Values, Values]:
    """The sets of higher harmonics, and the number of each Gaussian's set."""
    if "shN" not in bundle.meta:
        return np.zeros((1, 0, 3), np.float32), np.zeros(bundle.count, np.uint8)
    most_entries = min(max(bundle.count, _SMALL_PALETTE), _LARGEST_PALETTE)
    image = bundle.image("shN", 0, max(_ENTRY_WIDTHS) * most_entries)
    size = image.shape[1] // _ENTRIES_IN_A_ROW
    if size not in _ENTRY_WIDTHS or image.shape[1] % _ENTRIES_IN_A_ROW:
        raise Damaged(f"its palette of harmonics is {image.shape[1]} pixels wide")
    check_count_fits(source, bundle.count, widest=3 * (1 + size))
    palette = _looked_up(bundle.table("shN", 3), image.reshape(-1, size, 4))
    labels = np.ascontiguousarray(bundle.pixels("shN", 1)).view("<u4")[:, 0]
    labels = labels & (0xFFFFFF if bundle.version == 3 else 0xFFFF)
    entries = min(len(palette), bundle.meta["shN"].get("count", len(palette)))
    if wrong := np.count_nonzero(labels >= entries):
        raise Damaged(f"{wrong:,} of its Gaussians name harmonics that its palette lacks")
    return palette, labels


def _tagged_quaternions(pixels: Values) -> Values:
    others = (pixels[:, :3] / 255 - 0.5) * np.sqrt(2)
    return with_largest_component(others, pixels[:, 3] - _FIRST_TAG)


def _quaternions_of_turns(pixels: Values) -> Values:
    """Version 3 stores the axis of each rotation, with a length of 1 for half a turn."""
    half_angles = (pixels[:, :3] - 128.0) / 127 * np.pi / 2
    sizes = np.linalg.norm(half_angles, axis=1, keepdims=True)
    return np.hstack([np.cos(sizes), half_angles * np.sinc(sizes / np.pi)])


def _add_opacities(builder: SceneBuilder, bundle: _Bundle, stored: Values) -> None:
    if bundle.version == 1:
        logits = bundle.table("sh0", 4)[:, 3]
        builder.add_opacities("sh0", lambda *span: logits[stored[slice(*span)]])
    elif bundle.version == 2:
        builder.add("opacities", "sh0", (1,), lambda *span: stored[slice(*span)] / 255)
    else:
        builder.add_unbounded_opacities("sh0", lambda *span: (stored[slice(*span)] / _OPAQUE) ** 2)


def _scene(source: Source) -> Scene:
    bundle = _Bundle(source)
    palette, labels = _palette(source, bundle)
    low, high = bundle.pixels("means", 0), bundle.pixels("means", 1)
    quats, scales, colours = map(bundle.pixels, ("quats", "scales", "sh0"))
    if bundle.version < 3 and (wrong := np.count_nonzero(quats[:, 3] < _FIRST_TAG)):
        raise Damaged(f"{wrong:,} of its rotations are invalid; was an image saved with loss?")
    scale_table, colour_table = bundle.table("scales", 3), bundle.table("sh0", 4)
    ends = bundle.ranged("means", np.array([[0.0] * 3, [1.0] * 3]))
    axes = 2 if bundle.meta.get("model") == "2dgs" else 3
    quaternions = _quaternions_of_turns if bundle.version == 3 else _tagged_quaternions

    def means(start: int, stop: int) -> Values:
        """They are stored as logarithms of one more than their size, with their sign."""
        fractions = (low[start:stop, :3] + 256.0 * high[start:stop, :3]) / 65535
        logarithms = ends[0] + (ends[1] - ends[0]) * fractions
        return np.asarray(np.sign(logarithms) * np.expm1(np.abs(logarithms)))

    def log_scales(start: int, stop: int) -> Values:
        return _looked_up(scale_table, scales[start:stop])[:, :axes]

    def harmonics(start: int, stop: int) -> Values:
        first = _looked_up(colour_table, colours[start:stop, None])
        return np.concatenate([first, palette[labels[start:stop]]], axis=1)

    builder = SceneBuilder(source, "inria", bundle.count, axes, layout=f"SOG {bundle.version}")
    builder.add("means", "means", (3,), means)
    builder.add_scales("scales", axes, log_scales)
    builder.add("rotations", "quats", (4,), lambda *span: quaternions(quats[slice(*span)]))
    _add_opacities(builder, bundle, colours[:, 3])
    builder.add("sh", "sh0, shN", (1 + palette.shape[1], 3), harmonics)
    if bundle.meta.get("blind"):
        builder.scene.notes.append("not checked: the further columns in its blind textures")
    return builder.scene


def _read(source: Source) -> Scene:
    try:
        return _scene(source)
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        # Damaged JSON can have a value of any type anywhere, so these are the file's fault.
        raise Damaged(f"its {_META} is damaged, or lacks a key ({error!s:.60})") from None
    except OSError as error:
        raise Damaged(f"one of its images cannot be read: {error.strerror}") from None


FORMAT = SplatFormat("SOG", _recognises, _read)
