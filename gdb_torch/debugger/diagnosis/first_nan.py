"""Gathers the NaN check's account, with the names that the user has for its tensors."""

from __future__ import annotations

import math
from typing import Any

from ...failures.evidence import Evidence
from ...failures.first_nan import FirstNan, Sighting, Value
from ...ipc import nan_account
from ...ipc.checked_memory import View
from ...ipc.operator_log import LoggedTensor, OperatorLog, Record
from ...tensors import dtypes, summary
from ..data import checks, logged_calls
from ..inferior import layouts
from . import check_words

_NOT_OPERANDS = ("alpha", "dtype", "layout", "memory_format", "non_blocking", "copy", "pin_memory")


def as_evidence(evidence: Evidence) -> dict[str, Any] | None:
    account = checks.first_nan() if evidence.kind == "check" else None
    source = logged_calls.open_log() if account else None
    if account is None or source is None:
        return None
    in_backward, mask = (
        each and _sighting(each, source) for each in (account.in_backward, account.mask)
    )
    return FirstNan(
        _sighting(account.origin, source),
        in_backward or None,
        mask or None,
        check_words.name_of_sink(account.sink, account.sink_storage),
        account.skipped_steps,
        account.is_certain,
    ).to_json()


def _sighting(found: nan_account.Sighting, source: OperatorLog) -> Sighting:
    record = source.record_at(found.record)
    arguments = record.named_arguments()
    array = check_words.to_array(found.view, "cpu")
    assert array and found.view
    name, label = "", "its result"
    if 0 <= found.argument < len(arguments):
        name, value = arguments[found.argument]
        label = _users_name(_item_at(value, found.storage)) or name
    is_several_nans = found.nan_count > 1
    return Sighting(
        record.signature()[1],
        check_words.line_of(record.frames(), source),
        found.making.name.lower().replace("_", " "),
        f"{label}, {array.dtype.name}{list(array.shape)}",
        name,
        _text_of(found.bits, found.view.dtype),
        found.nan_count or found.inf_count,
        None if found.first is None else array.index_of(found.first),
        array.index_of(found.last_nan) if is_several_nans else None,
        _values(found, record) if found.captured else [],
        source.name_in(found.node) if found.node else "",
        source.name_in(found.forward.call) if found.forward.call else "",
        check_words.line_of(found.forward.frames, source),
    )


def _item_at(value: Any, storage: int) -> LoggedTensor | None:
    items = value if isinstance(value, list) else [value]
    return next((i for i in items if isinstance(i, LoggedTensor) and i.data == storage), None)


def _users_name(logged: LoggedTensor | None) -> str:
    """Another tensor may have got its memory since, but hardly its two objects as well."""
    storage = check_words.named_storages().get(logged.data) if logged else None
    if logged is None or storage is None:
        return ""
    view = storage.largest_view
    is_same = view.storage == logged.storage and view.shape == logged.shape
    return storage.places[0].path if is_same and storage.impls == {logged.impl} else ""


def _values(found: nan_account.Sighting, record: Record) -> list[Value]:
    captured = {each.argument: each for each in found.captured}
    values = []
    for position, (name, value) in enumerate(record.named_arguments()):
        if position in captured and isinstance(value, LoggedTensor):
            view = View(1, value.dtype, value.shape, value.strides)
            array = check_words.to_array(view, "cpu")
            index = array.index_of(captured[position].offset) if array else []
            label = f"{_users_name(value) or name}{index or ''}"
            values.append(Value(name, label, _text_of(captured[position].bits, value.dtype)))
        elif type(value) in (int, float) and name not in _NOT_OPERANDS:
            values.append(Value(name, "", f"{value:g}"))
    return values


def _text_of(bits: int, dtype_number: int) -> str:
    """A float64 has only the upper half of its bits, which is enough for five digits."""
    dtype = dtypes.named(layouts.current().dtypes[dtype_number])
    (value,) = dtype.decode(
        (bits << 32 if dtype.size == 8 else bits).to_bytes(dtype.size, "little")
    )
    assert isinstance(value, float)
    if math.isnan(value):
        return "NaN"
    return summary.short(value).replace("inf", "Inf")
