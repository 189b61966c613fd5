"""The PLY container: a header, then each element's rows, in binary or as text.

splats/files/splat_ply.py finds the Gaussians in it.
"""

from __future__ import annotations

import io
import itertools
import re
import warnings
from collections import deque
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Iterator, Literal

from .registry import FormatReader
from .source import Damaged, Source

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

LARGEST_HEADER, MOST_PROPERTIES, LARGEST_TEXT = 1 << 20, 4096, 256 << 20
MOST_LISTS = 2_000_000
_SPELLINGS = {
    "i1": "char int8",
    "u1": "uchar uint8",
    "i2": "short int16",
    "u2": "ushort uint16",
    "i4": "int int32",
    "u4": "uint uint32",
    "i8": "int64",
    "u8": "uint64",
    "f2": "half float16",
    "f4": "float float32",
    "f8": "double float64",
}
_TYPES = {name: code for code, names in _SPELLINGS.items() for name in names.split()}
_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": "<"}
# How Microsoft's C library prints what is not finite: -nan(ind), and formerly 1.#INF or -1.#IND.
_WINDOWS_NAN = re.compile(rb"(?i)nan\(\w*\)|1\.#(?:IND|QNAN|SNAN)0*(?:e\+0+)?")
_WINDOWS_INF = re.compile(rb"1\.#INF0*(?:e\+0+)?")


@dataclass(eq=False)
class Element:
    """One table of a PLY file, such as its vertices."""

    name: str
    count: int
    properties: dict[str, str] = field(default_factory=dict)  # NumPy's type code for each name.
    # For each list: how many plain properties come before it, and its length's and items' codes.
    lists: list[tuple[int, str, str]] = field(default_factory=list)
    start: int = 0  # Where the rows of a binary file are, once located.
    table: NDArray[Any] | None = None  # The rows of a text file, once located.

    @property
    def dtype(self) -> np.dtype[Any]:
        import numpy as np

        return np.dtype(list(self.properties.items()))


def is_ply(source: Source) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?ply[ \t]*\r?\n", source.head[:16]))


READER = FormatReader("PLY", is_ply, load=None, order=50)


