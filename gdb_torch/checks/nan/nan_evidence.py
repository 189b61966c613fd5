"""Turns the NaN check's account into evidence, in a debugger or in the program itself."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, replace
from typing import Any, Callable, Mapping

from ...agent.accounts import View
from ...agent.operator_log import LoggedTensor, OperatorLog, Record
from ...errors import Unavailable
from ...failures.context import PastCall
from ...tensors import dtypes
from ...tensors.array import Array
from . import nan_account
from .evidence import FirstNan, Sighting, Value
from .trail import value_of

_NOT_OPERANDS = ("dtype", "layout", "memory_format", "non_blocking", "copy", "pin_memory")
_FEWEST_DIGITS, _MOST_DIGITS = 5, 17


@dataclass
class Interpreter:
    source: OperatorLog
    dtype_names: Mapping[int, str]
    users_name: Callable[[LoggedTensor], str] = lambda _: ""
    call_in: Callable[[Record], PastCall | None] = lambda _: None

    def evidence(self, account: nan_account.NanAccount, reached: str) -> FirstNan:
        return FirstNan(
            replace(self._sighting(account.origin), was_given_inf=account.mask is not None),
            self._sighting(account.in_backward) if account.in_backward else None,
            self._sighting(account.mask) if account.mask else None,
            [self._sighting(rival) for rival in account.rivals],
            account.has_unread_input,
            reached,
            account.is_nan_at_sink,
            account.skipped_steps,
            may_be_filler=account.may_be_filler,
            senders=[FirstNan.from_json(each) for each in json.loads(account.senders)],
        )

    def _sighting(self, found: nan_account.Sighting) -> Sighting:
        source = self.source
        record = source.record_at(found.record)
        arguments = record.named_arguments()
        array = found.view.to_array(self.dtype_names)
        if array is None:
            raise Unavailable("the NaN check's account is damaged")
        name, label = "", "its result"
        if 0 <= found.argument < len(arguments):
            name, value = arguments[found.argument]
            tensor = _item_in(value, found.storage)
            label = (self.users_name(tensor) if tensor else "") or name
        infinity = "-Inf" if found.is_negative else "Inf"
        return Sighting(
            operator=record.signature()[1],
            line=source.line_of(record.frames()),
            making=found.making,
            tensor=label,
            dtype=array.dtype.name,
            shape=list(array.shape),
            argument=name,
            value="NaN" if found.is_nan else infinity,
            count=found.amount,
            index=_index_of(array, found.first),
            last_index=_index_of(array, found.last) if found.amount > 1 else None,
            values=self._values(found, record),
            has_every_value=found.has_every_value,
            names={
                argument: path
                for argument, value in arguments
                if isinstance(value, LoggedTensor) and (path := self.users_name(value))
            },
            made_at=source.line_of(found.made.frames),
            node=source.name_in(found.node) if found.node else "",
            forward=source.name_in(found.forward.call) if found.forward.call else "",
            forward_line=source.line_of(found.forward.frames),
            call=self.call_in(record),
        )

    def _values(self, found: nan_account.Sighting, record: Record) -> list[Value]:
        captured = {each.argument: each for each in found.captured}
        values = []
        for position, (name, value) in enumerate(record.named_arguments()):
            if position in captured and isinstance(value, LoggedTensor):
                array = View(0, value.dtype, value.shape, value.strides).to_array(self.dtype_names)
                if array is None or array.dtype.kind == "opaque":
                    continue
                index = array.index_of(captured[position].offset)
                label = f"{self.users_name(value) or name}{index or ''}"
                values.append(Value(name, label, exact_text(captured[position].bits, array.dtype)))
            elif type(value) in (int, float) and name not in _NOT_OPERANDS:
                values.append(Value(name, "", _spelled(repr(value))))
        return values


def _spelled(number: str) -> str:
    """1.0 is written as 1, and NaN and Inf with their capitals."""
    whole = number[:-2] if number.endswith(".0") else number
    return whole.replace("nan", "NaN").replace("inf", "Inf")


def exact_text(bits: int, dtype: dtypes.DType) -> str:
    """Enough digits to tell the value from its neighbours: acos takes 1, but not 1.0000001."""

    def decoded(pattern: int) -> Any:
        return value_of(pattern, dtype)

    value = int(decoded(bits)) if dtype.kind == "bool" else decoded(bits)
    if not isinstance(value, float) or not math.isfinite(value) or not value:
        return _spelled(str(value))
    gap = min(abs(value - near) for near in map(decoded, (bits - 1, bits + 1)) if near == near)
    for digits in range(_FEWEST_DIGITS, _MOST_DIGITS + 1):
        text = f"{value:.{digits}g}"
        if abs(float(text) - value) * 2 < gap:
            break
    return text


def _index_of(array: Array, position: int | None) -> list[int] | None:
    """A search covers the gaps of a strided tensor too, and what lies there has no index."""
    if position is None:
        return None
    offset = position // 2 if array.dtype.kind == "complex" else position
    index = array.index_of(offset)
    is_inside = all(at < size for at, size in zip(index, array.shape))
    return index if is_inside and array.offsets([[at] for at in index]) == [offset] else None


def _item_in(value: Any, storage: int) -> LoggedTensor | None:
    items = value if isinstance(value, list) else [value]
    return next((i for i in items if isinstance(i, LoggedTensor) and i.data == storage), None)
