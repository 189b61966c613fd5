"""Niantic's SPZ, versions 1 to 4. Its own library is not on PyPI, so it is decoded here."""

from __future__ import annotations

import gzip
import io
import struct
import zlib
from typing import IO, NamedTuple

import numpy as np

from ...formats.source import Damaged, Source
from ...system import log
from ..scene import Scene
from .builder import (
    SceneBuilder,
    Values,
    check_count_fits,
    check_packed_count,
    with_largest_component,
)
from .registry import SplatFormat

_MARK, _GZIP = b"NGSP", b"\x1f\x8b"
_HEADER = struct.Struct("<4xIIBBBB")
_NEWEST, _HIGHEST_DEGREE = 4, 4
_HAS_EXTENSIONS, _AXES_EXTENSION, _LARGEST_EXTENSIONS = 2, 0xADBE0003, 1 << 20
# Of the 16 systems of axes, the first 8 have a bit each for right, up and forwards.
_UNDECLARED, _RIGHT_DOWN_FORWARDS, _UNROTATED = 0, 6, range(1, 9)
_COLOUR_SCALE = 0.15


class _Header(NamedTuple):
    version: int
    gaussians: int
    degree: int
    fractional_bits: int
    flags: int
    streams: int

    def widths(self) -> dict[str, int]:
        """The bytes that one Gaussian has in each part of the file, in their order."""
        return {
            "positions": 6 if self.version == 1 else 9,
            "alphas": 1,
            "colors": 3,
            "scales": 3,
            "rotations": 3 if self.version < 3 else 4,
            "sh": 3 * ((self.degree + 1) ** 2 - 1),
        }


def _recognises(source: Source) -> bool:
    if source.head.startswith(_GZIP):
        with log.expected(zlib.error):
            start = source.bytes(0, min(source.size, 4096))
            return zlib.decompressobj(wbits=31).decompress(start, len(_MARK)) == _MARK
    return source.head.startswith(_MARK)


def _header(source: Source, raw: bytes) -> _Header:
    header = _Header(*_HEADER.unpack(raw))
    if not 1 <= header.version <= _NEWEST:
        raise Damaged(f"it is SPZ of version {header.version}, and only 1 to {_NEWEST} are read")
    if header.degree > _HIGHEST_DEGREE or header.fractional_bits > 24:
        raise Damaged("its SPZ header is damaged")
    check_packed_count(header.gaussians)
    check_count_fits(source, header.gaussians, max(4, 3 * (header.degree + 1) ** 2))
    return header


def _exactly(stream: IO[bytes] | io.BufferedIOBase, size: int) -> bytes:
    content = stream.read(size)
    if len(content) < size:
        raise EOFError("it ends early")
    return content


def _unpack_gzip(source: Source) -> tuple[_Header, list[bytes], bytes]:
    """The header, the parts and the extensions of versions 1 to 3, which are one stream."""
    with gzip.GzipFile(fileobj=source.file) as stream:
        header = _header(source, _exactly(stream, _HEADER.size))
        parts = [_exactly(stream, header.gaussians * size) for size in header.widths().values()]
        rest = stream.read(_LARGEST_EXTENSIONS)  # At the end, the checksum is verified.
    if rest and not header.flags & _HAS_EXTENSIONS:
        raise Damaged("it has more data than its header counts")
    return header, parts, rest


def _unpack_zstd(source: Source) -> tuple[_Header, list[bytes], bytes]:
    """The same for version 4, where a table lists a stream for each part that is not empty."""
    import zstandard  # The worker may run in the program's environment, which lacks it.

    header = _header(source, source.bytes(0, _HEADER.size))
    if header.version < _NEWEST:
        raise Damaged("it is an SPZ file that has been unpacked; compress it again with gzip")
    (table_at,) = struct.unpack("<I", source.bytes(_HEADER.size, 4))
    table = list(struct.iter_unpack("<QQ", source.bytes(table_at, 16 * header.streams)))
    sizes = [header.gaussians * size for size in header.widths().values()]
    if [size for _, size in table] != [size for size in sizes if size]:
        raise Damaged("its table of streams does not fit its header")
    parts, at = [], table_at + 16 * header.streams
    for packed_size, size in table:
        reader = zstandard.ZstdDecompressor().stream_reader(source.bytes(at, packed_size))
        try:
            parts.append(_exactly(reader, size))
            reader.read(1)  # At the end, any checksum is verified.
        except zstandard.ZstdError as error:
            raise OSError(str(error)) from None
        at += packed_size
    source.expect_end(at)
    parts += [b""] * (len(sizes) - len(parts))
    return header, parts, source.bytes(32, min(max(0, table_at - 32), _LARGEST_EXTENSIONS))


