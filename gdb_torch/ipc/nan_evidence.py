"""Turns the NaN check's account into evidence, in a debugger or in the program itself."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Callable, Mapping

from ..failures.first_nan import FirstNan, Sighting, Value
from ..tensors import dtypes, summary
from ..tensors.array import Array
from . import nan_account
from .checked_memory import View
from .operator_log import LoggedTensor, OperatorLog, Record

_NOT_OPERANDS = ("alpha", "dtype", "layout", "memory_format", "non_blocking", "copy", "pin_memory")


@dataclass
class Interpreter:
    source: OperatorLog
    dtype_names: Mapping[int, str]
    users_name: Callable[[LoggedTensor], str] = lambda _: ""

    def evidence(self, account: nan_account.NanAccount, reached: str) -> FirstNan:
        return FirstNan(
            self._sighting(account.origin),
            self._sighting(account.in_backward) if account.in_backward else None,
            self._sighting(account.mask) if account.mask else None,
            reached,
            account.skipped_steps,
            account.is_certain,
        )

    def _sighting(self, found: nan_account.Sighting) -> Sighting:
        source = self.source
        record = source.record_at(found.record)
        arguments = record.named_arguments()
        array = found.view.to_array(self.dtype_names) if found.view else None
        assert array and found.view
        name, label = "", "its result"
        if 0 <= found.argument < len(arguments):
            name, value = arguments[found.argument]
            tensor = _item_in(value, found.storage)
            label = (self.users_name(tensor) if tensor else "") or name
        return Sighting(
            record.signature()[1],
            source.line_of(record.frames()),
            found.making.name.lower().replace("_", " "),
            f"{label}, {array.dtype.name}{list(array.shape)}",
            name,
            self._text_of(found.bits, found.view.dtype),
            found.nan_count or found.inf_count,
            _index_of(array, found.first),
            _index_of(array, found.last_nan) if found.nan_count > 1 else None,
            self._values(found, record) if found.captured else [],
            source.name_in(found.node) if found.node else "",
            source.name_in(found.forward.call) if found.forward.call else "",
            source.line_of(found.forward.frames),
        )

    def _values(self, found: nan_account.Sighting, record: Record) -> list[Value]:
        captured = {each.argument: each for each in found.captured}
        values = []
        for position, (name, value) in enumerate(record.named_arguments()):
            if position in captured and isinstance(value, LoggedTensor):
                array = View(0, value.dtype, value.shape, value.strides).to_array(self.dtype_names)
                index = array.index_of(captured[position].offset) if array else []
                label = f"{self.users_name(value) or name}{index or ''}"
                text = self._text_of(captured[position].bits, value.dtype)
                values.append(Value(name, label, text))
            elif type(value) in (int, float) and name not in _NOT_OPERANDS:
                values.append(Value(name, "", f"{value:g}"))
        return values

    def _text_of(self, bits: int, dtype_number: int) -> str:
        """A float64 has only the upper half of its bits, which is enough for five digits."""
        dtype = dtypes.named(self.dtype_names[dtype_number])
        whole = bits << 32 if dtype.size == 8 else bits
        (value,) = dtype.decode(whole.to_bytes(dtype.size, "little"))
        assert isinstance(value, float)
        return "NaN" if math.isnan(value) else summary.short(value).replace("inf", "Inf")


def _index_of(array: Array, offset: int | None) -> list[int] | None:
    """A search covers the gaps of a strided tensor too, and what lies there has no index."""
    if offset is None:
        return None
    index = array.index_of(offset)
    is_inside = all(at < size for at, size in zip(index, array.shape))
    return index if is_inside and array.offsets([[at] for at in index]) == [offset] else None


def _item_in(value: Any, storage: int) -> LoggedTensor | None:
    items = value if isinstance(value, list) else [value]
    return next((i for i in items if isinstance(i, LoggedTensor) and i.data == storage), None)
