"""Gaussians in PLY: Inria's layout and its variants, and the compressed one."""

from __future__ import annotations

import re

import numpy as np

from ...formats.ply import Element, Ply, is_ply
from ...formats.source import Damaged, Source
from ..scene import Scene
from .builder import SH_BASE, SceneBuilder, Values, anchors_refusal, with_largest_component
from .registry import SplatFormat
from .stored_values import Rows

_PACKED = ("packed_position", "packed_rotation", "packed_scale", "packed_color")
_CHUNK = 256  # Gaussians that share their ranges.


def _read(source: Source) -> Scene:
    """Raises Damaged, saying what the file is, if its vertices are not Gaussians."""
    ply = Ply(source)
    vertex = ply.elements.get("vertex")
    if vertex is None:
        raise Damaged("it is a PLY file with no vertices")
    _drop_scalar_prefixes(vertex)
    if "f_anchor_feat_0" in vertex.properties:
        raise anchors_refusal(vertex.count)
    if vertex.properties.keys() >= set(_PACKED):
        ply.locate_rows()
        return _compressed(source, ply, vertex)
    if not any(re.match("scale_0|rot_0|f_dc_0", name) for name in vertex.properties):
        faces = ply.elements.get("face")
        if faces and faces.count:
            raise Damaged(f"it is a mesh of {vertex.count:,} vertices and {faces.count:,} faces")
        raise Damaged(
            f"it is a plain point cloud of {vertex.count:,} points, with no scales or rotations"
        )
    ply.locate_rows()
    return _plain(source, ply, vertex)


def _drop_scalar_prefixes(vertex: Element) -> None:
    """CloudCompare saves each property that it does not know as scalar_NAME."""
    renamed = {}
    for name, code in vertex.properties.items():
        plain = re.sub("^(scalar_)+", "", name)
        is_free = plain and plain not in vertex.properties and plain not in renamed
        renamed[plain if is_free else name] = code
    vertex.properties = renamed


def _numbered(element: Element | None, prefix: str) -> list[str]:
    """The properties PREFIX_0, PREFIX_1 and so on. Raises Damaged if their numbers have a gap."""
    names = [
        name
        for name in (element.properties if element else ())
        if re.fullmatch(rf"{prefix}_\d+", name)
    ]
    wanted = [f"{prefix}_{number}" for number in range(len(names))]
    if missing := set(wanted) - set(names):
        raise Damaged(f"it lacks the property {min(missing)}")
    return wanted


def _require(element: Element, names: list[str]) -> list[str]:
    if missing := [name for name in names if name not in element.properties]:
        noun = "property" if len(missing) == 1 else "properties"
        raise Damaged(f"it lacks the {noun} {', '.join(missing)}")
    return names


def _columns(ply: Ply, element: Element, names: list[str]) -> Rows:
    """A reader of these properties, side by side. Neighbours of one type are not copied."""
    dtype = element.dtype
    codes = set(element.properties.values())
    places = [list(element.properties).index(name) for name in names]
    is_run = (
        len(codes) == 1 and bool(names) and places == [*range(places[0], places[0] + len(names))]
    )

    def rows(start: int, stop: int) -> Values:
        table = ply.rows(element, start, stop)
        if is_run:
            return table.view(dtype[0]).reshape(len(table), -1)[:, places[0] : places[-1] + 1]
        if not names:
            return np.empty((stop - start, 0))
        return np.stack([table[name] for name in names], 1)

    return rows


