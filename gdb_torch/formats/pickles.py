"""Reads a pickle as data. Nothing is imported and nothing is called: classes become records."""

from __future__ import annotations

import pickletools
import warnings
from dataclasses import dataclass, field
from typing import IO, Any, Callable, cast

from ..system import log
from .source import Damaged, Place, Source

MOST_OPERATIONS = 400_000
LARGEST = 256 << 20  # NumPy's arrays are inside the pickle, unlike tensors.
_BLOCK, _LINE = 1 << 16, 256

_VALUES = (
    "INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT STRING BINSTRING SHORT_BINSTRING "
    "UNICODE BINUNICODE SHORT_BINUNICODE BINUNICODE8 BINBYTES SHORT_BINBYTES BINBYTES8 BYTEARRAY8"
)
_LITERALS = frozenset(_VALUES.split())
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclass(eq=False, repr=False)
class Record:
    """A class or function that a pickle names or, if it has arguments, a call of one."""

    name: str
    arguments: tuple[Any, ...] | None = None
    state: Any = None
    entries: dict[Any, Any] = field(default_factory=dict)
    items: list[Any] = field(default_factory=list)


class Stream:
    """A part of a file, read in blocks, with the two methods that pickletools needs."""

    def __init__(self, source: Source, place: Place, largest: int = LARGEST) -> None:
        self._read, self._largest = source.reader(), largest
        self._space, self._start, self._size = place
        self._block, self._block_at = b"", 0
        self.position = 0

    def read(self, size: int) -> bytes:
        """Read at most `size` bytes. A damaged pickle may ask for far more than are left."""
        size = min(size, self._size - self.position)
        if self.position + size > self._largest:
            raise Damaged(
                f"its pickle is larger than {self._largest:,} bytes; save large NumPy arrays as "
                "tensors, or with numpy.savez"
            )
        if self.position + size > self._block_at + len(self._block):
            length = min(max(size, _BLOCK), self._size - self.position)
            self._block = self._read(self._space, self._start + self.position, length)
            self._block_at = self.position
        at = self.position - self._block_at
        self.position += size
        return self._block[at : at + size]

    def readline(self) -> bytes:
        """Read through the next line feed. Names, and the oldest protocols' values, are lines."""
        pieces = []
        while piece := self.read(_LINE):
            line, end, unread = piece.partition(b"\n")
            pieces.append(line + end)
            if end:
                self.position -= len(unread)
                break
        return b"".join(pieces)


class Unpickler:
    """Reads the pickles of one file, which share the limit on operations."""

    def __init__(self) -> None:
        self._operations = 0

    def load(
        self, stream: Stream, simplify: Callable[[Record], Any], persistent: Callable[[Any], Any]
    ) -> Any:
        """The next pickle's value.

        `simplify` may turn a record into a value, when it is new and again when it has its state.
        `persistent` resolves references to what is stored outside the pickle.
        """
        machine = _Machine(simplify, persistent)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # About escapes in its oldest kind of string.
                for operation, argument, _ in pickletools.genops(cast(IO[bytes], stream)):
                    self._operations += 1
                    if self._operations > MOST_OPERATIONS:
                        raise Damaged(f"its pickle has more than {MOST_OPERATIONS:,} operations")
                    machine.step(operation.name, argument)
            return machine.stack.pop()
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
            # A damaged pickle can put a value of any type anywhere, so these are the file's fault.
            log.logger.debug("a pickle was refused", exc_info=error)
            raise Damaged(f"its pickle is truncated or damaged ({str(error)[:80]})") from None
        except RecursionError:
            raise Damaged("its pickles are nested in each other too deeply") from None


def _content_of_bytes(value: Any) -> bytes | bytearray | str:
    """The content of pickled bytes. Before protocol 3 it is text, a character for each byte."""
    if isinstance(value, Record) and value.name == "_codecs.encode" and value.arguments:
        value = value.arguments[0]
    elif isinstance(value, Record) and value.name.endswith(".bytes") and not value.arguments:
        value = b""
    if not isinstance(value, (bytes, bytearray, str)):
        raise Damaged("an array in its pickle has no proper content")
    return value


