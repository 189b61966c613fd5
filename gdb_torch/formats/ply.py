"""The PLY container: a header, then each element's rows, in binary or as text."""

from __future__ import annotations

import io
import re
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .source import Damaged, Source

LARGEST_HEADER, MOST_PROPERTIES, LARGEST_TEXT = 1 << 20, 4096, 256 << 20
_SPELLINGS = {
    "i1": "char int8",
    "u1": "uchar uint8",
    "i2": "short int16",
    "u2": "ushort uint16",
    "i4": "int int32",
    "u4": "uint uint32",
    "f2": "half float16",
    "f4": "float float32",
    "f8": "double float64",
}
_TYPES = {name: code for code, names in _SPELLINGS.items() for name in names.split()}
_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": "<"}


@dataclass
class Element:
    name: str
    count: int
    properties: dict[str, str] = field(default_factory=dict)  # To NumPy's codes.
    has_lists: bool = False
    start: int | None = None  # Unknown after an element with lists.
    table: NDArray[Any] | None = None  # The rows of a text file, once read.

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(list(self.properties.items()))


def is_ply(source: Source) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?ply[ \t]*\r?\n", source.bytes(0, min(16, source.size))))


class Ply:
    def __init__(self, source: Source) -> None:
        self._source = source
        head = source.bytes(0, min(LARGEST_HEADER, source.size))
        end = re.search(rb"\nend_header[ \t]*\r?\n", head)
        if end is None:
            raise Damaged(f"its PLY header is truncated, or longer than {LARGEST_HEADER >> 20} MiB")
        self.elements: dict[str, Element] = {}
        self._format, self._body = "", end.end()
        for line in head[: end.start()].decode("latin-1").split("\n")[1:]:
            self._declare(line.split())
        if not self._format:
            raise Damaged("its PLY header names no format")
        self._check_size(is_crlf=end.group().endswith(b"\r\n"))

    def _declare(self, words: list[str]) -> None:
        last = next(reversed(self.elements.values()), None)
        kind, rest = (words[0], words[1:]) if words else ("comment", [])
        if kind == "format" and rest[:1] and rest[0] in _ORDERS and not self.elements:
            self._format = rest[0]
        elif (
            kind == "element"
            and len(rest) == 2
            and re.fullmatch(r"[0-9]{1,18}", rest[1])
            and rest[0] not in self.elements
        ):
            self.elements[rest[0]] = Element(rest[0], int(rest[1]))
        elif kind == "property" and last and rest[:1] == ["list"]:
            last.has_lists = True
        elif kind == "property" and last and self._format and len(rest) == 2 and rest[0] in _TYPES:
            if rest[1] in last.properties or len(last.properties) == MOST_PROPERTIES:
                raise Damaged(
                    f"its property {rest[1][:40]} comes twice, or after {MOST_PROPERTIES} others"
                )
            last.properties[rest[1]] = _ORDERS[self._format] + _TYPES[rest[0]]
        elif kind not in ("comment", "obj_info"):
            raise Damaged(f"its PLY header has a line that means nothing: {' '.join(words)[:60]}")

    def _check_size(self, is_crlf: bool) -> None:
        at = self._body
        for element in self.elements.values():
            element.start = at
            # As text, each number takes two bytes at least.
            row = 2 * len(element.properties) if self.is_text else element.dtype.itemsize
            at += element.count * row
            self._source.expect(at - self.is_text)
            if element.has_lists:
                return
        if is_crlf and not self.is_text and at + 2 < self._source.size:
            raise Damaged("it is longer than it promises, as if its line ends had been converted")

    @property
    def is_text(self) -> bool:
        return self._format == "ascii"

    def rows(self, element: Element, start: int, stop: int) -> NDArray[Any]:
        """With a field for each property."""
        if element.start is None or element.has_lists:
            raise Damaged(f"its {element.name[:40]} element has lists, or comes after some")
        if self.is_text:
            self._parse_text()
            assert element.table is not None
            return element.table[start:stop]
        size = element.dtype.itemsize
        content = self._source.bytes(element.start + start * size, (stop - start) * size)
        return np.frombuffer(content, element.dtype)

    def _parse_text(self) -> None:
        plain = [e for e in self.elements.values() if e.start is not None and not e.has_lists]
        if plain[0].table is not None:
            return
        if self._source.size > LARGEST_TEXT:
            raise Damaged(f"it is text of over {LARGEST_TEXT >> 20} MiB; convert it to binary")
        content = self._source.bytes(self._body, self._source.size - self._body)
        if content.count(b"\n") + 1 < sum(element.count for element in plain):
            raise Damaged("it is truncated: it has fewer lines than it promises")
        lines = io.BytesIO(content)
        for element in plain:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    wanted = (next(lines, b"").decode("latin-1") for _ in range(element.count))
                    element.table = np.loadtxt(wanted, element.dtype, comments=None, ndmin=1)
            except (ValueError, OverflowError) as error:
                raise Damaged(f"its text is damaged ({str(error)[:80]})") from None
            if len(element.table) != element.count:
                raise Damaged("it is truncated: it has fewer rows than it promises")


def header(count: int, properties: list[str]) -> bytes:
    """For rows of little-endian floats."""
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {count}"]
    return "\n".join(
        [*lines, *(f"property float {name}" for name in properties), "end_header\n"]
    ).encode()