def _add_sh(builder: SceneBuilder, base: Rows, rest: Rows, count: int) -> None:
    """f_rest has all of one channel's coefficients, and then the next channel's."""
    if count % 3:
        raise Damaged(
            f"its {count} f_rest properties are not the same number for each of 3 channels"
        )

    def rows(start: int, stop: int) -> Values:
        values = np.empty((stop - start, 1 + count // 3, 3), np.float32)
        values[:, 0], others = base(start, stop), rest(start, stop)
        for channel in range(3):
            values[:, 1:, channel] = others[:, channel * count // 3 : (channel + 1) * count // 3]
        return values

    builder.add("sh", "f_dc, f_rest" if count else "f_dc", (1 + count // 3, 3), rows)


def _add_extras(builder: SceneBuilder, ply: Ply, vertex: Element, used: set[str]) -> None:
    def column(name: str) -> Rows:
        return lambda start, stop: ply.rows(vertex, start, stop)[name]

    for name, code in vertex.properties.items():
        if name not in used and np.dtype(code).kind == "f":
            builder.add_extra(name, column(name))


def _plain(source: Source, ply: Ply, vertex: Element) -> Scene:
    used: set[str] = set()

    def columns(*names: str) -> Rows:
        used.update(names)
        return _columns(ply, vertex, _require(vertex, list(names)))

    def has(role: str, name: str, *properties: str) -> bool:
        """A file that has only some of a field's properties is damaged, and `columns` says so."""
        if any(each in vertex.properties for each in properties):
            return True
        builder.add_missing(role, name, f"the file has no property {', '.join(properties)}")
        return False

    scales = _numbered(vertex, "scale") or ["scale_0", "scale_1", "scale_2"]
    if len(scales) > 3:
        raise Damaged(f"its vertices have {len(scales)} scales each, and a Gaussian has 2 or 3")
    if len(scales) == 1:
        raise Damaged("it lacks the property scale_1")
    rotations = [f"rot_{n}" for n in range(4)]
    builder = SceneBuilder(source, "inria", vertex.count, len(scales))
    if has("means", "x, y, z", *"xyz"):
        builder.add("means", "x, y, z", (3,), columns(*"xyz"))
    if has("scales", "scale", *scales):
        builder.add_scales("scale", len(scales), columns(*scales))
    if has("rotations", "rot", *rotations):
        builder.add("rotations", "rot", (4,), columns(*rotations))
    if "opacity_linear" in vertex.properties:
        used.add("opacity")  # Where both are there, this one is clamped.
        builder.add_unbounded_opacities("opacity_linear", columns("opacity_linear"))
    elif has("opacities", "opacity", "opacity"):
        builder.add_opacities("opacity", columns("opacity"))
    if "f_dc_0" in vertex.properties:
        rest = _numbered(vertex, "f_rest")
        _add_sh(builder, columns("f_dc_0", "f_dc_1", "f_dc_2"), columns(*rest), len(rest))
    elif "red" in vertex.properties:
        colours = columns("red", "green", "blue")
        white = 255 if vertex.dtype["red"].kind == "u" else 1
        builder.add("colors", "red, green, blue", (3,), lambda *span: colours(*span) / white)
    else:
        builder.scene.notes.append("it has no colours: no property is called f_dc_0 or red")
    _add_extras(builder, ply, vertex, used)
    return builder.scene


def _fractions(words: Values, *widths: int) -> Values:
    """The fields of packed words, highest first, each from 0 to 1."""
    parts = []
    for number, width in enumerate(widths):
        shift, largest = sum(widths[number + 1 :]), (1 << width) - 1
        parts.append(((words[:, 0] >> shift) & largest) / largest)
    return np.stack(parts, 1)


def _compressed(source: Source, ply: Ply, vertex: Element) -> Scene:
    """Each packed number is a fraction of a range, which a chunk of Gaussians shares."""
    chunk, sh = ply.elements.get("chunk"), ply.elements.get("sh")
    if (
        chunk is None
        or chunk.count < -(-vertex.count // _CHUNK)
        or (sh and sh.count != vertex.count)
    ):
        raise Damaged("it is a compressed PLY whose chunks or SH do not cover its vertices")
    if any(vertex.dtype[name].str[1:] != "u4" for name in _PACKED):
        raise Damaged("its packed properties are not of type uint")
    position, rotation, scale, colour = (_columns(ply, vertex, [name]) for name in _PACKED)

    def ranged(packed: Rows, widths: tuple[int, ...], *names: str) -> Rows:
        edges = [
            _columns(ply, chunk, _require(chunk, [f"{end}_{n}" for n in names]))
            for end in ("min", "max")
        ]

        def rows(start: int, stop: int) -> Values:
            owners = np.arange(start, stop) // _CHUNK
            low, high = (
                edge(start // _CHUNK, -(-stop // _CHUNK))[owners - start // _CHUNK]
                for edge in edges
            )
            share = _fractions(packed(start, stop), *widths)[:, :3]
            return np.asarray(low * (1 - share) + high * share)

        return rows

    def quaternions(start: int, stop: int) -> Values:
        """Two bits say which component is the largest, and the other three follow."""
        words = rotation(start, stop)
        others = (_fractions(words, 10, 10, 10) - 0.5) * np.sqrt(2)
        return with_largest_component(others, words[:, 0] >> 30)

    def channels(*span: int) -> Values:
        return _fractions(colour(*span), 8, 8, 8, 8)

    logarithms = ranged(scale, (11, 10, 11), "scale_x", "scale_y", "scale_z")
    colours = ranged(colour, (8, 8, 8, 8), *"rgb") if "min_r" in chunk.properties else channels
    builder = SceneBuilder(source, "inria", vertex.count, 3)
    builder.add("means", "packed_position", (3,), ranged(position, (11, 10, 11), *"xyz"))
    builder.add_scales("packed_scale", 3, logarithms)
    builder.add("rotations", "packed_rotation", (4,), quaternions)
    builder.add("opacities", "packed_color", (1,), lambda *span: channels(*span)[:, 3])
    names = _numbered(sh, "f_rest")
    steps = _columns(ply, sh if sh and names else vertex, names)
    _add_sh(
        builder,
        lambda *span: (colours(*span)[:, :3] - 0.5) / SH_BASE,
        lambda *span: (steps(*span).astype(np.float32) + 0.5) / 32 - 4,
        len(names),
    )
    _add_extras(builder, ply, vertex, set(_PACKED))
    return builder.scene


FORMAT = SplatFormat("PLY", is_ply, _read)
