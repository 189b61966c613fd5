"""Reads a pickle as data. Nothing is imported and nothing is called: classes become records."""

from __future__ import annotations

import pickletools
import warnings
from dataclasses import dataclass, field
from typing import IO, Any, Callable

from .source import Damaged

MOST_OPERATIONS = 400_000

_VALUES = (
    "INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT STRING BINSTRING SHORT_BINSTRING "
    "UNICODE BINUNICODE SHORT_BINUNICODE BINUNICODE8 BINBYTES SHORT_BINBYTES BINBYTES8 BYTEARRAY8"
)
_LITERALS = frozenset(_VALUES.split())
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclass(eq=False, repr=False)
class Record:
    """A class or function by name or, with arguments, what calling it would have made."""

    name: str
    arguments: tuple[Any, ...] | None = None
    state: Any = None
    entries: dict[Any, Any] = field(default_factory=dict)
    items: list[Any] = field(default_factory=list)


def load(
    file: IO[bytes], simplify: Callable[[Record], Any], persistent: Callable[[Any], Any]
) -> Any:
    """`simplify` may turn each new record into a value, and `persistent` resolves references."""
    machine = _Machine(simplify, persistent)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About escapes in its oldest kind of string.
            for count, (operation, argument, _) in enumerate(pickletools.genops(file)):
                if count == MOST_OPERATIONS:
                    raise Damaged(f"its pickle has more than {MOST_OPERATIONS:,} operations")
                machine.step(operation.name, argument)
        return machine.stack.pop()
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise Damaged(f"its pickle is truncated or damaged ({str(error)[:80]})") from None


class _Machine:
    def __init__(self, simplify: Callable[[Record], Any], persistent: Callable[[Any], Any]) -> None:
        self._simplify, self._persistent = simplify, persistent
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def _take(self, count: int | None = None) -> list[Any]:
        """So many values, or those since the mark."""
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
            stack.append(self._memo[argument])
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
            stack += [{}] * (name == "DICT")
            self._set(pairs)
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            words = argument.split(" ") if argument else self._take(2)
            stack.append(Record(".".join(word[:200] for word in words)))
        elif name in ("REDUCE", "NEWOBJ", "NEWOBJ_EX"):
            self._call(*self._take(3 if name == "NEWOBJ_EX" else 2)[:2])
        elif name == "BUILD":
            state = stack.pop()
            if isinstance(stack[-1], Record):
                stack[-1].state = state
        elif name == "BINPERSID":
            stack.append(self._persistent(stack.pop()))
        elif name in ("POP", "POP_MARK"):
            self._take(1 if name == "POP" else None)
        elif name == "DUP":
            stack.append(stack[-1])
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise Damaged(f"its pickle uses {name}, which torch.save does not write")