def place_of_bytes(source: Source, value: Any) -> Place:
    """Gives pickled bytes a space. They are not copied, since a pickle can name them many times."""
    content = _content_of_bytes(value)

    def read(at: int, size: int) -> bytes:
        part = content[at : at + size]
        try:
            return part.encode("latin-1") if isinstance(part, str) else bytes(part)
        except UnicodeEncodeError:
            raise Damaged("an array in its pickle has no proper content") from None

    return source.add_space(read), 0, len(content)


class _Machine:
    """Python's pickle machine, except that it records calls instead of making them."""

    def __init__(self, simplify: Callable[[Record], Any], persistent: Callable[[Any], Any]) -> None:
        self._simplify, self._persistent = simplify, persistent
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._built: dict[Record, Any] = {}  # What each record became when it got its state.

    def _take(self, count: int | None = None) -> list[Any]:
        """Pop that many values or, with no count, those since the last mark."""
        start = self._marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise IndexError("its stack is empty")
        taken = self.stack[start:]
        del self.stack[start:]
        return taken

    def _call(self, function: Any, arguments: Any) -> None:
        name = function.name if isinstance(function, Record) else "?"
        self.stack.append(
            self._simplify(Record(name, arguments if type(arguments) is tuple else ()))
        )

    def _set(self, pairs: list[Any]) -> None:
        target = self.stack[-1]
        entries = target.entries if isinstance(target, Record) else target
        for key, value in zip(pairs[::2], pairs[1::2]):
            # Hashing a nested tuple, or colliding integers, can take any time.
            is_plain = isinstance(key, str) or (isinstance(key, int) and abs(key) < 1 << 32)
            dict.__setitem__(entries, key if is_plain else f"?{len(entries)}", value)

    def step(self, name: str, argument: Any) -> None:
        stack = self.stack
        if name in _LITERALS or name in _CONSTANTS:
            stack.append(_CONSTANTS.get(name, argument))
        elif name.endswith("PUT") or name == "MEMOIZE":
            self._memo[len(self._memo) if argument is None else argument % 2**32] = stack[-1]
        elif name.endswith("GET"):
            value = self._memo[argument]
            stack.append(self._built.get(value, value) if isinstance(value, Record) else value)
        elif name == "MARK":
            self._marks.append(len(stack))
        elif name in ("EMPTY_LIST", "EMPTY_SET", "EMPTY_DICT"):
            stack.append({} if name == "EMPTY_DICT" else [])
        elif name.startswith("TUPLE") or name == "FROZENSET":
            stack.append(tuple(self._take(_TUPLES.get(name))))
        elif name == "LIST":
            stack.append(self._take())
        elif name in ("APPEND", "APPENDS", "ADDITEMS"):
            more = self._take(1 if name == "APPEND" else None)
            list.extend(stack[-1].items if isinstance(stack[-1], Record) else stack[-1], more)
        elif name in ("SETITEM", "SETITEMS", "DICT"):
            pairs = self._take(2 if name == "SETITEM" else None)
            if name == "DICT":
                stack.append({})
            self._set(pairs)
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            words = argument.split(" ") if argument else self._take(2)
            stack.append(Record(".".join(word[:200] for word in words)))
        elif name in ("REDUCE", "NEWOBJ", "NEWOBJ_EX"):
            self._call(*self._take(3 if name == "NEWOBJ_EX" else 2)[:2])
        elif name == "BUILD":
            state = stack.pop()
            if isinstance(record := stack[-1], Record):
                record.state = state
                stack[-1] = self._built[record] = self._simplify(record)
        elif name == "PERSID":
            raise Damaged(
                "it was saved with pickle protocol 0, which torch.load cannot read either"
            )
        elif name == "BINPERSID":
            stack.append(self._persistent(stack.pop()))
        elif name in ("POP", "POP_MARK"):
            self._take(1 if name == "POP" else None)
        elif name == "DUP":
            stack.append(stack[-1])
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise Damaged(f"its pickle uses {name}, which torch.save does not write")