class Ply:
    """A PLY file. Its header is read at once; call `locate_rows` before `rows`."""

    def __init__(self, source: Source) -> None:
        self._source = source
        head = source.bytes(0, min(LARGEST_HEADER, source.size))
        end = re.search(rb"\n[ \t]*end_header[ \t]*(\r?\n|\Z)", head)
        if end is None:
            raise Damaged(f"its PLY header is truncated, or longer than {LARGEST_HEADER >> 20} MiB")
        self.elements: dict[str, Element] = {}
        self._format, self._body = "", end.end()
        self._is_crlf = end.group().endswith(b"\r\n")
        for line in head[: end.start()].decode("utf-8", "backslashreplace").split("\n")[1:]:
            self._declare(line.split())
        if not self._format:
            raise Damaged("its PLY header names no format")
        self.rows = lru_cache(maxsize=1)(self._rows)  # Several fields are taken from each block.

    def _declare(self, words: list[str]) -> None:
        """Take in one line of the header."""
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
        elif kind == "property" and last and self._format and _is_list(rest):
            last.lists.append((len(last.properties), self._code(rest[1]), self._code(rest[2])))
        elif kind == "property" and last and self._format and len(rest) == 2 and rest[0] in _TYPES:
            if rest[1] in last.properties or len(last.properties) == MOST_PROPERTIES:
                raise Damaged(
                    f"its property {rest[1][:40]} comes twice, or after {MOST_PROPERTIES} others"
                )
            last.properties[rest[1]] = self._code(rest[0])
        elif kind not in ("comment", "obj_info"):
            raise Damaged(f"its PLY header has a line that means nothing: {' '.join(words)[:60]}")

    def _code(self, type_name: str) -> str:
        return _ORDERS[self._format] + _TYPES[type_name]

    def locate_rows(self) -> None:
        """Finds each element's rows, and refuses less or more data than the header counts."""
        if self._format == "ascii":
            self._parse_text()
            return
        if sum(each.count * len(each.lists) for each in self.elements.values()) > MOST_LISTS:
            raise Damaged(f"it has more than the {MOST_LISTS:,} faces or other lists that are read")
        at = self._body
        for element in self.elements.values():
            element.start = at
            if element.lists:
                at = self._end_of_lists(element)
            else:
                at += element.count * element.dtype.itemsize
            self._source.expect(at)
        if self._is_crlf and at < self._source.size and self._has_only_crlf(at):
            raise Damaged("it is longer than it promises, as if its line ends had been converted")
        self._source.expect_end(at)

    def _end_of_lists(self, element: Element) -> int:
        """Where an element with lists ends. Its rows differ in length, so each one is visited."""
        import numpy as np

        widths = [np.dtype(code).itemsize for code in element.properties.values()]
        before = [0, *itertools.accumulate(widths)]
        lists = [
            (before[position], np.dtype(length).itemsize, np.dtype(item).itemsize)
            for position, length, item in element.lists
        ]
        order: Literal["big", "little"] = "big" if _ORDERS[self._format] == ">" else "little"
        at = element.start
        for _ in range(element.count):
            for plain_bytes, length_bytes, item_bytes in lists:
                length = int.from_bytes(self._source.bytes(at + plain_bytes, length_bytes), order)
                at += length_bytes + length * item_bytes
            at += before[-1]
        return at

    def _has_only_crlf(self, end: int) -> bool:
        """Whether a carriage return precedes each line feed near the start of the binary rows."""
        sample = self._source.bytes(self._body, min(end - self._body, 1 << 20))
        return 0 < sample.count(b"\n") == sample.count(b"\r\n")

    def _rows(self, element: Element, start: int, stop: int) -> NDArray[Any]:
        """The element's rows from `start` to `stop`, with a field for each property."""
        import numpy as np

        if element.lists:
            raise Damaged(f"its {element.name[:40]} element has lists, which are not read")
        if element.table is not None:
            return element.table[start:stop]
        dtype = element.dtype
        size = dtype.itemsize
        content = self._source.bytes(element.start + start * size, (stop - start) * size)
        return np.frombuffer(content, dtype)

    def _parse_text(self) -> None:
        if self._source.size > LARGEST_TEXT:
            raise Damaged(f"it is text of over {LARGEST_TEXT >> 20} MiB; convert it to binary")
        content = self._source.bytes(self._body, self._source.size - self._body)
        if b"(" in content or b"#" in content:
            content = _WINDOWS_INF.sub(b"inf", _WINDOWS_NAN.sub(b"nan", content))
        filled = [each for each in self.elements.values() if each.properties or each.lists]
        promised = sum(element.count for element in filled)
        held = sum(1 for _ in _lines(content))
        if held != promised:
            fault = "is truncated" if held < promised else "has more data than its header counts"
            raise Damaged(f"it {fault}: it promises {promised:,} rows, and holds {held:,}")
        lines = _lines(content)
        for element in filled:
            own = itertools.islice(lines, element.count)
            if element.lists:
                deque(own, maxlen=0)  # This skips the element's lines.
            else:
                element.table = _table(own, element)


def _is_list(words: list[str]) -> bool:
    return len(words) == 4 and words[0] == "list" and words[1] in _TYPES and words[2] in _TYPES


def _lines(content: bytes) -> Iterator[bytes]:
    """The lines that are not blank."""
    return filter(bytes.strip, io.BytesIO(content))


def _table(lines: Iterator[bytes], element: Element) -> NDArray[Any]:
    import numpy as np

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About an element with no rows.
            text = (line.decode("latin-1") for line in lines)
            table = np.loadtxt(text, element.dtype, comments=None, ndmin=1)
    except (ValueError, OverflowError) as error:
        raise Damaged(f"its text is damaged ({str(error)[:80]})") from None
    if len(table) != element.count:
        raise Damaged("it is truncated: it has fewer rows than it promises")
    return table


def header(count: int, properties: list[str]) -> bytes:
    """The header of a file of `count` vertices, whose properties are little-endian floats."""
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {count}"]
    lines += [f"property float {name}" for name in properties]
    lines.append("end_header\n")
    return "\n".join(lines).encode()