def _declared_axes(extensions: bytes) -> int:
    """Each extension is a type, a length and that many bytes.

    A file that declares no axes may have any, because some converters turn them and others do not.
    """
    at = 0
    while at + 12 <= len(extensions):
        kind, length, value = struct.unpack_from("<III", extensions, at)
        if kind == _AXES_EXTENSION and value:
            return int(value)
        at += 8 + length
    return _UNDECLARED


def _signs_of_harmonics(degree: int, x: int, y: int, z: int) -> Values:
    """How each harmonic after the first changes its sign when these axes do."""
    signs = [
        x ** (abs(order) + (order < 0)) * y ** (order < 0) * z ** (band + abs(order))
        for band in range(1, degree + 1)
        for order in range(-band, band + 1)
    ]
    return np.array(signs, np.float32)[:, None]


def _positions(header: _Header, raw: Values) -> Values:
    if header.version == 1:
        return np.asarray(raw.view("<f2"))
    words = np.zeros((len(raw), 3, 4), np.uint8)
    words[:, :, 1:] = raw.reshape(-1, 3, 3)  # In the high bytes, so that the sign is kept.
    return np.asarray(words.view("<i4")[:, :, 0] / 2.0 ** (8 + header.fractional_bits))


def _quaternions(header: _Header, raw: Values) -> Values:
    """They are in the order x, y, z, w."""
    if header.version < 3:
        return with_largest_component(raw / 127.5 - 1, np.full(len(raw), 3))
    words = raw.view("<u4")
    fields = words >> np.array([20, 10, 0], np.uint32)
    others = np.where(fields & 512, -1, 1) * (fields & 511) / 511 * np.sqrt(0.5)
    return with_largest_component(others, words[:, 0] >> 30)


def _read(source: Source) -> Scene:
    try:
        unpack = _unpack_gzip if source.head.startswith(_GZIP) else _unpack_zstd
        header, contents, extensions = unpack(source)
    except (OSError, EOFError, zlib.error) as error:
        raise Damaged(f"its compressed data is truncated or damaged ({error})") from None
    parts = {
        name: np.frombuffer(content, np.uint8).reshape(header.gaussians, width)
        for (name, width), content in zip(header.widths().items(), contents)
    }
    builder = SceneBuilder(source, "inria", header.gaussians, 3, layout=f"SPZ {header.version}")
    axes, flipped = _declared_axes(extensions), 0
    if axes in _UNROTATED:
        flipped = (axes - 1) ^ (_RIGHT_DOWN_FORWARDS - 1)
        builder.scene.notes.append("its axes are turned to a PLY's: right, down and forwards")
    else:
        builder.scene.notes.append("its axes are left as they are stored, and may not be a PLY's")
    x, y, z = (-1 if flipped >> axis & 1 else 1 for axis in range(3))
    signs = _signs_of_harmonics(header.degree, x, y, z)

    def means(start: int, stop: int) -> Values:
        return np.asarray(_positions(header, parts["positions"][start:stop]) * np.array([x, y, z]))

    def rotations(start: int, stop: int) -> Values:
        stored = _quaternions(header, parts["rotations"][start:stop])
        return np.asarray(np.roll(stored * np.array([y * z, x * z, x * y, 1]), 1, axis=1))

    def harmonics(start: int, stop: int) -> Values:
        first = (parts["colors"][start:stop, None] / np.float32(255) - 0.5) / _COLOUR_SCALE
        rest = parts["sh"][start:stop].reshape(stop - start, -1, 3) / np.float32(128) - 1
        return np.concatenate([first, rest * signs], axis=1)

    builder.add("means", "positions", (3,), means)
    builder.add_scales("scales", 3, lambda start, stop: parts["scales"][start:stop] / 16 - 10)
    builder.add("rotations", "rotations", (4,), rotations)
    builder.add("opacities", "alphas", (1,), lambda start, stop: parts["alphas"][start:stop] / 255)
    builder.add("sh", "colors, sh", ((header.degree + 1) ** 2, 3), harmonics)
    return builder.scene


FORMAT = SplatFormat("SPZ", _recognises, _read)
